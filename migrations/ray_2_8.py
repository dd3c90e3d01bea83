"""Ray 2.8: BC defaults to RLModules and Learners, and evaluation keeps its own policy mapping."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import DropKey, Migration, Step, Transform, change

from ._hybrid import DEFAULT_STACK_FLIPPED
from ._loading_faults import ENV_RUNNERS_UNLOADABLE, LEARNER_SKIPPED


def store_evaluation_mapping(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    file = checkpoint.state_file("algorithm_state")
    for config in checkpoint.configs:
        function = config.get("policy_mapping_fn")
        is_function = isinstance(function, Call | Global)  # msgpack holds a placeholder
        if is_function and config.file == file and config.role == "evaluation_config":
            agent.algorithm_state(checkpoint)["eval_policy_mapping_fn"] = function
            yield change("store evaluation's policy_mapping_fn", config.file, new=function)


MIGRATION = Migration(
    *DEFAULT_STACK_FLIPPED,
    DropKey("use_gae", why="their advantages never used GAE").only("BC", "MARWIL"),
    Transform(
        "eval_policy_mapping_fn",
        store_evaluation_mapping,
        why="without it, loading gives evaluation the mapping of training",
    ),
    LEARNER_SKIPPED,
    ENV_RUNNERS_UNLOADABLE,
)
