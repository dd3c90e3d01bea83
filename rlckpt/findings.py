"""What every layer reports in."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any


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


_EDITS = (Kind.LOSS, Kind.CHANGE, Kind.TIDY)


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

    @property
    def blocks(self) -> bool:
        return self.kind is Kind.BLOCKER or (self.kind is Kind.LOSS and not self.accepted)

    @property
    def edits(self) -> bool:
        return self.kind in _EDITS


shared_finding = lru_cache(maxsize=8192)(Finding)
"""Most recur in each copy of a config and each checkpoint of a store, and are slow to make."""


def merged(findings: Iterable[Finding], name: str, why: str, release: str | None) -> list[Finding]:
    """The same finding in many files becomes one. The arguments fill in what it leaves blank."""
    places: dict[tuple[Any, ...], list[str]] = {}
    for each in findings:
        what = each.kind, each.summary, each.name or name, each.why or why
        places.setdefault((what, each.old, each.new, each.hint), []).extend(each.places)
    return [
        shared_finding(*what, tuple(dict.fromkeys(files)), old, new, hint, release)
        for (what, old, new, hint), files in places.items()
    ]
