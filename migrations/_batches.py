"""Keep the batch size that was in force, where a release reads it from the other setting."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.findings import Finding
from rlckpt.formats.values import same
from rlckpt.rules import Step, change

TOTAL, PER_LEARNER = "train_batch_size", "train_batch_size_per_learner"


def keep_batch_per_learner(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config, implied in _disagreeing(checkpoint):
        old, config[TOTAL] = config[TOTAL], implied
        yield change(f"{TOTAL} becomes {implied}", config.file, old=old, new=implied)


def keep_total_batch(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config, _ in _disagreeing(checkpoint):
        old, config[PER_LEARNER] = config[PER_LEARNER], None
        yield change(f"unset {PER_LEARNER}, which had no effect", config.file, old=old, new=None)


def _disagreeing(checkpoint: Checkpoint) -> Iterator[tuple[Config, int]]:
    """Each config whose size per learner implies another total than it states, with that total."""
    for config in checkpoint.configs:
        size: Any = config.get(PER_LEARNER)
        learners = config.get("num_learners", config.get("num_learner_workers")) or 1
        are_numbers = type(size) is int and type(learners) is int  # not search spaces
        if config.complete and are_numbers and not same(config[TOTAL], size * learners):
            yield config, size * learners
