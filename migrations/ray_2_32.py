"""Ray 2.32: learners update their own schedules and target networks."""

from rlckpt.rules import DropKey, Migration
from rlckpt.rules.source import Removed, WrapSetting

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


WITH_ALGORITHM = """\
def with_algorithm(evaluate):
    # Ray's old API stack passes nothing, so the algorithm is taken from the caller.
    # What `evaluate` returns is reported under evaluation/env_runners.
    def call():
        import inspect

        algorithm = inspect.currentframe().f_back.f_locals["self"]
        held = vars(algorithm)
        group = held.get("eval_env_runner_group", held.get("evaluation_workers"))
        return evaluate(algorithm, group)

    return evaluate and call
"""

SOURCE = [
    WrapSetting(
        "custom_evaluation_function",
        helper=WITH_ALGORITHM,
        why="the old API stack now calls it with no arguments",
        stacks=("old",),
    ),
    Removed(("Algorithm.evaluation_metrics",), 'keep result["evaluation"] yourself'),
    Removed(("Learner.additional_update*",), "override after_gradient_based_update"),
]
