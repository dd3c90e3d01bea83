"""A per-user cache of virtual environments, each with one Ray release."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from packaging.version import Version
from platformdirs import user_cache_path

from rlckpt.errors import RlckptError
from rlckpt.formats.bytecode.compiler import find_interpreter
from rlckpt.releases import Release
from rlckpt.verify.requirements import Requirements, dotted
from rlckpt.verify.uv import Uv, UvError

Progress = Callable[[str], object]

_DONE = "rlckpt-environment.json"  # Written last: a folder without it is a build that was cut off.
_NAME = re.compile(r"ray(?P<ray>\d+\.\d+\.\d+)-py(?P<python>3\.\d+)-(?P<framework>torch|tf)(-.+)?")
_OFFLINE = re.compile(r"Failed to (fetch|download)|error sending request")


@dataclass(frozen=True)
class Environment:
    name: str
    ray: str
    python: str
    framework: str
    folder: Path
    ready: bool


def cache_folder() -> Path:
    root = Path(os.environ.get("RLCKPT_CACHE") or user_cache_path("rlckpt", appauthor=False))
    return root.expanduser().absolute() / "environments"


def ensure(
    release: Release,
    python: tuple[int, int] | None = None,
    framework: str = "torch",
    libraries: Mapping[str, str] | None = None,
    progress: Progress = lambda message: None,
) -> Path:
    """The interpreter of an environment with `release`, built on first use."""
    needs = Requirements.choose(
        release, python or usual_python(release), framework, libraries or {}
    )
    folder = cache_folder() / needs.name
    if not _is_ready(folder):
        with _locked(folder, progress):
            if not _is_ready(folder):
                _build(folder, needs, progress)
    return _interpreter(folder)


def usual_python(release: Release) -> tuple[int, int]:
    """The Python to use when nothing asks for another."""
    preferred = [python for python in ((3, 11), (3, 8)) if python in release.pythons]
    return (preferred or release.pythons)[0]


def installed() -> list[Environment]:
    """Every environment in the cache, unfinished ones included, oldest Ray first."""
    found = [
        Environment(
            folder.name,
            match["ray"],
            match["python"],
            match["framework"],
            folder,
            _is_ready(folder),
        )
        for folder in cache_folder().glob("ray*")
        if folder.is_dir() and (match := _NAME.fullmatch(folder.name))
    ]
    return sorted(found, key=lambda environment: (Version(environment.ray), environment.name))


def remove(environment: Environment, progress: Progress = lambda message: None) -> None:
    with _locked(environment.folder, progress):
        _delete(environment.folder)


def _interpreter(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _is_ready(folder: Path) -> bool:
    # The interpreter is a link, which breaks when the Python behind it is uninstalled.
    return (folder / _DONE).exists() and _interpreter(folder).exists()


def _delete(folder: Path) -> None:
    with suppress(FileNotFoundError):
        (folder / _DONE).unlink(missing_ok=True)
        shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, progress: Progress) -> Iterator[None]:
    lock = FileLock(f"{folder}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress(f"Waiting for another rlckpt that is building {folder.name}")
            lock.acquire()
        yield
    except OSError as error:
        raise RlckptError(
            f"{folder}: cannot write to the cache: {error.strerror}",
            hint="set RLCKPT_CACHE to a folder that you can write to",
        ) from error
    finally:
        lock.release()


def _build(folder: Path, needs: Requirements, progress: Progress) -> None:
    _delete(folder)
    uv = Uv(folder)
    try:
        progress(f"Creating a Python {dotted(needs.python)} environment for Ray {needs.release}")
        uv.create(str(find_interpreter(needs.python) or dotted(needs.python)))
        progress(f"Installing Ray {needs.release}")
        _install_ray(uv, needs)
        progress(f"Installing {needs.framework}, a large download the first time")
        with suppress(UvError):  # A build in find-links beats a download: it is often CPU-only.
            uv.install(needs.frameworks, "--no-index", "--no-deps")
        uv.install([*needs.ray, *needs.frameworks], overrides=needs.overrides)
    except UvError as error:
        _delete(folder)
        raise _explained(error, needs) from error
    (folder / _DONE).write_text(json.dumps({"requirements": needs.ray + needs.frameworks}))


def _install_ray(uv: Uv, needs: Requirements) -> None:
    # A library that was asked for may be younger than Ray.
    undated = [f"--exclude-newer-package={name}=2999-01-01" for name in needs.libraries]
    try:
        uv.install(
            needs.ray, f"--exclude-newer={needs.cutoff}", *undated, overrides=needs.overrides
        )
    except UvError as error:
        if not error.is_unsolvable:
            raise
        # Some mirrors give no upload dates, and uv then counts every file as too new.
        uv.install(needs.ray, overrides=needs.overrides)


def _explained(error: UvError, needs: Requirements) -> RlckptError:
    if _OFFLINE.search(str(error)):
        cause = "none is cached, and the packages cannot be downloaded"
    else:
        cause = "uv could not build one"
    return RlckptError(
        f"no environment with Ray {needs.release} on Python {dotted(needs.python)}: "
        f"{cause} ({error.summary})",
        hint=f"pass --python with the path of an interpreter that has Ray {needs.release}",
    )
