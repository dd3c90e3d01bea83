"""Ray 2.8: BC defaults to RLModules and Learners, and evaluation keeps its own policy mapping."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import DropKey, EditExperiment, Migration, Step, Transform
from rlckpt.rules.source import Removed

from .transforms import tune_state
from .transforms.hybrid import DEFAULT_STACK_FLIPPED
from .transforms.loading_faults import ENV_RUNNERS_UNLOADABLE, LEARNER_SKIPPED


def store_evaluation_mapping(agent: Agent, step: Step) -> None:
    for config in agent.configs:
        function = config.get("policy_mapping_fn")
        is_function = isinstance(function, Call | Global)  # msgpack holds a placeholder
        if is_function and config.file == agent.state.place and config.role == "evaluation_config":
            agent.store_evaluation_mapping(function)


MIGRATION = Migration(
    *DEFAULT_STACK_FLIPPED,
    DropKey("use_gae", why="their advantages never used GAE").only("BC", "MARWIL"),
    Transform(
        "eval_policy_mapping_fn",
        store_evaluation_mapping,
        does="store evaluation's policy_mapping_fn",
        why="without it, loading gives evaluation the mapping of training",
    ),
    LEARNER_SKIPPED,
    ENV_RUNNERS_UNLOADABLE,
    EditExperiment(
        "checkpoint-index",
        tune_state.count_from_last_checkpoint,
        does="number checkpoints from the last one, and not from the next",
        harmless=True,
        why="a trial's storage now counts before it saves",
    ),
)


SOURCE = [
    Removed(("AlgorithmConfig.multiagent",), "read its settings from the config itself"),
]
