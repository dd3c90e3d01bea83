"""A second tree with the layout of a store: what goes into it besides the checkpoints."""

from __future__ import annotations

import os
import shutil
import tempfile
from bisect import bisect_right
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from rlckpt.checkpoint.layout import UNFINISHED
from rlckpt.checkpoint.locate import Folder
from rlckpt.checkpoint.storage import Location, Remote
from rlckpt.errors import RlckptError

MARKER = "rlckpt_mirror.json"


@dataclass(frozen=True)
class Nested:
    folder: Folder
    depth: int
    """How many other checkpoints it lies in."""
    inner: tuple[str, ...]
    """The checkpoints that lie in it."""


def nesting(checkpoints: list[Folder]) -> list[Nested]:
    """The outermost first."""
    names = sorted(folder.name for folder in checkpoints)
    known = set(names)

    def nested(folder: Folder) -> Nested:
        later = map(names.__getitem__, range(bisect_right(names, folder.name), len(names)))
        inner = takewhile(lambda name: name.startswith(folder.name), later)
        depth = len(known & _prefixes(folder.name)) - 1
        return Nested(folder, depth, tuple(name.removeprefix(folder.name) for name in inner))

    return sorted(map(nested, checkpoints), key=lambda each: each.depth)


def loose_files(folders: list[Folder]) -> list[str]:
    """Those that lie in no checkpoint."""
    checkpoints = {folder.name for folder in folders if folder.is_checkpoint}
    return [
        folder.name + name
        for folder in folders
        if checkpoints.isdisjoint(_prefixes(folder.name))
        for name in folder.files
        if folder.name + name != MARKER
    ]


def claim(out: Location, root: Location, identity: bytes, dry_run: bool) -> None:
    """Mark `out` as the mirror of `root`, unless it holds something else."""
    if Path(str(out)).is_relative_to(str(root)):
        raise RlckptError(f"the output {out} would lie within {root}", hint="choose one beside it")
    marker = out / MARKER
    if marker.is_file():
        return
    if out.files() if isinstance(out, Remote) else out.exists() and os.listdir(out):
        raise RlckptError(
            f"{out} already holds something other than a migrated store",
            hint="choose another folder with -o, or remove that one",
        )
    if not dry_run:
        if isinstance(out, Path):
            out.mkdir(parents=True, exist_ok=True)
        marker.write_bytes(identity)


def copy(source: Location, destination: Location) -> None:
    """Copy a file whole, unless one is there: training may have gone on in the mirror."""
    if {"", ".."} & set(str(source).partition("://")[2].split("/")) and isinstance(source, Remote):
        raise RlckptError(f"{source} has a name that would lead out of the output")
    if destination.is_file() or destination.is_symlink():
        return
    if isinstance(destination, Remote) and isinstance(source, Path):
        if source.is_file() and not source.is_symlink():
            destination.upload(source)
        return
    if isinstance(destination, Path):
        destination.parent.mkdir(parents=True, exist_ok=True)
    beside = destination.parent if isinstance(destination, Path) else None
    with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=beside) as scratch:
        file = Path(scratch, "file")
        if isinstance(source, Remote):
            source.download(file)
        elif source.is_file() or source.is_symlink():
            shutil.copy2(source, file, follow_symlinks=False)
        else:
            return  # a socket or a pipe
        if isinstance(destination, Remote):
            destination.upload(file)
        else:
            file.rename(destination)


def _prefixes(name: str) -> set[str]:
    return {"", *(name[: at + 1] for at, char in enumerate(name) if char == "/")}
