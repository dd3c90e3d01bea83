"""A rule for settings whose stored value had no effect, and would now do harm."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.secrets import display
from rlckpt.findings import Finding
from rlckpt.formats.values import same
from rlckpt.rules import ABSENT, Rule, Step, change, default_of, holders


class ResetKeys(Rule):
    """Each goes back to its default."""

    def __init__(self, *keys: str, why: str) -> None:
        super().__init__(keys[0], why, keys)

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        for key in self.covers:
            for config in holders(checkpoint, key):
                old, new = config[key], default_of(step.new, key)
                if new is not ABSENT and not same(old, new):
                    config[key] = new
                    summary = f"{key} becomes {display(key, new, 60)}"
                    yield change(summary, config.file, name=key, old=old, new=new)
