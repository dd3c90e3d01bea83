"""Write a checkpoint aside, so that it can then appear whole or not at all."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from rlckpt.errors import RlckptError
from rlckpt.formats.blob import Blob, FormatError
from rlckpt.formats.documents import Document
from rlckpt.store.contents import Contents, Stored
from rlckpt.store.links import Move
from rlckpt.store.names import UPLOADING, hidden, is_unfinished
from rlckpt.store.ownership import file_modes, folder_mode
from rlckpt.store.record import RECORD
from rlckpt.store.stopping import raise_if_stopped


def digest(checkpoint: Stored) -> str:
    """SHA-256 of what `sha256sum` prints for the source's files, sorted by name."""
    listing = hashlib.sha256()
    for name, source in sorted(checkpoint.sources.items()):
        content = hashlib.sha256()
        for piece in source.pieces():
            content.update(piece)
        listing.update(os.fsencode(f"{content.hexdigest()}  {name}\n"))
    return f"sha256:{listing.hexdigest()}"


@contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """A hidden folder beside `destination`, removed at the end unless it has been moved."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    folder = destination.with_name(hidden(destination.name, os.urandom(6).hex()))
    try:
        folder.mkdir()
        yield folder
    finally:
        remove(folder)


def write_files(checkpoint: Contents, folder: Path, move: Move | None = None) -> dict[str, int]:
    """Write all but the record into an existing, empty folder. Returns each file's size."""
    names = [name for name in checkpoint.files if name != RECORD]
    for name in names:
        if (
            {"", ".", ".."} & set(name.split("/"))
            or os.sep in name.replace("/", "")
            or "\0" in name
        ):
            raise RlckptError(
                f"{checkpoint.root} would need a file named {name!r}, which is unsafe"
            )
    parents = {parent for name in (*names, *checkpoint.links) for parent in Path(name).parents}
    parents |= {*map(Path, checkpoint.own_folders)}
    for parent in sorted(parents - {Path()}):
        (folder / parent).mkdir(folder_mode(checkpoint, parent))
    sizes, modes = {}, file_modes(checkpoint)
    # Ray knows a checkpoint by the files at its top, so those come last.
    for name in sorted(names, key=lambda name: "/" not in name):
        held = checkpoint.files[name]
        with durable(folder / name, modes[name]) as file:
            if isinstance(held, Blob):
                file.writelines(held.pieces())
            else:
                _write_document(held, file, f"{name} of {checkpoint.root}")
            sizes[name] = file.tell()
    for name, target in checkpoint.links.items():
        if name != RECORD:
            (folder / name).symlink_to(
                move.retarget(Path(str(checkpoint.root), name)) if move else target
            )
    sync(folder / parent for parent in parents)
    return dict(sorted(sizes.items()))


def _write_document(document: Document, file: IO[bytes], what: str) -> None:
    try:
        document.write(file)
    except FormatError as error:  # A replay buffer's later steps are first parsed here.
        raise RlckptError(
            f"cannot write {what}: {error}",
            hint="copy it again, as binary, from where it was saved",
        ) from error


def write_record(folder: Path, content: bytes) -> None:
    with durable(folder / RECORD) as file:
        file.write(content)
    sync([folder])


def write_whole(path: Path, content: bytes) -> None:
    """A small file that is never seen half written."""
    with staging(path) as folder:
        with durable(folder / "file") as file:
            file.write(content)
        (folder / "file").replace(path)


def sweep(destination: Path) -> None:
    """Once it is in place, remove what killed runs left. One still running has lost the race."""
    prefix = hidden(destination.name, "")
    with suppress(OSError):
        names = os.listdir(destination.parent)
        discard(destination.parent, [name for name in names if name.startswith(prefix)])


def discard(parent: Path, names: Iterable[str]) -> None:
    """Of these entries, remove the staging folders. Those that a swap needs are its own affair."""
    for name in names:
        if is_unfinished(name) and name != UPLOADING and not name.endswith(("-ready", "-lock")):
            # Moved first, so that a run which is still filling it cannot publish what remains.
            with suppress(OSError):
                remove((parent / name).rename(parent / f"{name}x"))


def remove(folder: Path) -> None:
    """If it is there, and also if it has taken after a read-only original."""
    if folder.is_dir() and not folder.is_symlink():
        for parent, _, _ in os.walk(folder):
            with suppress(OSError):
                os.chmod(parent, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


def sync(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):  # Windows and some network file systems cannot
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def durable(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A new file that is on disk when it closes."""
    raise_if_stopped()
    with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
