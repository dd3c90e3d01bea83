"""The release modules, found by name."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from itertools import pairwise
from types import ModuleType

from rlckpt.releases import Release, minors
from rlckpt.rules import Migration, RenameKey

NEW_STACK_FORM = "2.40"
"""`--stack new` writes components as this release saves them."""


@cache
def migration_to(release: Release) -> Migration:
    """What a minor release changed since the one before."""
    migration: Migration = _module(release).MIGRATION
    return migration


def source_rules(release: Release) -> Sequence[object]:
    """Those of its changes that only source code and results meet."""
    return getattr(_module(release), "SOURCE", ())


@cache
def standing_rules() -> Migration:
    migration: Migration = import_module("rlckpt.migrations.standing").MIGRATION
    return migration


@cache
def mends() -> Migration:
    migration: Migration = import_module("rlckpt.migrations.mends").MIGRATION
    return migration


@cache
def hops(source: Release, target: Release) -> list[tuple[Release, Release]]:
    """Each pair of neighbouring minor releases on the way, with the given patches at the ends."""
    first, last = source.version.release[:2], target.version.release[:2]
    between = [each for each in minors() if first < each.version.release[:2] < last]
    return list(pairwise([source, *between, target] if first < last else []))


def renames(source: Release, target: Release) -> dict[str, str]:
    """Every name that a setting has had on the way, with the one that it has at the end."""
    names: dict[str, str] = {}
    for _, release in hops(source, target):
        for rule in migration_to(release):
            if isinstance(rule, RenameKey):
                names = {old: rule.to if new == rule.name else new for old, new in names.items()}
                names[rule.name] = rule.to
    return {old: new for old, new in names.items() if old != new}


def _module(release: Release) -> ModuleType:
    return import_module(f"rlckpt.migrations.ray_{release.minor.replace('.', '_')}")
