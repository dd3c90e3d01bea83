"""Ray 2.1: a checkpoint becomes a folder that `from_checkpoint` loads with no other help."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, attributes
from rlckpt.rules import (
    DEFAULT,
    AddKeys,
    DropKey,
    EditData,
    Harmless,
    KeepDefault,
    Migration,
    RenameKey,
    Step,
    Transform,
    change,
    holders,
    tidy,
)

from . import _complex_input, _single_file, _trial_config
from ._early_settings import LEAVE_EXECUTION_PLAN, NAME_ESTIMATORS, SHORTEN_EVALUATION_CONFIG
from ._tf_targets import DROP_TARGETS_IN_2_1

_FILTER = "observation_filter"
# By their fields and not their class, since users subclass both.
_FILTER_FIELDS = {"rs": "running_stats"}
_STATISTIC_FIELDS = {"_n": "num_pushes", "_M": "mean_array", "_S": "std_array"}


def _rename_filter_fields(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file, stored in checkpoint.each(Call):
        fields = attributes(stored)
        names = _FILTER_FIELDS if "demean" in fields else _STATISTIC_FIELDS
        if fields.keys() >= names.keys():
            fields.update({new: fields.pop(old) for old, new in names.items()})
            yield change("rename the fields of the observation filter", file)


def _drop_replay_mode(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """DropKey would leave the stub, which belongs only at the top of the config."""
    for config in holders(checkpoint, "multiagent.replay_mode"):
        yield tidy("drop replay_mode", config.file, old=config.pop("multiagent.replay_mode"))


def _ignore_own_filters(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in holders(checkpoint, _FILTER):
        if config.role.startswith("policies."):
            summary = f"drop {config.role}.{_FILTER}"
            yield change(summary, config.file, old=config.pop(_FILTER))


def _prepare(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """The step to 2.0 has done this already for an older checkpoint."""
    if step.source.release.minor == step.before.minor:
        yield from _trial_config.gather(checkpoint, step)
        yield from _single_file.move_metadata(checkpoint, step)


MIGRATION = Migration(
    Transform("config", _prepare, why="the checkpoint now holds the config"),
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
    EditData(
        "replay_mode",
        _drop_replay_mode,
        why="a buffer takes it from replay_buffer_config, and multiagent now refuses it",
        covers=["replay_mode"],
    ),
    Transform(_FILTER, _ignore_own_filters, why="Ray ignored a policy's own, and now heeds it"),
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
    Transform("filters", _rename_filter_fields, why="they have longer names now"),
    DROP_TARGETS_IN_2_1,
    Transform("layout", _single_file.split, why="from_checkpoint refuses a single file"),
    Transform(
        "unsaved-weights",
        _complex_input.refuse_unsaved_branches,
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
