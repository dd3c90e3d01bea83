"""Replace single files, each whole or not at all."""

from __future__ import annotations

import filecmp
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from rlckpt.store import staging
from rlckpt.store.names import UNFINISHED
from rlckpt.store.ownership import copy_permissions
from rlckpt.store.publish import writing_to
from rlckpt.store.storage import Location, Remote
from rlckpt.store.swap import taking_turns

_READY = f"{UNFINISHED}files-ready"
_BACKUP_NAME, _LEAVING = f"{UNFINISHED}backup", f"{UNFINISHED}leaving"


def files_in(folder: Location) -> list[str]:
    """The names at its top. None if it is not there."""
    if isinstance(folder, Remote):
        return [name for name in folder.files() if "/" not in name]
    return os.listdir(folder) if folder.is_dir() else []


def outdated(source: Location, copy: Location) -> set[str]:
    """The files in `copy` whose originals have grown, or been changed since."""
    copies, originals = _stamps(copy), _stamps(source)
    return {
        name
        for name, (size, time) in copies.items()
        if name in originals and (originals[name][0] != size or 0 < time < originals[name][1])
    }


def _stamps(folder: Location) -> dict[str, tuple[int | None, float]]:
    """The size of each file and, if it is local, its time."""
    if isinstance(folder, Remote):
        return {name: (file.size, 0) for name, file in folder.files().items()}
    files = {path.relative_to(folder).as_posix(): path.lstat() for path in folder.rglob("*")}
    return {name: (status.st_size, status.st_mtime) for name, status in files.items()}


def write_if_other(destination: Location, content: bytes | Iterable[bytes], like: Location) -> bool:
    """Unless it holds just that already. It is no more widely readable than `like`."""
    is_local = isinstance(destination, Path)
    scratch = staging.staging(Path(str(destination))) if is_local else tempfile.TemporaryDirectory()
    with writing_to(destination), scratch as folder:
        file = Path(folder, "file")
        mode = like.stat().st_mode & 0o666 if isinstance(like, Path) and like.exists() else 0o666
        with staging.durable(file, mode | 0o600) as opened:
            opened.writelines([content] if isinstance(content, bytes) else content)
        if isinstance(destination, Path):
            if is_other := not (destination.is_file() and filecmp.cmp(file, destination, False)):
                file.replace(destination)
        elif is_other := not (
            destination.is_file() and destination.read_bytes() == file.read_bytes()
        ):
            destination.upload(file)
    return is_other


@contextmanager
def replacing_files(root: Path, old: Collection[str], release: str) -> Iterator[tuple[Path, Path]]:
    """Gives a folder to fill with files for `root`, and the one that the `old` ones will go to."""
    first = f".tune-backup-ray{release}"
    names = (first if number == 1 else f"{first}-{number}" for number in count(1))
    backup = next(root / name for name in names if not os.path.lexists(root / name))
    with writing_to(root), staging.staging(root / _READY) as folder:
        yield folder, backup
        (folder / _BACKUP_NAME).write_text(backup.name)
        (folder / _LEAVING).write_bytes(b"\0".join(map(os.fsencode, old)))
        folder.rename(root / _READY)
    finish_replacing(root)


def is_half_replaced(folders: Collection[str]) -> bool:
    return _READY in folders


def finish_replacing(root: Path) -> None:
    """Each step can be done again, so a run that was cut off is finished by the next."""
    ready = root / _READY
    with taking_turns(ready):
        if (ready / _LEAVING).is_file():
            backup = root / Path((ready / _BACKUP_NAME).read_text()).name
            for name in map(os.fsdecode, (ready / _LEAVING).read_bytes().split(b"\0")):
                if (
                    ".." not in name.split("/")
                    and not name.startswith("/")
                    and (root / name).is_file()
                ):
                    _move_aside(root / name, backup / name, ready / name)
            (ready / _LEAVING).unlink()
        with suppress(FileNotFoundError):
            (ready / _BACKUP_NAME).unlink()
        # Those at the top come last, as they say what the rest is.
        for file in sorted(filter(Path.is_file, ready.rglob("*")), key=lambda f: -len(f.parts)):
            file.replace(root / file.relative_to(ready))
        shutil.rmtree(ready, ignore_errors=True)
        staging.sync([root])


def _move_aside(original: Path, backup: Path, replacement: Path) -> None:
    if replacement.is_file():
        copy_permissions(original, replacement)
    backup.parent.mkdir(0o700, parents=True, exist_ok=True)
    original.rename(backup)
