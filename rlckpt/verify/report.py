"""What a verification found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rlckpt.rules import Platform
from rlckpt.store.storage import Location

Level = Literal["config", "load", "act", "train"]
Status = Literal["passed", "failed", "not run"]

LEVELS: tuple[Level, ...] = ("config", "load", "act", "train")


@dataclass(frozen=True)
class StepResult:
    name: Level
    status: Status
    summary: str
    """What was proved, what went wrong first, or why it did not run."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    hint: str | None = None
    traceback: str | None = None
    """Ray's own, if it raised."""
    largest_difference: float | None = None
    """Between the two agents' answers; only `act` has it."""


@dataclass(frozen=True)
class VerifyReport:
    path: Location
    target: Platform
    against: Location | None
    level: Level
    steps: list[StepResult]
    """All four, in order."""
    notes: list[str]
    """How the run differed from the user's own: a scratch copy, and stand-ins."""
    losses: list[str] = field(default_factory=list)
    """The names of those that were accepted on the way from the original."""

    def __getitem__(self, name: Level) -> StepResult:
        return self.steps[LEVELS.index(name)]

    @property
    def passed(self) -> bool:
        """No step failed, and the comparison with an original was made if it was asked for."""
        owed = self.against is not None and self.level in ("act", "train")
        statuses = [step.status for step in self.steps]
        compared = not owed or self["act"].status == "passed"
        return "failed" not in statuses and "passed" in statuses and compared

    @property
    def complete(self) -> bool:
        """All four steps ran and passed."""
        return all(step.status == "passed" for step in self.steps)
