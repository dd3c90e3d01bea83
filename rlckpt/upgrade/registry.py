"""The release modules, found by name."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from types import ModuleType

from packaging.version import Version

from rlckpt.releases import Release, minors
from rlckpt.rules import Migration, RenameKey, Rule

_FIRST_STANDING = Version("2.41")  # no earlier module has any, so none is imported to look


def migration_to(release: Release) -> Migration:
    """What a minor release changed since the one before."""
    migration: Migration = _module(release).MIGRATION
    return migration


def standing_rules(target: Release) -> list[Rule]:
    """Faults of Ray's that began with some release, and that its own checkpoints meet too."""
    releases = (
        release for release in minors() if _FIRST_STANDING <= release.version <= target.version
    )
    rules = (rule for release in releases for rule in getattr(_module(release), "STANDING", ()))
    return list(dict.fromkeys([LOADABLE_MSGPACK, *rules]))


def hops(source: Release, target: Release) -> Iterator[tuple[Release, Release]]:
    """Each pair of neighbouring minor releases on the way, with the given patches at the ends."""
    first, last = source.version.release[:2], target.version.release[:2]
    between = [each for each in minors() if first < each.version.release[:2] < last]
    return pairwise([source, *between, target] if first < last else [])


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


from rlckpt.migrations._msgpack import LOADABLE_MSGPACK
