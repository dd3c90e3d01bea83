"""What the releases on the way make of one setting."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from rlckpt.formats.values import same
from rlckpt.releases import Algorithm, Release, minors
from rlckpt.rules import ABSENT, DEFAULT, DEPRECATED, ConvertKey, DropKey, RenameKey, ResetKeys
from rlckpt.rules.source import MoveSetting, Review, UnsetSetting
from rlckpt.upgrade.port.route import Route, rules_of
from rlckpt.upgrade.registry import hops

HYBRID = "hybrid-stack"


@dataclass(frozen=True)
class Fate:
    key: str
    value: Any
    """ABSENT unless it is a literal."""
    release: Release | None = None
    why: str = ""
    dropped: bool = False
    problem: str | None = None
    """What the user has to do, if no edit will serve."""


class Keys:
    """The settings of one algorithm on one API stack. With no algorithm, those of any."""

    def __init__(self, route: Route, algorithm: str | None, stack: str) -> None:
        self.route, self.algorithm, self.stack = route, algorithm, stack
        endings = (each for each in route.rules(Review) if each[1].subject == HYBRID)
        self.ending = next(endings, None)
        """The release on the way that ends the hybrid stack, and its rule."""
        self.final_stack = "new" if stack == "hybrid" and self.ending else stack

    def facts(self, release: Release) -> list[Algorithm]:
        return _facts(release, self.algorithm)

    def default(self, release: Release, key: str) -> Any:
        facts = self.facts(release)[0]
        return facts.default(key) if facts.has(key) else ABSENT

    def applies(self, rule: Any) -> bool:
        scope = getattr(rule, "trigger", rule)
        algorithms, stacks = getattr(scope, "algorithms", ()), getattr(scope, "stacks", ())
        return (not algorithms or self.algorithm in algorithms) and (
            not stacks or self.stack in stacks or self.final_stack in stacks
        )

    def attribute(self, release: Release, written: str) -> str:
        """The attribute that a dict's key, a property or an argument stands for."""
        head, dot, rest = written.partition(".")
        return _attributes(release, self.algorithm).get(head, head) + dot + rest

    def is_live(self, release: Release, key: str) -> bool:
        held = [facts.default(key) for facts in self.facts(release) if facts.has(key)]
        is_stub = all(same(each, DEPRECATED) for each in held)
        return bool(held) and (not is_stub or self._has_builder(release, key))

    def _has_builder(self, release: Release, key: str) -> bool:
        """-1 also stands for "let Ray decide"."""
        return key == "simple_optimizer" or (
            any(key in facts.groups for facts in self.facts(release))
            and not any(key in rule.covers for _, rule in self._retiring(release))
        )

    def _retiring(self, release: Release) -> Iterator[tuple[Release, Any]]:
        rules = (*self.route.rules(RenameKey, True), *self.route.rules(DropKey, True))
        return (each for each in rules if each[0] <= release)

    def spelling(self, key: str) -> str:
        """How a dict for the target writes an attribute."""
        return self.facts(self.route.target)[0].dict_spellings.get(key, key)

    def follow(self, written: str, value: Any, is_argument: bool = False) -> Fate:
        source, target = self.route.source, self.route.target
        key = self.attribute(source, written)
        if not self.is_live(source, key):
            if self.is_live(target, current := self.attribute(target, written)):
                return Fate(current, value)
            # A builder, or a stub, may still have taken a name that an earlier release retired.
            if is_argument or any(key in facts.dict_keys for facts in self.facts(source)):
                source = minors()[0]
            elif "." not in key:
                return Fate(key, value)  # It is no setting of Ray's.
        fate = self.onwards(Fate(key, value), source)
        kept = written if self.algorithm is None else fate.key
        if fate.dropped and self.is_live(target, kept) and self.is_live(self.route.source, key):
            return Fate(kept, value)  # It has come back, or other algorithms still have it.
        is_lost = self.is_live(self.route.source, key) and not self.is_live(target, fate.key)
        return self._lost(fate) if is_lost and "." not in fate.key and not fate.dropped else fate

    def onwards(self, fate: Fate, start: Release) -> Fate:
        for before, release in hops(start, self.route.target):
            for rule in _key_rules(release):
                if (
                    self.applies(rule)
                    and (fate := self._apply(rule, fate, before, release)).dropped
                ):
                    return fate
            if (key := self.attribute(release, fate.key)).strip("_") != fate.key.strip("_"):
                fate = replace(fate, key=key, release=release, why="renamed")
            elif key != fate.key:
                fate = replace(fate, key=key)
        return fate

    def _apply(self, rule: Any, fate: Fate, before: Release, release: Release) -> Fate:
        match rule:
            case RenameKey() | MoveSetting():
                if not f"{fate.key}.".startswith(f"{rule.key}."):
                    return fate
                key = rule.to + fate.key.removeprefix(rule.key)
                fate = replace(fate, key=key, release=release, why=rule.why)
                if isinstance(rule, RenameKey) and rule.convert and fate.value is not ABSENT:
                    return replace(fate, value=rule.convert(fate.value))
            case ConvertKey() if rule.name == fate.key and fate.value is not ABSENT:
                value = rule.convert(fate.value)
                if is_literal(value) and not same(value, fate.value):
                    return replace(fate, value=value, release=release, why=rule.why)
            case DropKey() if fate.key in rule.covers:
                default = self.default(before, fate.key)
                neutral = (default if each is DEFAULT else each for each in rule.neutral or ())
                is_neutral = rule.neutral is None or any(same(fate.value, each) for each in neutral)
                problem = None if is_neutral else rule.hint or "take it out, and do without"
                return Fate(fate.key, fate.value, release, rule.why, True, problem)
        return fate

    def awakened(self, key: str) -> Fate | None:
        """For a setting that was ignored and would now count, the value that keeps it idle."""
        for release, idle, why in self._idle_values():
            fate = self.onwards(idle, release)
            if fate.key == key and is_literal(fate.value):
                return replace(fate, release=release, why=why)
        return None

    def _idle_values(self) -> Iterator[tuple[Release, Fate, str]]:
        for release, unset in self.route.rules(UnsetSetting):
            if self.applies(unset):
                yield release, Fate(unset.key, None), unset.why
        for release, reset in self.route.rules(ResetKeys):
            for name in reset.keys if self.applies(reset) else ():
                yield release, Fate(name, self.default(release, name)), reset.why

    def _lost(self, fate: Fate) -> Fate:
        """It is gone, by a change that only a checkpoint's transform can make up for."""
        having = [after for _, after in self.route.hops if self.is_live(after, fate.key)]
        later = (after for _, after in self.route.hops if not having or after > having[-1])
        release = next(later, self.route.target)
        reasons = (
            rule.why
            for rule in rules_of(release)
            if any(fnmatchcase(fate.key, each) for each in getattr(rule, "covers", ()))
        )
        hint = "rlckpt inspect --code prints the settings of a migrated checkpoint"
        was = self.default(self.route.source, fate.key)
        problem = None if fate.value is not ABSENT and same(fate.value, was) else hint
        return Fate(fate.key, fate.value, release, next(reasons, "removed"), True, problem)


@cache
def _key_rules(release: Release) -> list[Any]:
    kinds = RenameKey | MoveSetting | ConvertKey | DropKey
    return [rule for rule in rules_of(release) if isinstance(rule, kinds)]


@cache
def _facts(release: Release, algorithm: str | None) -> list[Algorithm]:
    if algorithm and algorithm in release.algorithms:
        return [release.algorithms[algorithm]]
    return [release.base, *(() if algorithm else release.algorithms.values())]


@cache
def _attributes(release: Release, algorithm: str | None) -> dict[str, str]:
    """Each way to write one. Of two claims to a name, the later wins."""
    found: dict[str, str] = {}
    for facts in reversed(_facts(release, algorithm)):
        keys = facts.facts["defaults"]
        found |= {key[1:]: key for key in keys if key.startswith("_")}
        found |= {key: key for key in keys}
        found |= {spelling: key for key, spelling in facts.dict_spellings.items() if key in keys}
        found |= {alias: key for alias, key in facts.aliases.items() if key in keys}
    return found


def literal_of(node: ast.expr | None) -> Any:
    try:
        return ast.literal_eval(node) if node else ABSENT
    except (ValueError, TypeError):
        return ABSENT


def is_literal(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_literal, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_literal, value))
    return value is None or isinstance(value, bool | int | float | str)
