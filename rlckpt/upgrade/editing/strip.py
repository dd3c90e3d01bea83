"""`--strip`: leave out what only training needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from rich.filesize import decimal

from rlckpt.agent.agent import Agent
from rlckpt.agent.size import size_of
from rlckpt.findings import Finding
from rlckpt.rules import Rule, Step, Transform, change, note

_REMOVERS = {"replay-buffer": Agent.drop_replay_buffer, "optimizer": Agent.restart_optimizers}


@dataclass(frozen=True)
class Strip(Rule):
    part: str
    _: KW_ONLY
    why: str = "asked for with --strip"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        before, part = size_of(agent.raw), self.part.replace("-", " ")
        _REMOVERS[self.part](agent)
        if not agent.raw.journal.edits:
            yield note(f"it holds no state of any {part}")
            return
        yield change(f"leave out the {part}'s state ({decimal(before - size_of(agent.raw))})")


def _tell_sizes(agent: Agent, step: Step) -> Iterator[Finding]:
    before, after = sum(each.size for each in agent.raw.sources.values()), size_of(agent.raw)
    summary = f"the checkpoint had {decimal(before)}, and has {decimal(after)}"
    yield note(summary, old=before, new=after)


SIZES = Transform("size", _tell_sizes, does="give the sizes", why="without this migration's record")
