"""The tree of components, as Ray 2.40 saves it."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.graph import Call, Global, dig
from rlckpt.migrations._checkpointable import component_files
from rlckpt.migrations._counters import SAMPLED, TRAINED
from rlckpt.migrations._pipeline_pieces import PIPELINES
from rlckpt.networks.new_stack import MODULE_FILTER
from rlckpt.networks.weights import to_array
from rlckpt.releases import resolve
from rlckpt.rules import Step
from rlckpt.upgrade.new_stack import connectors
from rlckpt.upgrade.new_stack.functions import FILTER
from rlckpt.upgrade.new_stack.policies import Converted
from rlckpt.upgrade.new_stack.settings import NewConfig, as_class
from rlckpt.upgrade.registry import NEW_STACK_FORM

_PPO_MODULE, _PPO_CATALOG = (
    "ppo.torch.ppo_torch_rl_module.PPOTorchRLModule",
    "ppo.ppo_catalog.PPOCatalog",
)
# Each algorithm's module, catalog and learner, under ray.rllib.algorithms.
_CLASSES = {
    "PPO": (_PPO_MODULE, _PPO_CATALOG, "ppo.torch.ppo_torch_learner.PPOTorchLearner"),
    "IMPALA": (_PPO_MODULE, _PPO_CATALOG, "impala.torch.impala_torch_learner.IMPALATorchLearner"),
    "MARWIL": (_PPO_MODULE, _PPO_CATALOG, "marwil.torch.marwil_torch_learner.MARWILTorchLearner"),
    "APPO": (
        "appo.torch.appo_torch_rl_module.APPOTorchRLModule",
        _PPO_CATALOG,
        "appo.torch.appo_torch_learner.APPOTorchLearner",
    ),
    "BC": (
        "bc.torch.bc_torch_rl_module.BCTorchRLModule",
        "bc.bc_catalog.BCCatalog",
        "marwil.torch.marwil_torch_learner.MARWILTorchLearner",
    ),
    "DQN": (
        "dqn.torch.dqn_rainbow_torch_rl_module.DQNRainbowTorchRLModule",
        "dqn.dqn_rainbow_catalog.DQNRainbowCatalog",
        "dqn.torch.dqn_rainbow_torch_learner.DQNRainbowTorchLearner",
    ),
    "SAC": (
        "sac.torch.sac_torch_rl_module.SACTorchRLModule",
        "sac.sac_catalog.SACCatalog",
        "sac.torch.sac_torch_learner.SACTorchLearner",
    ),
}
# What an algorithm copies from its own config into its modules'.
_COPIED = {
    "DQN": ("double_q", "dueling", "epsilon", "num_atoms", "v_max", "v_min"),
    "SAC": ("twin_q",),
}
_CORE = "ray.rllib.core"
_MULTI = f"{_CORE}.rl_module.multi_rl_module.MultiRLModule"


def lone_module(checkpoint: Checkpoint, policy: Converted, step: Step) -> dict[str, Any]:
    tree = _Tree(step)
    tree.module("", policy, checkpoint.config or {})
    return tree.files


def algorithm(
    checkpoint: Checkpoint, policies: list[Converted], config: NewConfig, step: Step
) -> dict[str, Any]:
    tree, old = _Tree(step), agent.algorithm_state(checkpoint)
    specs = {p.id: tree.module(f"{agent.MODULES}{p.id}/", p, config.entries) for p in policies}
    shared = {"observation_space": None, "action_space": None, "inference_only": False}
    shared |= {"model_config": None, "rl_module_specs": specs}  # type: ignore[dict-item]
    tree.add(agent.MODULES, Global.of(_MULTI), shared, {}, "module_state.pkl")
    unset = dict.fromkeys(("load_state_path", "modules_to_load"))
    fields = {"multi_rl_module_class": Global.of(_MULTI), "module_specs": specs, **shared, **unset}
    spec = Call.instance(f"{_MULTI}Spec", fields)
    if any(each.model != policies[0].model or each.previous_width for each in policies):
        config.entries["_rl_module_spec"] = spec if config.multi_agent else specs[policies[0].id]

    given = {"config": config.node(), "module_spec": spec}
    tree.add("learner_group/", Global.of(f"{_CORE}.learner.learner_group.LearnerGroup"), given, {})
    state = {
        "should_module_be_updated": deepcopy(config.entries.get("policies_to_train")),
        "optimizer": {f"{p.id}_{k}": each for p in policies for k, each in p.optimizers.items()},
    }
    tree.add("learner_group/learner/", tree.learner, {**given, "module": None}, state)

    sampled = agent.env_steps(checkpoint) or 0
    agents = "Multi" if config.multi_agent else "Single"
    runner = Global(f"ray.rllib.env.{agents.lower()}_agent_env_runner", f"{agents}AgentEnvRunner")
    tree.add("env_runner/", runner, {"config": config.node()}, {SAMPLED: sampled})
    spaces = (None, None) if config.multi_agent else policies[0].env_spaces()
    for pipeline in PIPELINES:
        pieces = connectors.pieces(pipeline, policies, config)
        tree.add(pipeline.folder, Global.of(pipeline.path), {"connectors": pieces}, {}, args=spaces)
    if filters := connectors.filter_state(policies, config):
        kind = Global.of(FILTER)
        name = MODULE_FILTER if config.multi_agent else kind.name
        tree.add(
            f"{PIPELINES[0].folder}{name}/", kind, {"multi_agent": config.multi_agent}, filters
        )

    counts = {
        ("env_runners", SAMPLED): sampled,
        ("learners", "__all_modules__", TRAINED): dig(old, "counters", "num_env_steps_trained"),
    }
    stats = {key: _lifetime_sum(count) for key, count in counts.items() if count}
    state = {
        "metrics_logger": {"stats": stats},
        "training_iteration": agent.iteration(checkpoint) or 0,
    }
    tree.add(
        "", as_class(old["algorithm_class"]), {}, state, "algorithm_state.pkl", (config.node(),)
    )
    tree.files["rllib_checkpoint.json"] = tree.files.pop("metadata.json")
    return tree.files


def _lifetime_sum(count: Any) -> dict[str, Any]:
    unset = dict.fromkeys(("window", "ema_coeff"))
    return {"values": [count], "reduce": "sum", "clear_on_reduce": False, **unset}


class _Tree:
    def __init__(self, step: Step) -> None:
        self.files: dict[str, Any] = {}
        self._algorithm, self._release = step.algorithm or "", resolve(NEW_STACK_FORM)
        classes = (Global.of(f"ray.rllib.algorithms.{path}") for path in _CLASSES[self._algorithm])
        self._module, self._catalog, self.learner = classes

    def module(self, folder: str, policy: Converted, config: Mapping[str, Any]) -> Call:
        """Add the policy's module, and return its spec."""
        model = {key: config[key] for key in _COPIED.get(self._algorithm, ())} | policy.model
        observations, actions = policy.module_spaces()
        given = {
            "observation_space": observations,
            "action_space": actions,
            "inference_only": False,
            "learner_only": False,
            "model_config": model | ({"noisy": False} if self._algorithm == "DQN" else {}),
            "catalog_class": self._catalog,
        }
        weights = {name: to_array(each).node() for name, each in policy.module.state().items()}
        state = Call(Global("collections", "OrderedDict"), entries=weights)
        self.add(folder, self._module, given, state, "module_state.pt")
        unset = dict.fromkeys(("load_state_path", "model_config_dict"))
        fields = {"module_class": self._module, **given, **unset}
        return Call.instance(f"{_CORE}.rl_module.rl_module.RLModuleSpec", fields)

    def add(
        self,
        folder: str,
        kind: Any,
        keywords: dict[str, Any],
        state: Any,
        state_file: str = "state.pkl",
        args: tuple[Any, ...] = (),
    ) -> None:
        self.files |= component_files(
            folder, kind, (args, keywords), state, state_file, self._release
        )
