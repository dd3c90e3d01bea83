"""The tree of components, as Ray 2.40 saves it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.algorithm import SAMPLED, TRAINED
from rlckpt.agent.layouts.components import MODULES, Tree, default_runner
from rlckpt.agent.pipeline import PIPELINES
from rlckpt.formats.graph import Call, Global
from rlckpt.networks.new_stack import MODULE_FILTER
from rlckpt.networks.weights import to_array
from rlckpt.releases import resolve
from rlckpt.rules import Step
from rlckpt.upgrade.new_stack import connectors
from rlckpt.upgrade.new_stack.converted import Converted
from rlckpt.upgrade.new_stack.default_module import DefaultModule
from rlckpt.upgrade.new_stack.own_module import OwnModule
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


def lone_module(agent: Agent, policy: Converted, step: Step) -> Tree:
    tree = _empty_tree()
    _add_module(tree, "", policy, agent.config or {}, step)
    return tree


def algorithm(agent: Agent, policies: list[Converted], config: NewConfig, step: Step) -> Tree:
    tree = _empty_tree()
    specs = {
        p.id: _add_module(tree, f"{MODULES}{p.id}/", p, config.of_module(p.id), step)
        for p in policies
    }
    shared = {"observation_space": None, "action_space": None, "inference_only": False}
    shared |= {"model_config": None, "rl_module_specs": specs}  # type: ignore[dict-item]
    tree.module(MODULES, Global.of(_MULTI), (), shared, {})
    unset = dict.fromkeys(("load_state_path", "modules_to_load"))
    fields = {"multi_rl_module_class": Global.of(_MULTI), "module_specs": specs, **shared, **unset}
    spec = Call.instance(f"{_MULTI}Spec", fields)
    if not config.describes_modules:
        config.entries["_rl_module_spec"] = spec if config.multi_agent else specs[policies[0].id]

    optimizers = {f"{p.id}_{role}": each for p in policies for role, each in p.optimizers.items()}
    trained = config.entries.get("policies_to_train")
    tree.learner(_classes(step)[2], config.node(), spec, trained, optimizers)

    sampled = agent.env_steps or 0
    tree.runner(default_runner(config.multi_agent), config.node(), {SAMPLED: sampled})
    spaces = (None, None) if config.multi_agent else policies[0].env_spaces()
    for pipeline in PIPELINES:
        pieces = connectors.pieces(pipeline, policies, config)
        tree.add(pipeline.folder, Global.of(pipeline.path), spaces, {"connectors": pieces}, {})
    if filters := connectors.filter_state(policies, config):
        kind = Global.of(connectors.FILTER)
        by_module = connectors.filters_by_module(policies, config.multi_agent)
        folder = f"{PIPELINES[0].folder}{MODULE_FILTER if by_module else kind.name}/"
        tree.add(folder, kind, (), {"multi_agent": by_module}, filters)

    counts = {
        ("env_runners", SAMPLED): sampled,
        ("learners", "__all_modules__", TRAINED): agent.counters.get("num_env_steps_trained"),
    }
    metrics = {key: _lifetime_sum(count) for key, count in counts.items() if count}
    tree.algorithm(as_class(agent.algorithm_class), config.node(), agent.iteration or 0, metrics)
    return tree


def _lifetime_sum(count: Any) -> dict[str, Any]:
    unset = dict.fromkeys(("window", "ema_coeff"))
    return {"values": [count], "reduce": "sum", "clear_on_reduce": False, **unset}


def _empty_tree() -> Tree:
    release = resolve(NEW_STACK_FORM)
    return Tree(str(release), release.commit)


def _classes(step: Step) -> list[Global]:
    return [Global.of(f"ray.rllib.algorithms.{path}") for path in _CLASSES[step.algorithm or ""]]


def _add_module(
    tree: Tree, folder: str, policy: Converted, config: Mapping[str, Any], step: Step
) -> Call:
    """Returns its spec."""
    default, catalog, _ = _classes(step)
    module = policy.module_class or default
    model = {key: config[key] for key in _COPIED.get(step.algorithm or "", ())} | policy.model
    observations, actions = policy.module_spaces()
    given = {
        "observation_space": observations,
        "action_space": actions,
        "inference_only": False,
        "learner_only": False,
        "model_config": model | ({"noisy": False} if step.algorithm == "DQN" else {}),
        "catalog_class": catalog if isinstance(policy, DefaultModule | OwnModule) else None,
    }
    weights = {name: to_array(each).node() for name, each in policy.weights.items()}
    state: Any = Call(Global("collections", "OrderedDict"), entries=weights) if weights else {}
    tree.module(folder, module, (), given, state)
    unset = dict.fromkeys(("load_state_path", "model_config_dict"))
    fields = {"module_class": module, **given, **unset}
    return Call.instance(f"{_CORE}.rl_module.rl_module.RLModuleSpec", fields)
