"""Ray 2.38: epochs and minibatches, a model config for RLModules, and no more hybrid stack."""

from __future__ import annotations

import math
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.configs import SPEC_FIELDS
from rlckpt.formats.graph import Call
from rlckpt.formats.values import same
from rlckpt.rules import (
    DEPRECATED,
    AddKeys,
    ConvertKey,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    MoveClass,
    Refuse,
    RenameKey,
    SetKey,
    Step,
    Transform,
    default_of,
)
from rlckpt.rules.source import (
    AddFlags,
    HideProperty,
    MoveSetting,
    PinOptions,
    PinSetting,
    Removed,
    RenameArgument,
    RenameMember,
    Review,
    SpreadParameter,
    WrapPath,
)

from .transforms import model_config
from .transforms.gone import EXAMPLES_GONE
from .transforms.hybrid import EXPLORATION_STAYS, refuse_hybrid
from .transforms.model_config import RENAMED_OPTIONS
from .transforms.rl_modules import advise_own_modules, refuse_tensorflow, uses

ALGORITHMS = "ray.rllib.algorithms"
PER_LEARNER = "mini_batch_size_per_learner"


def merge_minibatch_sizes(agent: Agent, step: Step) -> None:
    for config in agent.holding(PER_LEARNER):
        if config[PER_LEARNER] is not None:
            config["minibatch_size"] = config[PER_LEARNER]


def _off_minus_one(value: Any) -> Any:
    return math.nextafter(-1, 0) if same(value, DEPRECATED) else value


def store_config_as_dict(agent: Agent, step: Step) -> None:
    """Do as `AlgorithmConfig.get_state` does. The other components keep their objects."""
    if (config := agent.config) is None or config.owner is None:
        return
    state = {
        key: value
        for key, value in config.entries.items()
        if key not in ("algo_class", "_is_frozen")
        and not (value == DEPRECATED and same(default_of(step.new, key), DEPRECATED))
    }
    state["class"] = config.owner.func
    if specs := config.part("policies"):
        state["policies"] = {
            name: tuple(map(Entries(spec).get, SPEC_FIELDS)) if isinstance(spec, Call) else spec
            for name, spec in specs.items()
        }
    agent.store_config(state)


MIGRATION = Migration(
    refuse_hybrid(last="2.37"),
    refuse_tensorflow("PPO", "APPO", "IMPALA", last="2.37"),
    *(
        Refuse(
            key,
            f"the model config's {key} can no longer be honoured",
            why="the default encoders lost that option, and would build another network",
            hint="migrate --to 2.37",
            when=lambda agent, key=key: uses(agent, key),  # type: ignore[misc]
        ).only(stack="new")
        for key in ("conv_use_layernorm", "_time_major")
    ),
    # Epochs and minibatches
    RenameKey("num_sgd_iter", to="num_epochs"),
    RenameKey("sgd_minibatch_size", to="minibatch_size"),
    Transform(
        "minibatch_size",
        merge_minibatch_sizes,
        does="move mini_batch_size_per_learner to minibatch_size",
        why="one setting replaces both",
    ).only(stack="new"),
    DropKey(PER_LEARNER, why="only learners read it, and they now read minibatch_size"),
    RenameKey(
        "_minibatch_size",
        to="minibatch_size",
        convert=lambda size: None if size == "auto" else size,
    ).only(stack="new"),
    DropKey("_minibatch_size", why="the old API stack ignored it, but reads minibatch_size"),
    DropKey("shuffle_sequences", why="Ray never read it"),
    SetKey("shuffle_batch_per_epoch", False, why="learners did not shuffle").only(stack="new"),
    AddKeys(
        "num_epochs",
        "minibatch_size",
        "shuffle_batch_per_epoch",
        why="algorithms without them made one pass over the whole batch",
    ),
    RenameKey(
        "max_requests_in_flight_per_sampler_worker", to="max_requests_in_flight_per_env_runner"
    ),
    # RLModules
    Transform(
        "model-config",
        model_config.respell_model_config,
        does="give the model config's options their new names",
        why="RLModules no longer share their model options with the old API stack",
    ).only(stack="new"),
    Transform(
        "log_std_clip_param",
        model_config.leave_log_std_unclipped,
        does="leave the log std unclipped",
        why="policy heads now clip their log std, which they did not in training",
    ).only(stack="new"),
    RenameKey("_model_config_dict", to="_model_config"),
    Transform(
        "module-specs",
        model_config.respell_specs,
        does="give the fields of each spec their new names",
        why="the former names are now ignored",
    ),
    advise_own_modules(
        "module-init",
        "if your RLModule defines __init__(self, config), move that code to setup()",
        why="modules are now built from keyword arguments",
    ).only(stack="new"),
    Transform(
        "module-keywords",
        model_config.pass_keywords,
        does="build each module from keyword arguments",
        why="RLModuleConfig is deprecated",
    ).naming("RLModuleConfig"),
    MoveClass(
        f"{ALGORITHMS}.appo.appo_catalog.APPOCatalog",
        to=f"{ALGORITHMS}.ppo.ppo_catalog.PPOCatalog",
        why="it added nothing to PPO's",
    ),
    MoveClass(
        f"{ALGORITHMS}.marwil.torch.marwil_torch_rl_module.MARWILTorchRLModule",
        to=f"{ALGORITHMS}.ppo.torch.ppo_torch_rl_module.PPOTorchRLModule",
        why="it had the same networks as PPO's",
    ),
    Harmless(
        f"{ALGORITHMS}.bc.bc_rl_module.BCRLModule",
        f"{ALGORITHMS}.marwil.marwil_rl_module.MARWILRLModule",
        why="they were abstract base classes",
    ),
    Harmless(
        "ray.rllib.core.learner.learner_group_config.*",
        "ray.rllib.core.learner.scaling_config.*",
        why="they were empty stubs",
    ),
    Harmless("ray.rllib.core.models.specs.checker.*", why="an exception, which nothing stores"),
    Harmless(f"{ALGORITHMS}.sac.rnnsac*", why="only RNNSAC used them, and it is gone with them"),
    Harmless("ray.rllib.core.rl_module.marl_module.*", why="the step to 2.35 has renamed them"),
    # Defaults
    EXPLORATION_STAYS,
    Harmless("prelearner_class", why="unset, it means OfflinePreLearner"),
    KeepDefault(
        "enable_rl_module_and_learner",
        "enable_env_runner_and_connector_v2",
        why="DQN and SAC now start on the new API stack, and the agent stays on its own",
    ),
    KeepDefault("lr", "actor_lr", "num_learners", why="the agent trained with it"),
    Harmless(
        "replay_buffer_config.*",
        why="the stored dict, which names its own type, replaces the default whole",
    ),
    AddKeys(
        "log_gradients",
        "materialize_data",
        "materialize_mapped_data",
        "prelearner_buffer_class",
        "prelearner_buffer_kwargs",
        "model.log_std_clip_param",
        why="they concern logging and caching, or nothing reads them",
    ),
    *(
        ConvertKey(key, _off_minus_one, why="Ray now takes -1 for unset, and would use the default")
        for key in ("v_min", "v_max", "target_entropy")
    ),
    Transform(
        "config-state",
        store_config_as_dict,
        does="store the algorithm's config as a dict",
        harmless=True,
        why="from_state now rebuilds it from one",
    ).only(kind="algorithm"),
    EXAMPLES_GONE,
)

_KEYWORDS = "modules are now built from keywords, and keep them as attributes"

SOURCE = [
    AddFlags(("--max-concurrent-trials",)),
    *(HideProperty("MultiAgentEnv", name) for name in ("num_agents", "max_num_agents")),
    PinOptions("_model_config", why="a module no longer finds the defaults of model there"),
    Review(
        "hybrid-stack",
        why="it pairs RLModules only with env runners, no longer with RolloutWorkers",
        hint="migrate its checkpoints with --stack new",
    ),
    MoveSetting("mini_batch_size_per_learner", to="minibatch_size", stacks=("hybrid", "new")),
    *(
        MoveSetting(f"_model_config_dict.{old}", to=f"_model_config_dict.{new}")
        for old, new in RENAMED_OPTIONS.items()
    ),
    PinSetting(
        "replay_buffer_config",
        why="the default buffer now holds episodes, which the old API stack refuses",
        algorithms=("DQN", "SAC"),
        stacks=("old",),
    ),
    RenameArgument("RLModuleSpec", "model_config_dict", to="model_config"),
    RenameMember("RLModuleSpec.model_config_dict", to="model_config"),
    RenameArgument("MultiRLModuleSpec", "module_specs", to="rl_module_specs"),
    RenameMember("MultiRLModuleSpec.module_specs", to="rl_module_specs"),
    SpreadParameter("RLModule", "config", why=_KEYWORDS),
    *(
        RenameMember(f"RLModule.config.{name}", to=name, why=_KEYWORDS)
        for name in ("observation_space", "action_space", "inference_only")
    ),
    RenameMember("RLModule.config.model_config_dict", to="model_config", why=_KEYWORDS),
    RenameMember("RLModule.config.get_catalog()", to="catalog", why=_KEYWORDS),
    RenameMember("MultiRLModule.config.modules", to="rl_module_specs", why=_KEYWORDS),
    *(
        WrapPath(
            call,
            ("checkpoint", "checkpoint_path", "checkpoint_dir", "checkpoint_dir_path", "path"),
            "os.path.abspath({})",
            why="a relative path is now taken for a URI",
        )
        for call in (
            "*.from_checkpoint",
            "Algorithm.restore",
            "Algorithm.save",
            "*.save_to_path",
            "*.restore_from_path",
        )
    ),
    Removed(
        (
            "Algorithm.*_policy(*_learners)",
            "Policy.make_rl_module",
            "Policy.maybe_add_time_dimension",
            "RLModule.update_default_view_requirements",
        ),
        "a policy no longer holds an RLModule; use add_module and get_module",
    ),
    Removed(
        ("MultiRLModuleSpec.get_multi_rl_module_config", "MultiRLModuleSpec.marl_module_class"),
        "call build(), or read multi_rl_module_class",
    ),
    Removed(
        ("MultiAgentEnv.*_space_sample", "MultiAgentEnv.*_space_contains"),
        "use the spaces of get_action_space(agent) and get_observation_space(agent)",
    ),
]
