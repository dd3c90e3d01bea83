"""Give what is written the owner and the permissions of what it stands for."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress
from functools import reduce
from operator import and_
from pathlib import Path

from rlckpt.formats.blob import Blob
from rlckpt.store.contents import Contents
from rlckpt.store.storage import Remote


def file_modes(contents: Contents) -> dict[str, int]:
    """No file is more widely readable than its source, nor a new one than those it came from."""
    modes = {name: _mode(source) for name, source in contents.sources.items()}
    rewritten = (name for name in modes if not isinstance(contents.files.get(name), Blob))
    new = reduce(and_, map(modes.__getitem__, rewritten), 0o666)
    return {name: modes.get(name, new) | 0o600 for name in contents.files}


def folder_mode(contents: Contents, name: Path) -> int:
    original = contents.root / str(name)
    is_there = isinstance(original, Path) and original.is_dir()
    return os.stat(str(original)).st_mode & 0o777 | 0o700 if is_there else 0o777


def take_after(folder: Path, original: Path, contents: Contents) -> None:
    """For a replacement. What is new takes after the original's folder, or its main state file."""
    main = next((name for name, held in contents.files.items() if not isinstance(held, Blob)), "")
    usual = contents.sources[main].origin if main in contents.sources else None
    for parent, folders, files in os.walk(folder, topdown=False):
        for path in (Path(parent, name) for name in (*files, *folders)):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink():
                _copy_owner((original / name).lstat(), path)
            elif path.is_dir():
                copy_permissions(original / name if (original / name).is_dir() else original, path)
            elif name in contents.sources and not (original / name).is_symlink():
                copy_permissions(Path(str(contents.sources[name].origin)), path)
                if not isinstance(contents.files.get(name), Blob):
                    os.utime(path)  # or rsync and DVC might take it for unchanged
            elif isinstance(usual, Path):
                _copy_owner(usual.stat(), path)
                path.chmod(stat.S_IMODE(usual.stat().st_mode) & 0o666)
    copy_permissions(original, folder)


def _mode(source: Blob) -> int:
    file = source.origin.copy if isinstance(source.origin, Remote) else source.origin
    return file.stat().st_mode & 0o777 if isinstance(file, Path) else 0o666


def copy_permissions(source: Path, path: Path) -> None:
    _copy_owner(source.stat(), path)
    with suppress(PermissionError):  # as on a file system that has no modes
        shutil.copystat(source, path)  # On Linux that includes access control lists.


def _copy_owner(status: os.stat_result, path: Path) -> None:
    """Only root can give a file away, but a member of its group can keep that."""
    for owner in (-1, status.st_uid) if hasattr(os, "lchown") else ():
        with suppress(OSError):
            os.lchown(path, owner, status.st_gid)
