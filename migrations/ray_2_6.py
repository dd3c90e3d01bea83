"""Ray 2.6: PPO defaults to RLModules and Learners, and torch.compile arrives."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import learner_folder
from rlckpt.agent.layouts.configs import MULTI_AGENT
from rlckpt.findings import Finding
from rlckpt.formats.values import same
from rlckpt.rules import (
    ABSENT,
    AddFields,
    AddKeys,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    Refuse,
    RenameKey,
    Step,
    Transform,
    change,
    default_of,
    tidy,
)
from rlckpt.rules.source import MoveName, MoveSetting, Removed, RenameArgument, RenameMember

from .transforms.gone import EXAMPLES_GONE
from .transforms.hybrid import DEFAULT_STACK_FLIPPED
from .transforms.loading_faults import LEARNER_SKIPPED

_STARTING_STATE = "a spec may now name a state to start from"
_NO_LONGER_COMMON = ("lr_schedule", "horizon")


def flatten_multiagent(agent: Agent, step: Step) -> None:
    for config in agent.configs:
        config.entries.update(Entries(config.entries.pop(MULTI_AGENT, None)))


def merge_schedules(agent: Agent, step: Step) -> Iterator[Finding]:
    for key in ("lr", "entropy_coeff"):
        for config in agent.holding(f"{key}_schedule"):
            if (schedule := config[f"{key}_schedule"]) is not None:
                config[f"{key}_schedule"], config[key] = None, schedule
                yield change(f"move {key}_schedule to {key}")


def drop_unused(agent: Agent, step: Step) -> Iterator[Finding]:
    """A value that was set stays, since the user's own subclass may read it."""
    for key in _NO_LONGER_COMMON:
        for config in agent.holding(key):
            is_unset = same(config[key], default_of(step.old, key))
            if is_unset and default_of(step.new, key) is ABSENT:
                del config[key]
                yield tidy(f"drop {key}", name=key)


def uses_retired_encoder(agent: Agent) -> bool:
    """Whether one of Ray's catalogs built a convolutional or a recurrent encoder."""
    if not agent.names(lambda name: name.startswith("ray.") and name.endswith("Catalog")):
        return False
    return any(each["use_lstm"] is True for each in agent.having("use_lstm", "model")) or any(
        len(array.shape) == 4 for policy in agent.policies for array in policy.weights.values()
    )


MIGRATION = Migration(
    Refuse(
        "rl-module-encoder",
        "Ray 2.6 cannot rebuild this RLModule's convolutional or recurrent encoder",
        why="those encoders lost their last dense layer, and have no setting that brings it back",
        hint="keep running it on Ray 2.5",
        when=uses_retired_encoder,
    ).only(stack=("hybrid", "new")),
    Transform(
        "multiagent",
        flatten_multiagent,
        does="move the multiagent settings to the top of the config",
        harmless=True,
        why="policies now look for them there",
    ),
    RenameKey("is_atari", to="_is_atari", why="is_atari is now a read-only property"),
    RenameKey("worker_cls", to="env_runner_cls"),
    RenameKey("synchronize_filters", to="update_worker_filter_stats"),
    DropKey("soft_horizon", "no_done_at_end", why="already ignored before"),
    DropKey(
        "vtrace_drop_last_ts",
        why="V-trace now bootstraps from the next observation, and needs no step dropped",
    ),
    Transform(
        "schedules",
        merge_schedules,
        does="move each schedule to the setting that it drives",
        why="a Learner now takes a schedule in place of the fixed value",
    ).only(stack="hybrid"),
    Transform(
        "unused-settings",
        drop_unused,
        does="drop lr_schedule and horizon where they are unset",
        why="only the algorithms that read it still have it",
        covers=_NO_LONGER_COMMON,
    ),
    KeepDefault("eager_tracing", why="traced TensorFlow code cannot do all that eager code does"),
    *DEFAULT_STACK_FLIPPED,
    AddKeys(
        "action_mask_key",
        "algorithm_config_overrides_per_module",
        "use_kl_loss",
        "use_worker_filter_stats",
        "torch_compile_learner",
        "torch_compile_learner_dynamo_backend",
        "torch_compile_learner_dynamo_mode",
        "torch_compile_learner_what_to_compile",
        "torch_compile_worker",
        "torch_compile_worker_dynamo_backend",
        "torch_compile_worker_dynamo_mode",
        why="their defaults change nothing",
    ),
    Transform(
        "module-folders",
        lambda agent, step: learner_folder.name_state_folders(agent),
        does="rename the folder of each module's weights",
        why="an RLModule now loads from there",
    ).only(stack=("hybrid", "new")),
    Transform(
        "optimizer-names",
        lambda agent, step: learner_folder.name_optimizers(agent),
        does="name each optimizer default_optimizer",
        why="a module may now have several optimizers",
    ).only(stack=("hybrid", "new")),
    AddFields("SingleAgentRLModuleSpec", {"load_state_path": None}, why=_STARTING_STATE),
    AddFields(
        "MultiAgentRLModuleSpec",
        {"load_state_path": None, "modules_to_load": None},
        why=_STARTING_STATE,
    ),
    Harmless(
        "*.AppoHyperparameters",
        "*.ImpalaHyperparameters",
        "*.GenericOffPolicyTrainer",
        why="a Learner's settings are rebuilt from the config, and the trainer was only a stub",
    ),
    Harmless(
        "ray.tune.sample.*",
        "ray.tune.utils.placement_groups.*",
        why="aliases since 2.0, and a pickle names the module that defines a class",
    ),
    EXAMPLES_GONE,
    LEARNER_SKIPPED,
)


SOURCE = [
    MoveSetting("synchronize_filter", to="update_worker_filter_stats"),
    RenameMember("RolloutWorker.policy_config", to="config"),
    RenameArgument(
        "EnvRunnerGroup.sync_weights", "from_worker_or_trainer", to="from_worker_or_learner_group"
    ),
    RenameArgument("Algorithm.compute_actions", "normalize_actions", to="unsquash_actions"),
    RenameMember("Algorithm.merge_trainer_configs", to="merge_algorithm_configs"),
    RenameMember("Learner.compute_loss_per_module", to="compute_loss_for_module"),
    Removed(("Algorithm.validate_config",), "override validate() of the config class"),
    Removed(
        (
            "AlgorithmConfig.get_marl_module_spec(module_spec)",
            "RLModule.*_state(path)",
            "Learner.*_per_module",
            "Learner.?et_*weights",
            "Learner.*_gradients(*)",
            "Learner.compile_results(*)",
        ),
        "compare it with Ray's Learner and RLModule, which were reshaped",
    ),
    *(
        MoveName(f"{head}TrainerConfigDict", to=f"{head}AlgorithmConfigDict", why="renamed")
        for head in ("", "Partial")
    ),
]
