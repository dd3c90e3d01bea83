"""A zip or tar file, read as a store that cannot be written to."""

from __future__ import annotations

import dataclasses
import os
import shutil
import tempfile
import weakref
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from rlckpt.errors import RlckptError
from rlckpt.store.storage import Location, PathLike, Remote, location

ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


class Archive:
    """Its files lie in a temporary folder for as long as anything refers to it."""

    def __init__(self, file: Location) -> None:
        from rlckpt.store.unpacking import unpack

        self.file = file
        folder = Path(tempfile.mkdtemp(prefix="rlckpt-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        if isinstance(file, Remote):
            dataclasses.replace(file).download(local := folder / "archive")
        else:
            local = file
        self.members = unpack(local, folder, str(file))
        self.names = sorted(self.members)

    @property
    def top(self) -> Packed:
        if isinstance(self.file, Remote):
            return Packed(self.file.url, access=self.file.access, archive=self)
        return Packed(str(self.file), archive=self)

    @property
    def stem(self) -> str:
        name = self.file.name
        return next(name[: -len(each)] for each in ENDINGS if name.lower().endswith(each))


@dataclass(unsafe_hash=True, kw_only=True)
class Packed(Remote):
    """A file or a folder in an archive: `/runs/agents.zip/lander`."""

    archive: Archive = field(compare=False, repr=False)

    @property
    def inner(self) -> str:
        """Its name in the archive, which is empty for the top."""
        return self.url[len(self.archive.top.url) + 1 :]

    @property
    def parent(self) -> Remote:
        return self._at(self.url.rpartition("/")[0]) if self.inner else self

    def is_file(self) -> bool:
        return self.inner in self.archive.members

    def files(self) -> dict[str, Remote]:
        names, prefix = self.archive.names, self.inner and self.inner + "/"
        end = bisect_left(names, self.inner + "0") if prefix else None  # "0" follows "/"
        found = {}
        for name in names[bisect_left(names, prefix) : end]:
            found[name.removeprefix(prefix)] = file = self / name.removeprefix(prefix)
            file.copy = self.archive.members[name]
            file.size = file.copy.stat().st_size
        return found

    def read_bytes(self) -> bytes:
        return self.archive.members[self.inner].read_bytes()

    def download(self, to: Path) -> None:
        shutil.copy2(self.archive.members[self.inner], to)

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        with self.archive.members[self.inner].open("rb") as file:
            yield file

    def store(self) -> Any:
        raise RlckptError(f"{self} lies in an archive", hint="choose a folder with -o")


def is_archive(name: str) -> bool:
    return name.lower().endswith(ENDINGS)


def source(path: PathLike) -> Location:
    """What the user typed, as a place to read. It may be an archive, or lie in one."""
    place = location(path, keep_file_link=True)
    if isinstance(place, Packed):
        return place
    file, inner = place, ""
    while not (is_archive(file.name) and file.is_file()):
        if file.parent == file:
            return place
        file, inner = file.parent, f"{file.name}/{inner}"
    return _opened(file, _stamp(file)).top / inner.rstrip("/")


def _stamp(file: Location) -> object:
    if isinstance(file, Remote):
        with file.store() as store:
            return store.ukey(file.url)
    status = os.stat(file)
    return status.st_ino, status.st_size, status.st_mtime_ns


@lru_cache(maxsize=2)
def _opened(file: Location, stamp: object) -> Archive:
    """A command looks at its one or two paths several times."""
    return Archive(file)
