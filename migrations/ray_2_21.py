"""Ray 2.21: two flags choose the API stack, one for learning and one for sampling."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import dig, mapping
from rlckpt.rules import (
    AddKeys,
    DropKey,
    EditData,
    KeepDefault,
    Migration,
    RenameKey,
    SetKey,
    Step,
    tidy,
)

from ._gone import EXAMPLES_GONE
from ._loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)


def rename_reset_on_reduce(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    file = checkpoint.state_file("algorithm_state") or ""
    for stats in map(
        mapping, mapping(dig(checkpoint.get(file), "metrics_logger", "stats")).values()
    ):
        if "reset_on_reduce" in stats:
            stats["clear_on_reduce"] = stats.pop("reset_on_reduce")
            yield tidy("rename each metric's reset_on_reduce to clear_on_reduce", file)


def forget_learner_results(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    file = checkpoint.state_file("algorithm_state") or ""
    stats = mapping(dig(checkpoint.get(file), "metrics_logger", "stats"))
    for key in list(stats):
        # Ray's own keys are made of a subclass of str.
        if "learner_results" in (key[0], dig(getattr(key[0], "args", None), 0)):
            del stats[key]
            yield tidy("drop the last iteration's learner metrics", file)


MIGRATION = Migration(
    RenameKey("_enable_new_api_stack", to="enable_rl_module_and_learner"),
    SetKey(
        "enable_env_runner_and_connector_v2",
        True,
        why="Ray used to infer it from env_runner_cls",
    ).only(stack="new"),
    AddKeys("enable_env_runner_and_connector_v2", why="the agent samples with RolloutWorkers"),
    DropKey("evaluation_num_workers", why="it became evaluation_num_env_runners in 2.20"),
    KeepDefault("env_runner_health_probe_timeout_s", why="a shorter limit could fail slow workers"),
    EditData(
        "learner-metrics",
        forget_learner_results,
        why="step counts among them are now sums, which Ray cannot merge with stored means",
    ),
    EditData("clear_on_reduce", rename_reset_on_reduce, why="renamed"),
    EXAMPLES_GONE,
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
