"""Ray 2.24: the best and worst episodes are taken over a window."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import dig, mapping
from rlckpt.rules import AddKeys, EditData, KeepDefault, Migration, Refuse, Step, tidy

from ._loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
from ._rl_modules import uses

EXTREMES = ("episode_len_min", "episode_len_max", "episode_return_min", "episode_return_max")


def forget_extremes(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    stats = mapping(dig(agent.algorithm_state(checkpoint), "metrics_logger", "stats"))
    for key in [key for key in stats if key[-1] in EXTREMES]:
        del stats[key]
        yield tidy("restart the metrics of the best and worst episodes", "algorithm_state.pkl")


MIGRATION = Migration(
    AddKeys("num_gpu_loader_threads", why="nothing reads it yet"),
    KeepDefault("remote_worker_envs", why="it decides where environments run"),
    EditData(
        "episode-extremes",
        forget_extremes,
        why="they now have a window, and training fails on merging metrics whose windows differ",
    ),
    Refuse(
        "conv_use_layernorm",
        "the convolutions' layer norms cannot be carried over",
        why="in torch they now normalize each pixel over its channels, not the whole image",
        hint="migrate --to 2.23",
        when=lambda checkpoint: (
            agent.framework(checkpoint) == "torch" and uses(checkpoint, "conv_use_layernorm")
        ),
    ),
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
