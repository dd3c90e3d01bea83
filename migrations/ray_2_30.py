"""Ray 2.30: nothing changes in what is stored."""

from rlckpt.rules import KeepDefault, Migration
from rlckpt.rules.source import AddFlags

from .transforms.gone import EXAMPLES_GONE
from .transforms.loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)

MIGRATION = Migration(
    KeepDefault("use_worker_filter_stats", why="it decides whose statistics a filter uses"),
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    EXAMPLES_GONE,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    AddFlags(
        (
            "--evaluation-duration",
            "--evaluation-duration-unit",
            "--evaluation-interval",
            "--evaluation-num-env-runners",
            "--evaluation-parallel-to-training",
        )
    ),
]
