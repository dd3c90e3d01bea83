"""Where a checkpoint is to be loaded. Every command resolves it here."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from rlckpt.errors import RlckptError
from rlckpt.releases import Release, resolve
from rlckpt.rules import Platform

_VERSION = re.compile(r"3\.(\d+)(\.\d+)?")
_DESCRIBE = """
import importlib.metadata as m, json, sys
names = ("ray", "numpy", "gymnasium", "torch")
found = {name: each.version for name in names for each in list(m.distributions(name=name))[:1]}
print(json.dumps([sys.version_info[:2], found]))
"""


@dataclass(frozen=True)
class _Interpreter:
    path: Path
    python: tuple[int, int]
    packages: dict[str, str]

    def has(self, wanted: str | None) -> bool:
        """Whether its Ray is the one asked for: any patch of `2.9`, but only that of `2.9.3`."""
        ray = self.packages.get("ray")
        if ray is None or wanted is None:
            return ray is not None
        release = resolve(wanted)
        return f"{ray}.".startswith(f"{wanted if wanted.count('.') == 2 else release.minor}.")


def wanted_release(to: str | None = None, python: str | None = None) -> Release:
    """The target's Ray, which is the same for every checkpoint."""
    if own := _users_own(to, python):
        return resolve(own.packages["ray"])
    if to is None:
        raise RlckptError(
            "no target was given, and there is no Ray here to take it from",
            hint="add --to latest, or a release such as --to 2.9",
        )
    release = resolve(to)
    if (asked := _asked_python(python)) and asked not in release.pythons:
        supported = ", ".join(f"{major}.{minor}" for major, minor in release.pythons)
        raise RlckptError(
            f"Ray {release} does not run on Python {asked[0]}.{asked[1]}",
            hint=f"give --python one of {supported}",
        )
    return release


def has_ray(python: str | None = None) -> bool:
    """Whether there is an installed Ray to take the target from."""
    return _users_own(None, python) is not None


def resolve_target(source: Platform, to: str | None = None, python: str | None = None) -> Platform:
    """The user's environment if it has that Ray, and else what is nearest to the source."""
    release = wanted_release(to, python)
    if own := _users_own(to, python):
        libraries = {name: each for name, each in own.packages.items() if name != "ray"}
        return Platform(release, own.python, libraries, own.path)
    if (to or "").count(".") < 2 and release.minor == source.release.minor:
        release = source.release
    wanted = _asked_python(python) or source.python or sys.version_info[:2]
    nearest = min(release.pythons, key=lambda each: abs(each[1] - wanted[1]))
    return Platform(release, nearest, _libraries(release, nearest, source))


def _users_own(to: str | None, python: str | None) -> _Interpreter | None:
    interpreter = _describe(python) if python and not _VERSION.fullmatch(python) else _active()
    fits = (
        interpreter and interpreter.has(to) and _asked_python(python) in (None, interpreter.python)
    )
    return interpreter if fits else None


def _asked_python(python: str | None) -> tuple[int, int] | None:
    if python is None:
        return None
    version = _VERSION.fullmatch(python)
    return (3, int(version[1])) if version else _describe(python).python


def _libraries(release: Release, python: tuple[int, int], source: Platform) -> dict[str, str]:
    libraries = dict(release.libraries)
    major = source.numpy_major if python < (3, 13) else 2  # numpy 1 has no wheels from 3.13 on
    if major in release.numpy_majors and not libraries["numpy"].startswith(f"{major}."):
        libraries["numpy"] = str(major)
    return libraries


def _active() -> _Interpreter | None:
    """The activated environment, or else rlckpt's own if Ray is installed beside it."""
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if prefix and Path(prefix) != Path(sys.prefix):
        folders = (os.path.join(prefix, folder) for folder in ("bin", "Scripts", ""))
        found = shutil.which("python", path=os.pathsep.join(folders))
        if found and (interpreter := _describe(found)).has(None):
            return interpreter
    return _describe(sys.executable) if _ray_is_installed() else None


@cache
def _ray_is_installed() -> bool:
    return find_spec("ray") is not None


@cache
def _describe(python: str) -> _Interpreter:
    import subprocess

    # Not resolved: a virtual environment's python is a link to the one that it was made from.
    path = Path(shutil.which(os.path.expanduser(python)) or python).absolute()
    try:
        # With -c, Python imports from the current folder, which may be a stranger's checkpoint.
        answer = subprocess.run(
            [path, "-c", _DESCRIBE], capture_output=True, check=True, timeout=60, cwd=path.parent
        )
        version, packages = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        raise RlckptError(
            f"{python} is not a working Python 3.8 or later",
            hint="give --python a version, such as 3.11, or the path of an interpreter",
        ) from error
    return _Interpreter(path, tuple(version), packages)
