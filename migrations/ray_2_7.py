"""Ray 2.7: Tune stops writing beside a checkpoint, so the algorithm keeps its own count."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.rules import EditData, Migration, Refuse, Step, change, note, tidy

from ._gone import EXAMPLES_GONE
from ._loading_faults import LEARNER_SKIPPED


def move_iteration(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    file, state = checkpoint.state_file("algorithm_state"), agent.algorithm_state(checkpoint)
    if file is None or "training_iteration" in state:
        return
    iteration = agent.iteration(checkpoint)
    state["training_iteration"] = iteration or 0
    if iteration is None:
        yield tidy("add training_iteration", file, new=0)
        yield note("the iteration count restarts at 0", why="no .tune_metadata holds it")
    else:
        yield change(f"keep the iteration count, {iteration}", file, new=iteration)


def remove_tune_files(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    totals = {
        key: value for key, value in agent.tune_metadata(checkpoint).items() if "_total" in key
    }
    if ".tune_metadata" in checkpoint:
        del checkpoint[".tune_metadata"]
        yield tidy("remove .tune_metadata", ".tune_metadata", old=totals)
        yield note(
            "time_total_s and episodes_total restart at 0",
            why="its own checkpoints leave them out too",
        )
    if ".is_checkpoint" in checkpoint:
        del checkpoint[".is_checkpoint"]
        yield tidy("remove .is_checkpoint", ".is_checkpoint")


MIGRATION = Migration(
    Refuse(
        "dreamerv3-networks",
        "Ray 2.7 rebuilt DreamerV3's networks",
        why="TensorFlow's own files hold the weights, and rlckpt cannot fit those to new layers",
        hint="keep running it on Ray 2.6",
        covers=["model", "symlog_obs", "use_float16"],
    ).only("DreamerV3"),
    EditData(
        "training_iteration",
        move_iteration,
        why="it is now read from the algorithm's state, not from .tune_metadata",
    ),
    EditData("tune-files", remove_tune_files, why="no longer read"),
    EXAMPLES_GONE,
    LEARNER_SKIPPED,
)
