"""A per-user cache of virtual environments, each with one Ray release or with onnxruntime."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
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
_NAME = re.compile(
    r"(ray(?P<ray>\d+\.\d+\.\d+)|onnxruntime)-py(?P<python>3\.\d+)(-(?P<framework>torch|tf)(-.+)?)?"
)
_ONNXRUNTIME = "onnxruntime"
_OFFLINE = re.compile(r"Failed to (fetch|download)|error sending request")


@dataclass(frozen=True)
class Environment:
    name: str
    ray: str
    """Empty for the one that runs ONNX files."""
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
    try:
        return _built_once(needs.name, partial(_install, needs, progress), progress)
    except UvError as error:
        wanted = f"Ray {release} on Python {dotted(needs.python)}"
        raise _explained(error, wanted, f"Ray {release}") from error


def ensure_onnxruntime(progress: Progress = lambda message: None) -> Path:
    """The interpreter of an environment that runs ONNX files, built on first use."""

    def install(uv: Uv) -> None:
        progress("Installing onnxruntime")
        uv.create(sys.executable)
        uv.install(["onnxruntime>=1.16"])

    try:
        return _built_once(f"{_ONNXRUNTIME}-py{dotted(sys.version_info[:2])}", install, progress)
    except UvError as error:
        raise _explained(error, _ONNXRUNTIME, _ONNXRUNTIME) from error


def _built_once(name: str, install: Callable[[Uv], None], progress: Progress) -> Path:
    folder = cache_folder() / name
    if not _is_ready(folder):
        with _locked(folder, progress):
            if not _is_ready(folder):
                _build(folder, install)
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
            match["ray"] or "",
            match["python"],
            match["framework"] or _ONNXRUNTIME,
            folder,
            _is_ready(folder),
        )
        for folder in cache_folder().glob("*")
        if folder.is_dir() and (match := _NAME.fullmatch(folder.name))
    ]
    return sorted(found, key=lambda each: (Version(each.ray or "0"), each.name))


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


def _build(folder: Path, install: Callable[[Uv], None]) -> None:
    _delete(folder)
    try:
        install(Uv(folder))
    except UvError:
        _delete(folder)
        raise
    (folder / _DONE).write_text("{}")


def _install(needs: Requirements, progress: Progress, uv: Uv) -> None:
    progress(f"Creating a Python {dotted(needs.python)} environment for Ray {needs.release}")
    uv.create(str(find_interpreter(needs.python) or dotted(needs.python)))
    progress(f"Installing Ray {needs.release}")
    _install_ray(uv, needs)
    progress(f"Installing {needs.framework}, a large download the first time")
    with suppress(UvError):  # A build in find-links beats a download: it is often CPU-only.
        uv.install(needs.frameworks, "--no-index", "--no-deps")
    uv.install([*needs.ray, *needs.frameworks], overrides=needs.overrides)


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


def _explained(error: UvError, wanted: str, package: str) -> RlckptError:
    if _OFFLINE.search(str(error)):
        cause = "none is cached, and the packages cannot be downloaded"
    else:
        cause = "uv could not build one"
    return RlckptError(
        f"no environment with {wanted}: {cause} ({error.summary})",
        hint=f"pass --python with the path of an interpreter that has {package}",
    )
