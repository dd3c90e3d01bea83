"""How two configs differ. Each side is a checkpoint or a release."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

from rlckpt.checkpoint import agent
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.storage import PathLike
from rlckpt.commands.policy_diff import PolicyDifference, compare_policies
from rlckpt.commands.settings import defaults_of, in_force, is_default, leaves, public, text
from rlckpt.errors import RlckptError
from rlckpt.formats.graph import Global
from rlckpt.formats.values import same
from rlckpt.releases import Release, resolve
from rlckpt.rules import ABSENT, MoveClass, facts_of
from rlckpt.upgrade.registry import hops, migration_to, renames
from rlckpt.upgrade.source import identify

Status = Literal["changed", "renamed", "added", "removed"]
Origin = Literal["set", "default"]

_RELEASE = re.compile(r"latest|\d+\.\d+(\.\d+)?")
_OPERATIONAL_GROUPS = frozenset(
    {"resources", "fault_tolerance", "reporting", "debugging", "checkpointing"}
    | {"python_environment"}
)
_OPERATIONAL_KEYS = re.compile(r"num_[cg]pus|timeout|resources|torch_compile|session_args|^output")


@dataclass(frozen=True)
class Difference:
    key: str
    """Dotted, and named as on the second side where that has it."""
    status: Status
    first: str | None
    second: str | None
    first_key: str | None
    """Its name on the first side, if that is another."""
    origin: Origin
    """`set` if either side chose its value, and `default` if only Ray's defaults differ."""
    behaviour: bool
    """Whether it bears on what the agent does or learns, and not only on how it is run."""
    group: str
    """The builder method that sets it."""


@dataclass(frozen=True)
class DiffReport:
    first: str
    second: str
    algorithm: str | None
    differences: list[Difference]
    policies: list[PolicyDifference] | None
    """Only between two checkpoints."""


@dataclass
class _Side:
    label: str
    release: Release
    algorithm: str | None = None
    checkpoint: Checkpoint | None = None

    @property
    def defaults(self) -> dict[str, Any]:
        return leaves(defaults_of(facts_of(self.release, self.algorithm)))

    @property
    def values(self) -> dict[str, Any]:
        if self.checkpoint is None:
            return self.defaults
        return leaves(in_force(self.checkpoint, self.release, self.algorithm))


def diff(first: PathLike, second: PathLike, *, algorithm: str | None = None) -> DiffReport:
    """Compare by leaf, following renames. Between releases, `algorithm` says whose defaults."""
    a, b = _side(first), _side(second)
    algorithm = _named(algorithm, a, b) if algorithm else a.algorithm or b.algorithm
    for side in (a, b):
        side.algorithm = side.algorithm or algorithm
        if algorithm and not side.checkpoint and algorithm not in side.release.algorithms:
            raise RlckptError(
                f"Ray {side.release} has no {algorithm}",
                hint=f"it has {', '.join(sorted(side.release.algorithms))}",
            )
    policies = None
    if a.checkpoint and b.checkpoint:
        policies = compare_policies(agent.policies(a.checkpoint), agent.policies(b.checkpoint))
    differences = sorted(
        _differences(a, b),
        key=lambda each: (not each.behaviour, each.origin != "set", each.group, each.key),
    )
    return DiffReport(a.label, b.label, algorithm, differences, policies)


def _side(given: PathLike) -> _Side:
    if isinstance(given, str) and _RELEASE.fullmatch(given):  # ./2.9 is a folder
        release = resolve(given)
        return _Side(f"Ray {release}", release)
    checkpoint = Checkpoint.open(given)
    source = identify(checkpoint)
    label = f"{given} (Ray {source.ray})"
    return _Side(label, source.platform.release, source.algorithm, checkpoint)


def _named(algorithm: str, *sides: _Side) -> str:
    names = (name for side in sides for name in side.release.algorithms)
    return next((name for name in names if name.lower() == algorithm.lower()), algorithm)


def _differences(a: _Side, b: _Side) -> list[Difference]:
    older, newer = sorted((a.release, b.release))
    renamed = renames(older, newer)
    moves = [
        r for _, to in hops(older, newer) for r in migration_to(to) if isinstance(r, MoveClass)
    ]

    def by_newer_name(side: _Side) -> dict[str, tuple[str, Any, Any]]:
        defaults, found = side.defaults, {}
        for key, value in side.values.items():
            top, dot, nested = key.partition(".")
            name = renamed.get(key) or renamed.get(top, top) + dot + nested
            current = name if side.release < newer else key
            # A release may keep an old name for a while, unset, beside the new one.
            if current not in found or value is not None:
                found[current] = key, value, defaults.get(key, ABSENT)
        return found

    def followed(value: Any) -> Any:
        for move in moves if isinstance(value, Global) else ():
            if value.path == move.name or value.path.startswith(move.name + "."):
                value = Global.of(move.to + value.path.removeprefix(move.name))
        return value

    left, right = by_newer_name(a), by_newer_name(b)
    groups = {**facts_of(a.release, a.algorithm).groups, **facts_of(b.release, b.algorithm).groups}
    # A checkpoint leaves out what does not apply to it, which is no difference from the defaults.
    inapplicable = {key for side in (a, b) for key in side.defaults.keys() - side.values.keys()}
    found = []
    status: Status
    for name in {**left, **right}:
        sides = [each for each in (left.get(name), right.get(name)) if each]
        chosen = not all(is_default(value, default) for _, value, default in sides)
        if len(sides) == 1:
            hidden = name in inapplicable or renamed.get(name) in inapplicable
            if not chosen and (hidden or sides[0][2] is ABSENT or _has_leaves(name, left, right)):
                continue
            status = "removed" if name in left else "added"
        elif not same(followed(sides[0][1]), followed(sides[1][1])):
            if not chosen and is_default(sides[0][1], sides[1][2]):
                continue
            status = "changed"
        elif public(sides[0][0]) != public(sides[1][0]):
            status = "renamed"
        else:
            continue
        key = sides[-1][0]
        group = groups.get(key.partition(".")[0], "other")
        operational = group in _OPERATIONAL_GROUPS or _OPERATIONAL_KEYS.search(key)
        first, second = (
            text(side[name][1], key) if name in side else None for side in (left, right)
        )
        old_key = public(sides[0][0]) if public(sides[0][0]) != public(key) else None
        behaviour = not operational and status != "renamed" and (chosen or len(sides) == 2)
        origin: Origin = "set" if chosen else "default"
        found.append(
            Difference(public(key), status, first, second, old_key, origin, behaviour, group)
        )
    return found


def _has_leaves(key: str, *sides: dict[str, Any]) -> bool:
    """An empty dict, which the other side has filled."""
    return any(name.startswith(key + ".") for side in sides for name in side)
