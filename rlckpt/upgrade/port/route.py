"""The releases between the one that code was written for and the target, and what each changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any, TypeVar

from rlckpt.releases import Release, known, minors
from rlckpt.releases.interface import Interface, interface_of
from rlckpt.rules import MoveClass
from rlckpt.rules.source import MoveName, Removed
from rlckpt.upgrade.edits import PREDECESSORS
from rlckpt.upgrade.registry import hops, migration_to, source_rules
from rlckpt.upgrade.result_keys import Moved, Path, followed

_Rule = TypeVar("_Rule")
_EXAMPLES = ".examples."
_INSIDE = ("ray._", "ray.util")


@dataclass(frozen=True)
class Move:
    to: str | None
    """None if it is gone."""
    release: Release
    why: str
    breaks: bool
    """Whether the old name no longer imports."""


@dataclass(frozen=True)
class RayClass:
    before: str | None
    after: str | None
    """With `before`, its path in the source's release and in the target."""
    names: frozenset[str]
    """Its own bare name and those of its bases, as the latest release has them."""

    @property
    def paths(self) -> tuple[str | None, str | None]:
        return self.before, self.after


class Route:
    def __init__(self, source: Release, target: Release) -> None:
        self.source, self.target = source, target
        self.hops = hops(source, target)
        self.before, self.after = interface_of(source.version), interface_of(target.version)
        self.moved = cache(self._moved)
        self.class_at = cache(self._class_at)
        self.class_named = cache(self._class_named)
        self._of_kind = cache(self._every)

    def rules(self, kind: type[_Rule], earlier_too: bool = False) -> list[tuple[Release, _Rule]]:
        """`earlier_too` adds those of releases up to the source's, whose old names may linger."""
        found: list[tuple[Release, _Rule]] = self._of_kind(kind)  # type: ignore[arg-type]
        return [each for each in found if earlier_too or each[0].version > self.source.version]

    def _every(self, kind: type) -> list[tuple[Release, Any]]:
        releases = (release for release in minors()[1:] if release <= self.target)
        return [(r, rule) for r in releases for rule in rules_of(r) if isinstance(rule, kind)]

    def knows(self, path: str) -> bool:
        return bool(self._source_home(path) or self.after.home(path))

    def _source_home(self, path: str) -> str | None:
        """Also of a name that its module merely imports for itself."""
        module, _, name = path.rpartition(".")
        is_rllibs = module.startswith("ray.rllib.") and self.before.is_module(module)
        is_borrowed = is_rllibs and not self.after.home(path)
        homes = self.before.homes(name) if is_borrowed else []
        return self.before.home(path) or (homes[0] if len(homes) == 1 else None)

    def _moved(self, path: str, for_tune: bool = True) -> Move | None:
        """None if it stays as it is."""
        home, written = self._source_home(path), path
        if home is None:
            return self._moved_by_rule(path) or self._moved_inside(path) or self._with_module(path)
        cause, gone = None, None
        for _, earlier in [] if self.after.home(path) else self._earlier_moves:
            written = _followed(earlier, written)
        for _, release in self.hops:
            for rule in self._moves[release.minor]:
                new = _followed(rule, written), _followed(rule, home)
                if new != (written, home) and (for_tune or not getattr(rule, "tune_only", False)):
                    (written, home), cause = new, (release, rule.why)
            interface = interface_of(release.version)
            found = interface.home(written) or interface.home(home)
            if not found and not gone and (found := _namesake(interface, home)):
                cause = release, "moved"
            if not interface.home(path):
                cause = cause or (release, "moved")
            gone = None if found else gone or release
            home = found or home
        if cause and written != path and written.startswith(_INSIDE):
            return Move(written, *cause, breaks=True)
        if gone:
            return Move(None, gone, "removed", breaks=True)
        new_path = self._spelling(path, written, home)
        if new_path == path or cause is None:
            return None
        # A module may still import for itself a name that it never offered.
        may_linger = not self.before.home(path) and self.after.is_module(_parent(path))
        return Move(new_path, *cause, breaks=not self.after.home(path) and not may_linger)

    def _moved_by_rule(self, path: str) -> Move | None:
        """Of other libraries, and of Ray's private parts, the facts do not say where names go."""
        move, is_outside = None, not path.startswith("ray") or path.startswith(_INSIDE)
        for release, rule in self.rules(MoveName) if is_outside else ():
            if "." in rule.path and (new := _followed(rule, path)) != path:
                move, path = Move(new, release, rule.why, breaks=True), new
        return move

    def _with_module(self, path: str) -> Move | None:
        """A name that the facts lack goes where its module does."""
        move = self.moved(_parent(path)) if self.before.is_module(_parent(path)) else None
        if not move or not move.breaks:
            return None
        return replace(move, to=move.to and f"{move.to}.{_bare(path)}")

    def _moved_inside(self, path: str) -> Move | None:
        """Of Ray's private parts and utilities, the facts hold only the names."""
        module, _, name = path.rpartition(".")
        if not module.startswith(_INSIDE) or not self.source.has(module, name):
            return None
        if self.target.has(module, name):
            return None
        release = next(after for _, after in self.hops if not after.has(module, name))
        homes = [each for each in self.target.modules_with(name) if each.startswith("ray._")]
        if len(homes) == 1:
            return Move(f"{homes[0]}.{name}", release, "moved", breaks=True)
        return Move(None, release, "removed", breaks=True)

    def _spelling(self, path: str, written: str, home: str) -> str:
        """Of the ways to import it, the nearest to the user's."""
        name = f".{_bare(home)}"
        packages = _parent(written), _parent(path), _parent(_parent(home))
        nearest = [written, *(package + name for package in packages)]
        return next(
            (each for each in nearest if self.after.home(each) == (self.after.home(home) or home)),
            home,
        )

    @cached_property
    def _earlier_moves(self) -> list[tuple[Release, MoveName]]:
        """Their old names may have lingered in the source's release."""
        return [each for each in self.rules(MoveName, True) if each not in self.rules(MoveName)]

    @cached_property
    def _moves(self) -> dict[str, list[MoveClass | MoveName]]:
        return {
            release.minor: [r for r in rules_of(release) if isinstance(r, MoveName | MoveClass)]
            for _, release in self.hops
        }

    def result(self, path: Path, stack: str) -> Moved:
        return followed(path, self.source, self.target, stack)

    def target_path(self, path: str) -> str:
        move = self.moved(path)
        return move.to if move and move.to else path

    def _class_at(self, path: str) -> RayClass | None:
        lineages = (
            self.before.lineage(self._source_home(path) or path),
            self.after.lineage(self.target_path(path)),
        )
        names = frozenset(latest_name(_bare(each)) for lineage in lineages for each in lineage)
        before, after = (next(iter(lineage), None) for lineage in lineages)
        if after and not before:
            before = _home_of(self.before, latest_name(_bare(after)))
        return RayClass(before, after, names) if names else None

    def _class_named(self, name: str) -> RayClass:
        path = _home_of(self.before, name) or _home_of(self.after, name)
        return (path and self.class_at(path)) or RayClass(None, None, frozenset([name]))

    def last_change(
        self, paths: Sequence[str | None], holds: Callable[[Interface, str], object]
    ) -> Release:
        """The release from which on something no longer holds of a class or function.

        `paths` are those that it is known by.
        """
        since = self.target
        for _, release in reversed(self.hops):
            interface = interface_of(release.version)
            known = [*filter(None, paths)]
            homes = (*map(interface.home, known), _home_of(interface, latest_name(_bare(known[0]))))
            if (home := next(filter(None, homes), None)) and holds(interface, home):
                break
            since = release
        return since

    def removal_hint(self, names: Iterable[str], member: str = "") -> str | None:
        subjects = [f"{name}.{member}".rstrip(".") for name in names]
        for _, rule in self.rules(Removed, earlier_too=True):
            if any(fnmatchcase(each, pattern) for each in subjects for pattern in rule.patterns):
                return rule.hint
        return None


def way_without(algorithm: str) -> str:
    """A hint for code that uses one which Ray has removed."""
    last = max(each for each in known() if algorithm in each.algorithms)
    if algorithm in PREDECESSORS:
        way = "write PPO in its place, port again, and migrate with --algorithm PPO"
        return f"{way}; or stay on Ray {last}"
    return f"use another algorithm, or stay on Ray {last}"


def rules_of(release: Release) -> list[Any]:
    return [*source_rules(release), *migration_to(release)]


@cache
def latest_name(name: str) -> str:
    for old, new in _renamed_classes():
        name = new if name == old else name
    return name


@cache
def _renamed_classes() -> list[tuple[str, str]]:
    rules = (rule for release in minors()[1:] for rule in rules_of(release))
    moves = [rule for rule in rules if isinstance(rule, MoveName | MoveClass)]
    return [(_bare(rule.path), _bare(rule.to)) for rule in moves]


def _home_of(interface: Interface, name: str) -> str | None:
    """Where a release defines the class that the latest one calls `name`."""
    former = (old for old, _ in _renamed_classes() if latest_name(old) == name)
    homes = (home for each in (name, *former) for home in interface.homes(each))
    return next(
        (home for home in homes if _EXAMPLES not in home and interface.is_class(home)), None
    )


def _namesake(interface: Interface, home: str) -> str | None:
    """A name that vanishes has moved, if there is just one other of that name."""
    found = interface.homes(_bare(home))
    akin = [each for each in found if _EXAMPLES in home or _EXAMPLES not in each]
    akin = [each for each in akin if (".rllib." in each) == (".rllib." in home)]
    return akin[0] if len(akin) == 1 else None


def _followed(rule: MoveClass | MoveName, path: str) -> str:
    old = rule.path
    if "." not in old:
        return f"{_parent(path)}.{rule.to}" if _bare(path) == old else path
    is_inside = f"{path}.".startswith(f"{old}.")
    return rule.to.replace(":", ".") + path.removeprefix(old) if is_inside else path


def _bare(path: str) -> str:
    return path.rpartition(".")[2]


def _parent(path: str) -> str:
    return path.rpartition(".")[0]
