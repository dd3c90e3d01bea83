"""Tune keeps the objects of a search space apart from it (tune/impl/placeholder.py).

It stores a placeholder for each, named by a hash of its place, and takes the objects from the
`param_space` that a restore is given. A setting that moves needs another placeholder.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from typing import Any

from rlckpt.agent import search_space
from rlckpt.agent.search_space import REFERENCE, Path, is_placeholder, options, rebuilt
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import ATOMS, Call, Global, dig
from rlckpt.formats.values import same

_TEXT_ENUMS = (".TorchCompileWhatToCompile",)
"""These are strings too, so Tune leaves them where they are."""


def objects_behind(unresolved: Any, config: Any) -> dict[str, Any]:
    """What a trial's config shows its placeholders to stand for, by hash."""
    found = {
        value[1]: search_space.value_at(config, path)
        for path, value in search_space.leaves(unresolved)
        if is_placeholder(value) and value[0] == REFERENCE
    }
    return {name: value for name, value in found.items() if not _is_lost(value)}


def resolved(space: Any, objects: dict[str, Any]) -> Any:
    """The search space with those objects in it. Other placeholders stay."""

    def resolve(path: Path, value: Any) -> Any:
        if (listed := options(value)) is not None:
            return search_space.with_options(value, [rebuilt(each, resolve) for each in listed])
        return objects.get(value[1], value) if is_placeholder(value) else value

    return rebuilt(space, resolve)


def holds_placeholders(space: Any, only_objects: bool = False) -> bool:
    def holds_one(value: Any) -> bool:
        if is_placeholder(value):
            return value[0] == REFERENCE or not only_objects
        return search_space.is_open(value) and holds_placeholders(options(value), only_objects)

    return any(holds_one(value) for _, value in search_space.leaves(space))


def holds_objects(value: Any) -> bool:
    return any(_is_object(leaf) for _, leaf in search_space.leaves(value))


class Placeholders:
    """Those that the target's Tune would make for a search space."""

    def __init__(self, space: dict[Any, Any], algorithm: str) -> None:
        """`algorithm` is the hash's name in hashlib."""
        self._algorithm = algorithm
        self._places: dict[Path, list[tuple[tuple[str, str], Any]]] = defaultdict(list)
        self.space = self._injected(space, (), ())
        self.are_known = not holds_placeholders(space)
        """Whether the experiment has each object, so that a restore needs no `param_space`."""

    def injected(self, config: dict[Any, Any]) -> tuple[dict[Any, Any], bool]:
        """A sample of the space as Tune stores it, and whether `resolvers` gives it back."""
        exact = True
        for path, held in self._places.items():
            value = search_space.value_at(config, path)
            matching = [name for name, each in held if same(each, value)]
            unknown = [name for name, each in held if is_placeholder(each)]
            if matching or _is_object(value) or (unknown and value is not None):
                names = matching or unknown or [held[0][0]]
                config = search_space.with_value(config, path, names[0])
                exact = exact and bool(matching)
        return config, exact

    def resolvers(self) -> Call:
        by_path = {
            path: [
                Call.instance(
                    "ray.tune.impl.placeholder._RefResolver", {"hash": name[1], "_value": value}
                )
                for name, value in held
            ]
            for path, held in self._places.items()
        }
        return Call(
            Global("collections", "defaultdict"), (Global("builtins", "list"),), entries=by_path
        )

    def _injected(self, part: Any, identity: Path, start: Path) -> Any:
        """The options of a choice have one place, and differ in their identity."""

        def inject(below: Path, value: Any) -> Any:
            path, own = (*start, *below), (*identity, *below)
            if (listed := options(value)) is not None:
                listed = [self._injected(each, (*own, n), path) for n, each in enumerate(listed)]
                return search_space.with_options(value, listed)
            if not (is_placeholder(value) or _is_object(value)):
                return value
            digest = hashlib.new(self._algorithm, str(own).encode()).hexdigest()
            name = (value[0] if is_placeholder(value) else REFERENCE, digest[:8])
            self._places[path].append((name, value))
            return name

        return rebuilt(part, inject)


def _is_object(value: Any) -> bool:
    if type(value) is Call and (value.path.endswith(_TEXT_ENUMS) or type(scalar(value)) is float):
        return False
    if type(value) is Call and _is_made_for_ray(value):
        return False
    is_plain = type(value) in (dict, list, tuple) or (
        type(value) in ATOMS and type(value) is not bytes
    )
    return not (is_plain or search_space.is_open(value))


def _is_made_for_ray(value: Call) -> bool:
    """A class that a rule has made is in no script's `param_space`, so it has to stay in place."""
    return str(dig(value.args, 3, "__module__")).startswith("ray.")


def _is_lost(value: Any) -> bool:
    """A reference into the object store ended with its cluster."""
    return is_placeholder(value) or (type(value) is Call and "object_ref" in value.path.lower())
