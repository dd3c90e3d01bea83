"""What a verification found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rlckpt.rules import Platform
from rlckpt.store.storage import Location

Level = Literal["config", "load", "act", "train"]
Status = Literal["passed", "failed", "not run"]

LEVELS: tuple[Level, ...] = ("config", "load", "act", "train")


def reaches(level: Level, step: Level) -> bool:
    return LEVELS.index(step) <= LEVELS.index(level)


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
    uncompared: list[str] = field(default_factory=list)
    """The added policies whose donors `act` could not ask."""


@dataclass(frozen=True)
class Score:
    """How one agent did in one episode."""

    total: float
    """The return: the sum of all rewards."""
    by_policy: dict[str, float]
    length: int


@dataclass(frozen=True)
class Episode:
    seed: int
    original: Score | None
    """None if there is none to compare with."""
    verified: Score


@dataclass(frozen=True)
class EpisodesResult:
    status: Status
    summary: str
    played: list[Episode] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    hint: str | None = None
    traceback: str | None = None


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
    needs: list[str] = field(default_factory=list)
    """What a plain load in this interpreter lacks, and verify supplied or stood in for."""
    episodes: EpisodesResult | None = None
    """None unless they were asked for."""
    is_experiment: bool = False

    def __getitem__(self, name: Level) -> StepResult:
        return self.steps[LEVELS.index(name)]

    @property
    def passed(self) -> bool:
        """No step failed, and the comparison and the episodes passed if they were asked for."""
        owed = self.against is not None and self.level in ("act", "train")
        statuses = [step.status for step in self.steps]
        compared = not owed or self["act"].status == "passed"
        played = self.episodes is None or self.episodes.status == "passed"
        return "failed" not in statuses and "passed" in statuses and compared and played

    @property
    def complete(self) -> bool:
        """It passed, and all four steps ran."""
        return self.passed and all(step.status == "passed" for step in self.steps)
