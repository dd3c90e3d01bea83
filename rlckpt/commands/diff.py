"""How two configs differ. Each side is a checkpoint or a release."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.validation import missing_files
from rlckpt.agent.policy_diff import PolicyDifference, compare_policies
from rlckpt.errors import RlckptError
from rlckpt.formats import by_value
from rlckpt.formats.graph import Global
from rlckpt.releases import Release, resolve
from rlckpt.rules import ABSENT, MoveClass, facts_of
from rlckpt.store.storage import PathLike, shown
from rlckpt.upgrade.plan import Options, plan
from rlckpt.upgrade.registry import hops, migration_to, renames
from rlckpt.upgrade.settings import (
    defaults_of,
    fallbacks,
    in_force,
    is_default,
    leaves,
    public,
    text,
)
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
    agent: Agent | None = None

    @property
    def defaults(self) -> dict[str, Any]:
        return leaves(defaults_of(facts_of(self.release, self.algorithm)))

    @property
    def values(self) -> dict[str, Any]:
        if self.agent is None:
            return self.defaults
        return leaves(in_force(self.agent, self.release, self.algorithm))


def diff(first: PathLike, second: PathLike, *, algorithm: str | None = None) -> DiffReport:
    """Compare by leaf, following renames. Between releases, `algorithm` says whose defaults."""
    a, b = _side(first), _side(second)
    algorithm = _named(algorithm, a, b) if algorithm else a.algorithm or b.algorithm
    for side in (a, b):
        side.algorithm = side.algorithm or algorithm
        if algorithm and not side.agent and algorithm not in side.release.algorithms:
            raise RlckptError(
                f"Ray {side.release} has no {algorithm}",
                hint=f"it has {', '.join(sorted(side.release.algorithms))}",
            )
    policies = None
    if a.agent and b.agent:
        policies = compare_policies(a.agent.policies, b.agent.policies)
    differences = sorted(
        _differences(a, b),
        key=lambda each: (not each.behaviour, each.origin != "set", each.group, each.key),
    )
    return DiffReport(a.label, b.label, algorithm, differences, policies)


def is_release(side: PathLike) -> bool:
    return isinstance(side, str) and bool(_RELEASE.fullmatch(side))  # ./2.9 is a folder


def _side(given: PathLike) -> _Side:
    if is_release(given):
        release = resolve(str(given))
        return _Side(f"Ray {release}", release)
    agent = Agent.open(given)
    source = identify(agent.raw)
    label = f"{shown(given)} (Ray {source.ray})"
    return _Side(label, source.platform.release, source.algorithm, agent)


def _named(algorithm: str, *sides: _Side) -> str:
    names = (name for side in sides for name in side.release.algorithms)
    return next((name for name in names if name.lower() == algorithm.lower()), algorithm)


class _Leaf(NamedTuple):
    key: str
    value: Any
    default: Any


def _differences(a: _Side, b: _Side) -> Iterator[Difference]:
    older, newer = sorted((a, b), key=lambda side: side.release)
    renamed = renames(older.release, newer.release)
    left, right = (_by_name(side, renamed if side is older else {}) for side in (a, b))
    carried = _carried(older, newer.release, left if a is older else right)
    latest = right if a is older else left
    groups = {**facts_of(a.release, a.algorithm).groups, **facts_of(b.release, b.algorithm).groups}
    # A checkpoint leaves out what does not apply to it, which is no difference from the defaults.
    inapplicable = {key for side in (a, b) for key in side.defaults.keys() - side.values.keys()}
    inapplicable |= {renamed.get(key, key) for key in inapplicable}
    # An empty dict is no difference from one that the other side has filled.
    parents = {name.rpartition(".")[0] for name in (*left, *right)}
    declared = {*a.defaults, *b.defaults}
    for name in {**left, **right}:
        sides = [side[name] for side in (left, right) if name in side]
        kept = name in carried and name in latest and _alike(carried[name], latest[name].value)
        chosen = not kept and not all(is_default(leaf.value, leaf.default) for leaf in sides)
        old_key, key = public(sides[0].key), public(sides[-1].key)
        status: Status
        if len(sides) == 1:
            if not chosen and (
                name in inapplicable or name in parents or sides[0].key not in declared
            ):
                continue
            status = "removed" if name in left else "added"
        elif not (kept or _alike(sides[0].value, sides[1].value)):
            status = "changed"
        elif old_key != key:
            status = "renamed"
        else:
            continue
        group = groups.get(sides[-1].key.partition(".")[0], "other")
        operational = group in _OPERATIONAL_GROUPS or _OPERATIONAL_KEYS.search(key)
        first, second = (
            text(side[name].value, key) if name in side else None for side in (left, right)
        )
        yield Difference(
            key,
            status,
            first,
            second,
            first_key=old_key if old_key != key else None,
            origin="set" if chosen else "default",
            behaviour=not operational and (status == "changed" or (chosen and status != "renamed")),
            group=group,
        )


def _by_name(side: _Side, renamed: dict[str, str]) -> dict[str, _Leaf]:
    defaults = fallbacks(facts_of(side.release, side.algorithm))
    found: dict[str, _Leaf] = {}
    for key, value in side.values.items():
        top, dot, nested = key.partition(".")
        name = renamed.get(key) or renamed.get(top, top) + dot + nested
        # A release may keep an old name for a while, unset, beside the new one.
        if name not in found or value is not None:
            found[name] = _Leaf(key, value, defaults.get(key, ABSENT))
    return found


def _carried(older: _Side, release: Release, stored: dict[str, _Leaf]) -> dict[str, Any]:
    """The older side's values as `release` writes them: by the plan, or at least by moved names."""
    if older.agent and older.release.minor != release.minor:
        copy = Agent(Checkpoint(older.agent.root))
        if not missing_files(copy) and not plan(copy.raw, Options(str(release))).stuck:
            return leaves(in_force(copy, release, older.algorithm))
    carried = {name: leaf.value for name, leaf in stored.items() if isinstance(leaf.value, Global)}
    for _, step in hops(older.release, release):
        for move in (rule for rule in migration_to(step) if isinstance(rule, MoveClass)):
            for name, value in carried.items():
                carried[name] = Global.of(move.followed(value.path))
    return carried


def _alike(first: Any, second: Any) -> bool:
    """A function is the same on another Python or in another file, and a class by its name."""
    sources = [code and code.source() for code in map(by_value.view, (first, second))]
    named = is_default(first, second) or is_default(second, first)
    return named or (sources[0] is not None and sources[0] == sources[1])
