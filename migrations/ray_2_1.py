"""Ray 2.1: a checkpoint becomes a folder that `from_checkpoint` loads with no other help."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.configs import MULTI_AGENT
from rlckpt.findings import Finding
from rlckpt.rules import (
    DEFAULT,
    AddKeys,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    RenameFields,
    RenameKey,
    Step,
    Transform,
    change,
)
from rlckpt.rules.source import Caution, MoveName, Removed, RenameMember, Review, TrimPath

from .transforms import complex_input, early_files
from .transforms.early_settings import (
    LEAVE_EXECUTION_PLAN,
    NAME_ESTIMATORS,
    SHORTEN_EVALUATION_CONFIG,
)
from .transforms.tf_targets import DROP_TARGETS_IN_2_1

_FILTER = "observation_filter"


def _drop_replay_mode(agent: Agent, step: Step) -> None:
    """DropKey would leave the stub, which belongs only at the top of the config."""
    for config in agent.configs:
        config.entries.part(MULTI_AGENT).pop("replay_mode", None)


def _ignore_own_filters(agent: Agent, step: Step) -> Iterator[Finding]:
    for config in agent.holding(_FILTER):
        if config.role.startswith("policies."):
            del config[_FILTER]
            yield change(f"drop {config.role}.{_FILTER}")


def _prepare(agent: Agent, step: Step) -> Iterator[Finding]:
    """The step to 2.0 has done this already for an older checkpoint."""
    if step.source.release.minor == step.before.minor:
        yield from early_files.gather_config(agent, step)
        yield from early_files.move_metadata(agent, step)


MIGRATION = Migration(
    Transform(
        "config",
        _prepare,
        does="keep the whole config with the state",
        why="the checkpoint now holds the config",
    ),
    SHORTEN_EVALUATION_CONFIG,
    # Settings
    DropKey(
        "replay_buffer_config.capacity",
        why="offline data is now trained on as it is read",
        neutral=(DEFAULT,),
    ).only("MARWIL", "BC"),
    DropKey("replay_buffer_config", why="offline data is now trained on as it is read").only(
        "MARWIL", "BC"
    ),
    RenameKey(
        "replay_buffer_config.learning_starts", to="num_steps_sampled_before_learning_starts"
    ),
    DropKey(
        "learning_starts",
        "replay_sequence_length",
        why="Ray 2.0 copied it into replay_buffer_config, and it now raises",
    ),
    Transform(
        "replay_mode",
        _drop_replay_mode,
        does="drop replay_mode",
        harmless=True,
        why="a buffer takes it from replay_buffer_config, and multiagent now refuses it",
        covers=["replay_mode"],
    ),
    Transform(
        _FILTER,
        _ignore_own_filters,
        does="drop each policy's own observation_filter",
        why="Ray ignored a policy's own, and now heeds it",
    ),
    LEAVE_EXECUTION_PLAN,
    NAME_ESTIMATORS,
    KeepDefault("min_time_s_per_iteration", why="DQN's iterations no longer last a second"),
    AddKeys(
        "categorical_distribution_temperature",
        "enable_async_evaluation",
        "export_native_model_files",
        "lr_schedule",
        "num_steps_sampled_before_learning_starts",
        "ope_split_batch_by_episode",
        "tau",
        "td_error_loss_fn",
        why="new options, whose defaults do as before",
    ),
    # State
    RenameFields(
        "filters",
        {"rs": "running_stats"},
        beside="demean",
        why="the observation filter's fields have longer names now",
    ),
    RenameFields(
        "filters",
        {"_n": "num_pushes", "_M": "mean_array", "_S": "std_array"},
        why="the observation filter's fields have longer names now",
    ),
    DROP_TARGETS_IN_2_1,
    Transform(
        "layout",
        early_files.split,
        does="split the single file into the algorithm's state and a folder for each policy",
        why="from_checkpoint refuses a single file",
    ),
    Transform(
        "unsaved-weights",
        complex_input.refuse_unsaved_branches,
        does="refuse a policy that lacks the weights for part of its input",
        why="up to Ray 2.0, those layers stayed as they were drawn at random, and were not saved",
    ),
    Harmless(
        "ray.rllib.agents.*",
        "ray.rllib.offline.off_policy_estimator.*",
        why="aliases: a pickle of Ray 2.0 names each class where it is defined",
    ),
    Harmless(
        "ray.rllib.algorithms.dreamer.dreamer.EpisodicBuffer",
        "ray.rllib.env.base_env._*",
        why="parts of a running algorithm, which its state does not hold",
    ),
)


_A_FOLDER = "a checkpoint is now a folder, not a file in one"

SOURCE = [
    MoveName("convert_to_non_torch_type", to="convert_to_numpy", why="renamed"),
    Caution(
        "gym*.Space",
        why="saving a checkpoint now fails for a space of your own",
        hint="use a Box, Discrete, MultiDiscrete, Tuple or Dict, or derive from one",
    ),
    TrimPath(r"(?<=checkpoint_\d{6})[/\\]+checkpoint-\d+", why=_A_FOLDER),
    Review(
        "Algorithm.restore",
        why=_A_FOLDER,
        hint="pass the folder that rlckpt migrate writes",
        matching=r"(?<!_\d{6}/)(?<!_\d{6}\\\\)checkpoint-",
    ),
    Removed(
        (
            "Algorithm.export_policy_checkpoint(*)",
            "Algorithm.load_checkpoint(*)",
            "RLlibCallback.legacy_callbacks",
        ),
        "it was part of Ray's own workings; do without it",
    ),
    RenameMember("EnvRunnerGroup.foreach_trainable_policy", to="foreach_policy_to_train"),
    RenameMember("Policy.get_exploration_info", to="get_exploration_state"),
    Removed(
        ("EnvRunnerGroup.trainable_policies",), "ask the local worker's get_policies_to_train()"
    ),
    Removed(("ModelV2.from_batch",), "call the model with the batch"),
]
