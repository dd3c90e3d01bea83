"""Ray 2.24: the best and worst episodes are taken over a window."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.rules import AddKeys, KeepDefault, Migration, Refuse, Step, Transform
from rlckpt.rules.source import AddFlags, RenameMember

from .transforms import counters
from .transforms.loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
from .transforms.rl_modules import uses

EXTREMES = ("episode_len_min", "episode_len_max", "episode_return_min", "episode_return_max")


def forget_extremes(agent: Agent, step: Step) -> Iterator[Finding]:
    return counters.forget(agent.metrics, lambda path, stat: path[-1] in EXTREMES)


MIGRATION = Migration(
    AddKeys("num_gpu_loader_threads", why="nothing reads it yet"),
    KeepDefault("remote_worker_envs", why="it decides where environments run"),
    Transform(
        "episode-extremes",
        forget_extremes,
        does="restart the metrics of the best and worst episodes",
        why="they now have a window, and training fails on merging metrics whose windows differ",
    ),
    Refuse(
        "conv_use_layernorm",
        "the convolutions' layer norms cannot be carried over",
        why="in torch they now normalize each pixel over its channels, not the whole image",
        hint="migrate --to 2.23",
        when=lambda agent: agent.framework == "torch" and uses(agent, "conv_use_layernorm"),
    ),
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    AddFlags(("--as-release-test",)),
    RenameMember("MetricsLogger.log_n_dicts", to="merge_and_log_n_dicts"),
]
