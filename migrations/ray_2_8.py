"""Ray 2.8: BC defaults to RLModules and Learners, and evaluation keeps its own policy mapping."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.checkpoint import agent
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import DropKey, Harmless, KeepDefault, Migration, Step, Transform, change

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
    KeepDefault(
        "_enable_rl_module_api",
        "_enable_learner_api",
        why="an RLModule cannot load the weights of the old stack's models",
    ),
    Harmless(
        "exploration_config.type",
        "_AlgorithmConfig__prior_exploration_config",
        why="these defaults follow the API stack, and every config stores its own",
    ),
    DropKey("use_gae", why="their advantages never used GAE").only("BC", "MARWIL"),
    Transform(
        "eval_policy_mapping_fn",
        store_evaluation_mapping,
        why="without it, loading gives evaluation the mapping of training",
    ),
    LEARNER_SKIPPED,
    ENV_RUNNERS_UNLOADABLE,
)
