"""The Ray releases that rlckpt knows."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from packaging.version import InvalidVersion, Version

from rlckpt.errors import RlckptError


@dataclass(frozen=True, order=True)
class Release:
    """One Ray release. Releases compare by version."""

    version: Version
    date: datetime.date = field(compare=False, repr=False)
    pythons: list[tuple[int, int]] = field(compare=False, repr=False)
    libraries: Mapping[str, str] = field(compare=False, repr=False)
    numpy_majors: list[int] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return str(self.version)

    @property
    def minor(self) -> str:
        return f"{self.version.major}.{self.version.minor}"


@cache
def known() -> list[Release]:
    """Every release, patches included, oldest first."""
    return [
        Release(
            Version(version),
            datetime.date.fromisoformat(entry["date"]),
            [(3, int(python[2:])) for python in entry["pythons"]],
            entry["libraries"],
            entry["numpy_majors"],
        )
        for version, entry in json.loads(
            (Path(__file__).parent / "data/releases.json").read_bytes()
        ).items()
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
