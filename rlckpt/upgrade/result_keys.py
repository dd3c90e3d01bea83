"""Where a later release reports what an earlier one did, in the result of `train`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from rlckpt.releases import Release
from rlckpt.rules.source import MoveResult
from rlckpt.upgrade.registry import hops, source_rules

Path = tuple[str, ...]

EVALUATED = "evaluate()"
"""Stands first in the path of what `evaluate` returns."""


@dataclass(frozen=True)
class Moved:
    path: Path | None
    """None if nothing has taken its place."""
    release: Release | None = None
    why: str = ""


@lru_cache(maxsize=1 << 14)
def followed(path: Path, source: Release, target: Release, stack: str) -> Moved:
    moved = Moved(path)
    for release, rule in _rules(source, target):
        if moved.path and (not rule.stacks or stack in rule.stacks):
            nested = moved.path[0] in ("evaluation", EVALUATED) and not rule.path.startswith("eval")
            outer, inner = moved.path[:nested], moved.path[nested:]
            old = rule.path.split("/")
            if len(inner) >= len(old) and all(map(fnmatchcase, inner, old)):
                wild = (key for key, pattern in zip(inner, old, strict=False) if pattern == "*")
                new = [next(wild) if key == "*" else key for key in (rule.to or "").split("/")]
                moved = Moved(
                    (*outer, *new, *inner[len(old) :]) if rule.to else None, release, rule.why
                )
    return moved


def _rules(source: Release, target: Release) -> Iterable[tuple[Release, MoveResult]]:
    for _, release in hops(source, target):
        yield from ((release, rule) for rule in source_rules(release) if type(rule) is MoveResult)
