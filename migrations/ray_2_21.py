"""Ray 2.21: two flags choose the API stack, one for learning and one for sampling."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.rules import (
    AddKeys,
    DropKey,
    KeepDefault,
    Migration,
    RenameFields,
    RenameKey,
    SetKey,
    Step,
    Transform,
)
from rlckpt.rules.source import Removed, RenameArgument, RenameMember

from .transforms import counters
from .transforms.gone import EXAMPLES_GONE
from .transforms.loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)


def forget_learner_results(agent: Agent, step: Step) -> Iterator[Finding]:
    return counters.forget(agent.metrics, lambda path, stat: path[0] == "learner_results")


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
    Transform(
        "learner-metrics",
        forget_learner_results,
        does="drop the last iteration's learner metrics",
        why="step counts among them are now sums, which Ray cannot merge with stored means",
    ),
    RenameFields(
        "metrics", {"reset_on_reduce": "clear_on_reduce"}, why="renamed in each metric"
    ).only(stack="new"),
    EXAMPLES_GONE,
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    *(
        RenameArgument(f"MetricsLogger.{method}", "reset_on_reduce", to="clear_on_reduce")
        for method in ("log_value", "log_dict", "log_time")
    ),
    RenameMember("AlgorithmConfig.uses_new_env_runners", to="enable_env_runner_and_connector_v2"),
    RenameArgument("EnvRunnerGroup", "num_workers", to="num_env_runners"),
    RenameArgument("EnvRunnerGroup", "local_worker", to="local_env_runner"),
    Removed(
        ("Learner.compile_results", "Learner.register_metric*", "Learner.*(reduce_fn)"),
        "log with self.metrics.log_value",
    ),
]
