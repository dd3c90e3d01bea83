"""Replace a folder and keep the original, in a way that a later run can finish."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from rlckpt.store.links import real
from rlckpt.store.names import BACKUP, hidden, is_backup, is_unfinished
from rlckpt.store.staging import remove, staging, sweep, sync


def backup_for(original: Path, release: str) -> Path:
    """Beside it, so that relative paths hold; and hidden, as Tune takes any `checkpoint_*`."""
    first = f".{original.name}-backup-ray{release}"
    names = (first if number == 1 else f"{first}-{number}" for number in count(1))
    return next(path for path in map(original.with_name, names) if not os.path.lexists(path))


@contextmanager
def taking_turns(original: Path) -> Iterator[None]:
    """Keep out of another run's swap of `original`."""
    from filelock import FileLock

    lock = original.with_name(hidden(original.name, "lock"))
    with FileLock(lock):
        try:
            yield
        finally:
            with suppress(OSError):  # filelock starts again if the file that it won is gone
                lock.unlink()


def swap(folder: Path, original: Path, backup: Path) -> None:
    """Put a finished folder in the place of the original. It must be the caller's turn."""
    _settle(original, [])
    folder.rename(_ready(original))
    try:
        original.rename(backup)
    finally:
        _settle(original, [backup])
    sweep(original)


def cut_off(names: Collection[str]) -> list[str]:
    """Given a folder's entries, those that are missing because a swap is half done."""
    if not any(map(is_unfinished, names)):
        return []
    missing = (name for name in _backups(names) if name not in names)
    return [name for name in missing if hidden(name, "ready") in names]


def mend(parent: Path, names: Collection[str], only: str | None = None) -> bool:
    """Finish or wait for the swaps among these entries of `parent`. Says if there were any."""
    backups, left = _backups(names), set(filter(is_unfinished, names))
    mended = False
    for name in [only] if only else {*backups, *(names if left else ())}:
        original, its = parent / name, [parent / each for each in backups.get(name, ())]
        has_begun = not left.isdisjoint((hidden(name, "ready"), hidden(name, "lock")))
        if has_begun or any(_keeps_repository(backup, original) for backup in its):
            with taking_turns(original):
                _settle(original, its)
            mended = True
    return mended


def mend_above(place: Path) -> None:
    """The same for `place` itself, and each folder that it lies in."""
    for folder in (*reversed(place.parents), place)[1:]:
        try:
            names = os.listdir(folder.parent)
        except OSError:
            continue
        mend(folder.parent, names, only=folder.name)


def _settle(original: Path, backups: list[Path]) -> None:
    """Go on if the original has been moved aside, and else forget the swap."""
    ready = _ready(original)
    if ready.is_dir() and not ready.is_symlink():
        if os.path.lexists(original):
            remove(ready)
        else:
            ready.rename(original)
        sync([original.parent])
    for backup in backups:
        if _keeps_repository(backup, original):
            _move_repository(backup / ".git", original / ".git")


def _move_repository(old: Path, new: Path) -> None:
    """Under git-annex the backup's files are links into it, which have to follow."""
    for parent, folders, files in os.walk(old.parent):
        folders[:] = (name for name in folders if name != ".git")
        for link in (Path(parent, name) for name in files):
            if link.is_symlink() and real(link).is_relative_to(old):
                target = os.path.relpath(new / real(link).relative_to(old), parent)
                with staging(link) as folder:
                    (folder / "link").symlink_to(target)
                    (folder / "link").replace(link)
    old.rename(new)


def _keeps_repository(backup: Path, original: Path) -> bool:
    """A repository whose root is the checkpoint belongs where it was."""
    is_left = os.path.isdir(backup / ".git") and not os.path.lexists(original / ".git")
    return is_left and original.is_dir()


def _backups(names: Collection[str]) -> dict[str, list[str]]:
    """By the name of the original. Those of rlckpt 0.1 have no dot in front."""
    backups: dict[str, list[str]] = {}
    for name in filter(is_backup, names):
        stem = BACKUP.sub("", name)
        for original in {stem, stem.removeprefix(".")} - {"", ".", ".."}:
            backups.setdefault(original, []).append(name)
    return backups


def _ready(original: Path) -> Path:
    return original.with_name(hidden(original.name, "ready"))
