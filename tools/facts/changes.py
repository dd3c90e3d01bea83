"""What changed between two releases."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from rlckpt.releases.algorithm import Algorithm
from rlckpt.releases.patches import Tree, same
from rlckpt.releases.release import Release
from rlckpt.releases.values import decode, is_plain_dict

Kind = Literal[
    "key added",
    "key removed",
    "default changed",
    "class added",
    "class gone",
    "algorithm added",
    "algorithm gone",
    "stack gone",
]

# A change in one of these is told once, as a class that comes or goes.
_IDENTITY = {"algo_class"}


@dataclass(frozen=True)
class Change:
    kind: Kind
    name: str
    """A key (`model.fcnet_hiddens` if nested), a class's dotted path, an algorithm or a stack."""
    algorithms: tuple[str, ...] = ()
    """Those that a key or stack changed in. Empty if it is all of them, or the base config."""
    before: Any = field(default=None, compare=False)
    after: Any = field(default=None, compare=False)
    """With `before`, the key's default. For a class that is gone, where its name is now defined."""

    def __str__(self) -> str:
        values = {
            "key added": f" = {self.after!r}",
            "key removed": f" (was {self.before!r})",
            "default changed": f" {self.before!r} -> {self.after!r}",
            "class gone": f" (compare {self.after})" if self.after else "",
        }.get(self.kind, "")
        scope = f" [{', '.join(self.algorithms)}]" if self.algorithms else ""
        return f"{self.kind}: {self.name}{values}{scope}"


def between(before: Release, after: Release) -> list[Change]:
    """Every key, default, class and algorithm that differs."""
    shared = [name for name in before.algorithms if name in after.algorithms]
    return [
        *(Change("algorithm gone", name) for name in before.algorithms if name not in shared),
        *(Change("algorithm added", name) for name in after.algorithms if name not in shared),
        *(
            Change("stack gone", stack, (name,))
            for name in shared
            for stack in sorted(before.algorithms[name].stacks - after.algorithms[name].stacks)
        ),
        *_config_changes(before, after, shared),
        *_class_changes(before, after),
    ]


_Difference = tuple[Kind, str, Any, Any]


def _differences(before: Tree, after: Tree, prefix: str = "") -> Iterator[_Difference]:
    for key in sorted((before.keys() | after.keys()) - _IDENTITY):
        old, new = before.get(key), after.get(key)
        if key not in before:
            yield "key added", prefix + key, None, new
        elif key not in after:
            yield "key removed", prefix + key, old, None
        elif is_plain_dict(old) and is_plain_dict(new):
            yield from _differences(before[key], after[key], f"{prefix}{key}.")
        elif not same(old, new):
            yield "default changed", prefix + key, old, new


def _config_changes(before: Release, after: Release, shared: list[str]) -> list[Change]:
    def differences(old: Algorithm, new: Algorithm) -> dict[str, _Difference]:
        found = _differences(old.facts["defaults"], new.facts["defaults"])
        return {repr(difference): difference for difference in found}

    found = differences(before.base, after.base)
    owners: dict[str, list[str]] = {label: [] for label in found}
    for name in shared:
        for label, each in differences(before.algorithms[name], after.algorithms[name]).items():
            found[label] = each
            owners.setdefault(label, []).append(name)
    scopes = {label: () if names == shared else tuple(names) for label, names in owners.items()}
    changes = [
        Change(kind, key, scopes[label], decode(old), decode(new))
        for label, (kind, key, old, new) in found.items()
    ]
    return sorted(changes, key=lambda change: (change.kind, change.name))


def _class_changes(before: Release, after: Release) -> Iterator[Change]:
    """A class is gone once its name no longer imports, which may be long after it has moved."""
    homes: dict[str, list[str]] = {}
    for module, name in sorted(after.classes):
        homes.setdefault(name, []).append(module)
    for module, name in sorted(before.importable_classes):
        if not after.has(module, name):
            yield Change("class gone", f"{module}.{name}", after=homes.get(name, []))
    for module, name in sorted(after.classes - before.classes):
        yield Change("class added", f"{module}.{name}")
