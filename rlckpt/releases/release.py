"""The Ray releases that rlckpt knows."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from packaging.version import InvalidVersion, Version

from rlckpt.errors import RlckptError
from rlckpt.releases import store
from rlckpt.releases.algorithm import Algorithm, Algorithms

_NOT_EXAMINED = ("ray.data.", "ray.serve.")
"""Ray's other libraries, of which there are no facts."""


@dataclass(frozen=True, order=True)
class Release:
    """One Ray release. Releases compare by version."""

    version: Version
    date: datetime.date = field(compare=False, repr=False)
    commit: str = field(compare=False, repr=False)
    pythons: list[tuple[int, int]] = field(compare=False, repr=False)
    libraries: Mapping[str, str] = field(compare=False, repr=False)
    """The numpy, and the gym or gymnasium, of its day."""
    numpy_majors: list[int] = field(compare=False, repr=False)
    algorithms: Mapping[str, Algorithm] = field(compare=False, repr=False)
    """Only those that build."""

    def __str__(self) -> str:
        return str(self.version)

    @cached_property
    def minor(self) -> str:
        return f"{self.version.major}.{self.version.minor}"

    @cached_property
    def base(self) -> Algorithm:
        """The plain AlgorithmConfig."""
        return Algorithm("Algorithm", store.config(store.BASE, str(self)))

    def has(self, module: str, name: str) -> bool:
        """Whether a pickle can name this part of Ray. `name` may be dotted, as `Class.method`."""
        return name in store.names("members" if "." in name else "names", module, self.version)

    def lacks(self, module: str, name: str) -> bool:
        """Whether it is a name of Ray's that is known to be missing."""
        is_covered = module.startswith("ray.") and not f"{module}.".startswith(_NOT_EXAMINED)
        return is_covered and not self.has(module, name)

    def modules_with(self, name: str) -> list[str]:
        return [module for module in store.read("names") if self.has(module, name)]

    @cached_property
    def classes(self) -> frozenset[tuple[str, str]]:
        """The module and name of each class, where it is defined."""
        return frozenset(
            (module, name)
            for module in store.read("classes")
            for name in store.names("classes", module, self.version)
        )

    @property
    def importable_classes(self) -> set[tuple[str, str]]:
        """Its classes, and the former homes that still offer a class or an alias of it."""
        return {
            (module, name)
            for module, listed in store.read("classes").items()
            for name in store.names("names", module, self.version)
            & {*" ".join(listed.values()).split()}
        }


@cache
def known() -> list[Release]:
    """Every release, patches included, oldest first."""
    return [
        Release(
            Version(version),
            datetime.date.fromisoformat(entry["date"]),
            entry.get("commit", ""),
            [(3, int(python.removeprefix("3."))) for python in entry["pythons"]],
            entry["libraries"],
            entry["numpy_majors"],
            Algorithms(version, entry.get("algorithms", [])),
        )
        for version, entry in store.read("releases").items()
    ]


def minors() -> list[Release]:
    """The first patch of each minor release, oldest first."""
    return [release for release in known() if release.version.micro == 0]


def resolve(text: str) -> Release:
    """The release that `2.9` (its first patch), `2.9.3` or `latest` names."""
    oldest, newest = known()[0], known()[-1]
    if text == "latest":
        return newest
    try:
        version = Version(text)
    except InvalidVersion:
        raise RlckptError(
            f"{text!r} is not a Ray version", hint="name a release like 2.9, 2.9.3 or latest"
        ) from None
    for release in known():
        if release.version == version:
            return release
    if version > newest.version:
        raise RlckptError(
            f"Ray {version} is newer than {newest}, the latest that this rlckpt knows",
            hint=f"upgrade rlckpt, or use {newest}",
        )
    if version < oldest.version:
        raise RlckptError(
            f"Ray {version} is older than {oldest}, the earliest that rlckpt knows",
            hint=f"use a release from {oldest} to {newest}",
        )
    before = max(release for release in known() if release.version < version)
    after = min(release for release in known() if release.version > version)
    raise RlckptError(
        f"rlckpt knows no Ray {version}", hint=f"the nearest releases are {before} and {after}"
    )
