"""Keep the batch size that was in force, where a release reads it from the other setting."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.settings import Settings
from rlckpt.findings import Finding
from rlckpt.formats.values import same
from rlckpt.rules import Step, change

TOTAL, PER_LEARNER = "train_batch_size", "train_batch_size_per_learner"


def keep_batch_per_learner(agent: Agent, step: Step) -> Iterator[Finding]:
    for config, implied in _disagreeing(agent):
        config[TOTAL] = implied
        yield change(f"{TOTAL} becomes {implied}")


def keep_total_batch(agent: Agent, step: Step) -> Iterator[Finding]:
    for config, _ in _disagreeing(agent):
        config[PER_LEARNER] = None
        yield change(f"unset {PER_LEARNER}, which had no effect")


def _disagreeing(agent: Agent) -> Iterator[tuple[Settings, int]]:
    """Each config whose size per learner implies another total than it states, with that total."""
    for config in agent.configs:
        size: Any = config.get(PER_LEARNER)
        learners = config.get("num_learners", config.get("num_learner_workers")) or 1
        are_numbers = type(size) is int and type(learners) is int  # not search spaces
        if config.complete and are_numbers and not same(config[TOTAL], size * learners):
            yield config, size * learners
