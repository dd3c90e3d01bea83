"""What every layer reports in."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import lru_cache


class Kind(str, Enum):
    """From the most serious to the least."""

    BLOCKER = "blocker"
    """The migration cannot be done."""
    LOSS = "loss"
    """Something will not carry over. It stops the migration until it is accepted by name."""
    CHANGE = "change"
    """An edit that keeps the agent as it was."""
    TIDY = "tidy"
    """An edit with no bearing on the agent, such as a new setting at its default."""
    NOTE = "note"
    """Worth knowing. Nothing was edited."""


ALTERING = (Kind.LOSS, Kind.CHANGE, Kind.TIDY)
"""The kinds after which the output differs from the original."""


@dataclass(frozen=True, slots=True)
class Edit:
    """One value that was set or removed. A side is None where there was, or is, no such key."""

    subject: str
    """The part of the agent, such as `settings`, `weights`, `optimizer`, `names` or `files`."""
    key: str
    old: str | None
    new: str | None


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    summary: str
    name: str = ""
    """Stable across releases of rlckpt: what `--accept` takes."""
    why: str = ""
    places: tuple[str, ...] = ()
    """The files that it concerns."""
    old: str | None = None
    new: str | None = None
    hint: str | None = None
    release: str | None = None
    """The Ray release that brought it about."""
    accepted: bool = False
    edits: tuple[Edit, ...] = ()
    optional: bool = False
    """It mends a fault of the very release that saved the checkpoint, so no gate demands it."""

    @property
    def blocks(self) -> bool:
        return self.kind is Kind.BLOCKER or (self.kind is Kind.LOSS and not self.accepted)


shared_finding = lru_cache(maxsize=8192)(Finding)
"""Most recur in each copy of a config and each checkpoint of a store, and are slow to make."""
