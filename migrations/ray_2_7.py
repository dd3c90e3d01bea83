"""Ray 2.7: Tune stops writing beside a checkpoint, so the algorithm keeps its own count."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import labels
from rlckpt.findings import Finding
from rlckpt.rules import EditExperiment, Migration, Refuse, Step, Transform, change, note, tidy
from rlckpt.rules.source import (
    ExtendCall,
    GatherKeywords,
    MoveName,
    RenameArgument,
    RenameMember,
    Review,
    WrapPath,
)

from .transforms import tune_state
from .transforms.gone import EXAMPLES_GONE
from .transforms.loading_faults import LEARNER_SKIPPED


def move_iteration(agent: Agent, step: Step) -> Iterator[Finding]:
    iteration = agent.iteration
    agent.store_iteration(iteration or 0)
    if iteration is None:
        yield tidy("add training_iteration")
        yield note("the iteration count restarts at 0", why="no .tune_metadata holds it")
    else:
        yield change(f"keep the iteration count, {iteration}")


def remove_tune_files(agent: Agent, step: Step) -> Iterator[Finding]:
    return labels.remove_tunes_marks(agent)


MIGRATION = Migration(
    Refuse(
        "dreamerv3-networks",
        "Ray 2.7 rebuilt DreamerV3's networks",
        why="TensorFlow's own files hold the weights, and rlckpt cannot fit those to new layers",
        hint="keep running it on Ray 2.6",
        covers=["model", "symlog_obs", "use_float16"],
    ).only("DreamerV3"),
    Transform(
        "training_iteration",
        move_iteration,
        does="keep the iteration count",
        why="it is now read from the algorithm's state, not from .tune_metadata",
    ).only(kind="algorithm"),
    Transform("tune-files", remove_tune_files, does="remove Tune's marks", why="no longer read"),
    EXAMPLES_GONE,
    LEARNER_SKIPPED,
    EditExperiment(
        "tune-storage",
        tune_state.use_storage_contexts,
        does="give each trial a storage context",
        why="Tune now keeps its files and checkpoints by Ray Train's classes",
    ),
)


SOURCE = [
    Review("Checkpoint._local_path", why="a checkpoint now has one path", hint="read its path"),
    *(
        WrapPath(
            call,
            ("path", "experiment_checkpoint_path"),
            "os.path.abspath(os.path.expanduser({}))",
            why="a relative path is now taken for a URI",
        )
        for call in ("Tuner.restore", "ExperimentAnalysis")
    ),
    WrapPath(
        "Algorithm.save",
        ("checkpoint_dir",),
        'os.path.join({}, f"checkpoint_{{{self}.iteration:06d}}")',
        why="save() no longer makes a folder for each iteration, and would overwrite the last",
        unless=r"\.iteration\b",
    ),
    ExtendCall("Algorithm.save", "checkpoint.path", why="save() no longer returns the path"),
    MoveName("ray.air.session", to="ray.train", why="trials now report through ray.train"),
    MoveName("ray.tune.report", to="ray.train.report", why="trials now report through ray.train"),
    GatherKeywords("ray.tune.report", why="trials now report through ray.train"),
    MoveName("ray.air.Checkpoint", to="ray.train.Checkpoint"),
    MoveName("ray.air.checkpoint.Checkpoint", to="ray.train.Checkpoint"),
    RenameMember("Result.log_dir", to="path"),
    *(
        rule
        for call in ("RunConfig", "ray.tune.run")
        for rule in (
            RenameArgument(call, "local_dir", to="storage_path"),
            WrapPath(
                call,
                ("local_dir", "storage_path"),
                "os.path.abspath(os.path.expanduser({}))",
                why="a relative path is now taken for a URI",
            ),
        )
    ),
]
