"""A second tree with the layout of a store: what goes into it besides the checkpoints."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from rlckpt.errors import RlckptError
from rlckpt.store.names import UNFINISHED
from rlckpt.store.storage import Location, Remote
from rlckpt.store.walk import Directory

MARKER = "rlckpt_mirror.json"


@dataclass(frozen=True)
class Nested:
    folder: Directory
    depth: int
    """How many other checkpoints it lies in."""
    inner: tuple[str, ...]
    """The checkpoints that lie in it."""


def nesting(checkpoints: Sequence[Directory]) -> list[Nested]:
    """The outermost first."""
    names = sorted(folder.name for folder in checkpoints)
    known = set(names)

    def nested(folder: Directory) -> Nested:
        later = map(names.__getitem__, range(bisect_right(names, folder.name), len(names)))
        inner = takewhile(lambda name: name.startswith(folder.name), later)
        depth = len(known & _prefixes(folder.name)) - 1
        return Nested(folder, depth, tuple(name.removeprefix(folder.name) for name in inner))

    return sorted(map(nested, checkpoints), key=lambda each: each.depth)


def loose_files(folders: Sequence[Directory], checkpoints: Sequence[Directory]) -> list[str]:
    """Those that lie in no checkpoint."""
    taken = {folder.name for folder in checkpoints}
    return [
        folder.name + name
        for folder in folders
        if taken.isdisjoint(_prefixes(folder.name))
        for name in (*folder.files, *folder.links)
        if folder.name + name != MARKER
    ]


def claim(out: Location, root: Location, dry_run: bool) -> None:
    """Mark `out` as the mirror of `root`, unless it holds something else."""
    if Path(str(out)).is_relative_to(str(root)):
        raise RlckptError(f"the output {out} would lie within {root}", hint="choose one beside it")
    marker, identity = out / MARKER, json.dumps({"mirror_of": str(root)}).encode()
    if marker.is_file() and marker.read_bytes() == identity:
        return
    if out.files() if isinstance(out, Remote) else out.exists() and os.listdir(out):
        raise RlckptError(
            f"{out} already holds something other than a mirror of {root}",
            hint="choose another folder with -o, or remove that one",
        )
    if not dry_run:
        if isinstance(out, Path):
            out.mkdir(0o700, parents=True, exist_ok=True)  # until `finish`
        marker.write_bytes(identity)


def finish(out: Location, folders: Sequence[Directory]) -> None:
    """Make each folder as private as its original. If nothing was written, leave nothing."""
    if isinstance(out, Remote):
        return
    if os.listdir(out) == [MARKER]:
        (out / MARKER).unlink()
        out.rmdir()
        return
    for folder in reversed(folders):
        if isinstance(folder.path, Path) and (twin := out / folder.name).is_dir():
            twin.chmod(folder.path.stat().st_mode & 0o777 | 0o700)


def copy(source: Location, destination: Location) -> bool:
    """Copy a file whole, unless one is there: training may have gone on in the mirror."""
    if isinstance(source, Remote) and {"", ".."} & set(source.url.partition("://")[2].split("/")):
        raise RlckptError(f"{source} has a name that would lead out of the output")
    # A link stays a link where it can. Sockets and pipes are left behind.
    is_link = source.is_symlink() and isinstance(destination, Path)
    is_plain = isinstance(source, Remote) or (source.is_file() and not source.is_symlink())
    if not (is_link or is_plain) or destination.is_file() or destination.is_symlink():
        return False
    beside = destination.parent if isinstance(destination, Path) else None
    if beside:
        beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=beside) as scratch:
        file = Path(scratch, "file")
        if isinstance(source, Remote):
            source.download(file)
        else:
            shutil.copy2(source, file, follow_symlinks=False)
        if isinstance(destination, Remote):
            destination.upload(file)
        else:
            file.rename(destination)
    return True


def _prefixes(name: str) -> set[str]:
    return {"", *(name[: at + 1] for at, char in enumerate(name) if char == "/")}
