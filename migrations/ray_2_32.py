"""Ray 2.32: learners update their own schedules and target networks."""

from rlckpt.rules import DropKey, Migration
from rlckpt.rules.source import Removed, Review

from .transforms.gone import EXAMPLES_GONE
from .transforms.loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)

MIGRATION = Migration(
    DropKey(
        "always_attach_evaluation_results",
        why="it only repeated the last evaluation in later results, which Tune no longer needs",
    ),
    DropKey("after_train_step", why="Ray never called it"),
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    EXAMPLES_GONE,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    Review(
        "custom_evaluation_function",
        why="the old API stack now calls it with no arguments",
        hint="call your function from a callback's on_train_result",
        stacks=("old",),
    ),
    Removed(("Algorithm.evaluation_metrics",), 'keep result["evaluation"] yourself'),
    Removed(("Learner.additional_update*",), "override after_gradient_based_update"),
]
