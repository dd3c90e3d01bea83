"""What a rule knows about the migration that it is part of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rlckpt.releases import Algorithm, Release


@dataclass(frozen=True)
class Platform:
    """Where a checkpoint was saved, or is to be loaded."""

    release: Release
    python: tuple[int, int] | None
    """None for a source that holds no sign of it. A target always has one."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """Versions of numpy, gymnasium or gym, and torch, as far as known: `{"numpy": "1"}`."""
    interpreter: Path | None = None
    """The user's own, where it has this Ray."""

    @property
    def python_name(self) -> str | None:
        return self.python and "{}.{}".format(*self.python)

    @property
    def numpy_major(self) -> int:
        return int(self.libraries.get("numpy", "1").partition(".")[0])

    @property
    def versions(self) -> dict[str, str | None]:
        return {"ray": str(self.release.version), "python": self.python_name, **self.libraries}

    def __str__(self) -> str:
        titles = {"ray": "Ray", "python": "Python"}
        known = (each for each in self.versions.items() if each[1])
        return ", ".join(
            f"{titles.get(name, name)} {version}{'.x' * ('.' not in str(version))}"
            for name, version in known
        )


@dataclass(frozen=True)
class Step:
    """One hop, from the minor release `before` to `after`.

    The Python and library steps come last, and go from the source's release to the target's.
    """

    before: Release
    after: Release
    source: Platform
    target: Platform
    algorithm: str | None
    """Ray's own algorithm that the agent is, or derives from: `PPO`."""

    @property
    def final(self) -> bool:
        return self.after.minor == self.target.release.minor

    @property
    def changes_ray(self) -> bool:
        return self.source.release.minor != self.target.release.minor

    @property
    def changes_python(self) -> bool:
        return self.source.python not in (None, self.target.python)

    @property
    def moves(self) -> bool:
        """Whether the target is another installation, whose other libraries may be any version."""
        return self.changes_ray or self.changes_python

    @cached_property
    def old(self) -> Algorithm:
        """The facts of this algorithm before the hop."""
        return facts_of(self.before, self.algorithm)

    @cached_property
    def new(self) -> Algorithm:
        return facts_of(self.after, self.algorithm)


def facts_of(release: Release, algorithm: str | None) -> Algorithm:
    return release.algorithms.get(algorithm or "", release.base)
