"""Write a checkpoint so that it appears whole or not at all."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from rlckpt.errors import RlckptError
from rlckpt.formats.blob import Blob, FormatError
from rlckpt.formats.documents import Document
from rlckpt.store.contents import Contents
from rlckpt.store.names import BACKUP, UNFINISHED
from rlckpt.store.record import RECORD
from rlckpt.store.storage import Location


def digest(checkpoint: Contents) -> str:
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
    folder = _hidden(destination, os.urandom(6).hex())
    try:
        folder.mkdir()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_files(checkpoint: Contents, folder: Path) -> dict[str, int]:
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
        (folder / parent).mkdir()
    sizes = {}
    # Ray knows a checkpoint by the files at its top, so those come last.
    for name in sorted(names, key=lambda name: "/" not in name):
        held = checkpoint.files[name]
        with _durable(folder / name, like=checkpoint.sources.get(name)) as file:
            if isinstance(held, Blob):
                file.writelines(held.pieces())
            else:
                _write_document(held, file, f"{name} of {checkpoint.root}")
            sizes[name] = file.tell()
    for name, target in checkpoint.links.items():
        if name != RECORD:
            (folder / name).symlink_to(target)
    _sync(folder / parent for parent in parents)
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
    with _durable(folder / RECORD) as file:
        file.write(content)
    _sync([folder])


def publish(folder: Path, destination: Path) -> None:
    """Move a finished folder into place. It fails if anything is there already."""
    with suppress(FileNotFoundError):
        destination.rmdir()
    folder.rename(destination)
    _finish(destination)


@contextmanager
def taking_turns(original: Location) -> Iterator[None]:
    """Keep out of another run's swap of `original`, where the file system has locks."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            if isinstance(original, Path):
                stack.callback(os.close, parent := os.open(original.parent, os.O_RDONLY))
                # A swap takes a moment. A longer lock is the user's own, as by `flock DIR rlckpt`.
                for _ in range(300):
                    with suppress(BlockingIOError):
                        fcntl.flock(parent, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.01)
        yield


def swap(folder: Path, original: Path, backup: Path) -> None:
    """Put a finished folder in the place of the original, which becomes the backup."""
    ready = _hidden(original, "ready")
    folder.rename(ready)
    try:
        original.rename(backup)
    except OSError:
        shutil.rmtree(ready, ignore_errors=True)
        raise
    finally:
        resume_swap(original)
    # A repository whose root is the checkpoint stays where it was.
    with suppress(FileNotFoundError):
        (backup / ".git").rename(original / ".git")


def resume_swap(original: Path) -> None:
    """Finish a swap that was cut between its renames, or forget one that had not begun."""
    ready = _hidden(original, "ready")
    if ready.is_dir() and not ready.is_symlink():
        if not original.exists():
            ready.rename(original)
        _finish(original)


def resume_swaps(top: Path) -> None:
    """The same at and below `top`, where the backup beside it tells what a swap was for."""
    with taking_turns(top):
        resume_swap(top)
    for parent, folders, _ in os.walk(top):
        if any(name.startswith(UNFINISHED) for name in folders):
            for original in {Path(parent, BACKUP.sub("", name)) for name in folders}:
                with taking_turns(original):
                    resume_swap(original)


def _finish(destination: Path) -> None:
    """Remove what killed runs left. One that is still running has lost the race anyway."""
    _sync([destination.parent])
    prefix = _hidden(destination, "").name
    for entry in os.scandir(destination.parent):
        if entry.name.startswith(prefix):
            shutil.rmtree(entry, ignore_errors=True)


def _hidden(destination: Path, suffix: str) -> Path:
    # File names are limited in length, and Tune's are long already.
    tag = hashlib.sha256(os.fsencode(destination.name)).hexdigest()[:12]
    return destination.with_name(f"{UNFINISHED}{tag}-{suffix}")


@contextmanager
def _durable(path: Path, like: Blob | None = None) -> Iterator[IO[bytes]]:
    """A new file that is on disk when it closes, and no more widely readable than its source."""
    mode = like.origin.stat().st_mode if like and isinstance(like.origin, Path) else 0o666
    with open(path, "xb", opener=partial(os.open, mode=mode & 0o777 | 0o600)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _sync(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):  # Windows and some network file systems cannot
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
