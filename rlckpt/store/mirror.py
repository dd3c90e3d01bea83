"""A second tree with the layout of a store: what goes into it besides the checkpoints."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from rlckpt.errors import RlckptError
from rlckpt.store import staging
from rlckpt.store.links import Move, is_cached, real
from rlckpt.store.names import is_unfinished
from rlckpt.store.publish import entries, writing_to
from rlckpt.store.storage import Location, Remote, lies_in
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
        if folder.name + name != MARKER and not is_unfinished(name)
    ]


def claim(out: Location, root: Location, dry_run: bool) -> None:
    """Mark `out` as the mirror of `root`, unless it holds something else."""
    if lies_in(out, root):
        raise RlckptError(f"the output {out} would lie within {root}", hint="choose one beside it")
    marker, identity = out / MARKER, json.dumps({"mirror_of": str(root)}).encode()
    held = entries(out)
    marked = marker.read_bytes() if MARKER in held else b""
    with suppress(ValueError, RecursionError):
        if json.loads(marked) == json.loads(identity):
            return
    if set(held) - {MARKER} or not identity.startswith(marked):  # the start of it may be there
        raise RlckptError(
            f"{out} already holds something other than a mirror of {root}",
            hint="choose another folder with -o, or remove that one",
        )
    if dry_run:
        return
    if isinstance(marker, Remote):
        marker.write_bytes(identity)
        return
    with writing_to(out):
        marker.parent.mkdir(0o700, parents=True, exist_ok=True)  # until `finish`
        staging.write_whole(marker, identity)


def finish(out: Location, folders: Sequence[Directory]) -> None:
    """Make each folder as private as its original. If nothing was written, leave nothing."""
    if isinstance(out, Remote):
        return
    for folder in reversed(folders):
        with suppress(OSError):  # it may not be there, or be a mount point of another's
            staging.discard(twin := out / folder.name, os.listdir(twin))
            if isinstance(folder.path, Path):
                twin.chmod(folder.path.stat().st_mode & 0o777 | 0o700)
    if entries(out) == [MARKER]:
        with suppress(OSError):
            (out / MARKER).unlink()
            out.rmdir()


def copy(move: Move, name: str, replace: bool = False) -> bool:
    """Copy a file whole, unless one is there: training may have gone on in the mirror."""
    source, destination = move.source / name, move.destination / name
    if {"", ".."} & set(name.split("/")):
        raise RlckptError(f"{source} has a name that would lead out of the output")
    if isinstance(source, Path) and source.is_symlink():
        if not (is_cached(real(source)) and source.is_file()):
            return isinstance(destination, Path) and _link(source, destination, move)
    elif isinstance(source, Path) and not source.is_file():
        return False  # a socket or a pipe
    if destination.is_symlink() or (destination.is_file() and not replace):
        return False
    try:
        with writing_to(destination):
            _transfer(source, destination)
    except RlckptError:
        if replace or not destination.is_file():  # another run may have finished first
            raise
    return True


def _transfer(source: Location, destination: Location) -> None:
    with ExitStack() as stack:
        if isinstance(destination, Path):
            file = stack.enter_context(staging.staging(destination)) / "file"
        else:
            file = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rlckpt-")), "file")
        if isinstance(source, Remote):
            source.download(file)
        else:
            shutil.copy2(source, file)
        if isinstance(destination, Remote):
            destination.upload(file)
        else:
            file.replace(destination)


def _link(source: Path, destination: Path, move: Move) -> bool:
    target = move.retarget(source)
    if destination.is_symlink() and os.readlink(destination) == os.readlink(source) != target:
        destination.unlink()  # it leads back into the store
    destination.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        destination.symlink_to(target)
        return True
    return False


def _prefixes(name: str) -> set[str]:
    return {"", *(name[: at + 1] for at, char in enumerate(name) if char == "/")}
