"""Unpack an archive within limits. Files get numbers, so no name in it reaches the file system."""

from __future__ import annotations

import errno
import lzma
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NamedTuple

from rlckpt.errors import RlckptError
from rlckpt.formats.blob import PIECE, FormatError, LimitError

MOST_ENTRIES = 200_000
MOST_GROWTH = 200
"""Times its own size that an archive may unpack to."""
ALWAYS_ALLOWED = 256 << 20
"""Bytes that any archive may unpack to."""

_LONGEST_NAME, _LONGEST_HEADER, _MOST_HOPS = 1024, 1 << 16, 8
_DAMAGE = (FormatError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)


class _Entry(NamedTuple):
    name: str
    mode: int = 0
    content: Callable[[], Any] | None = None
    """Opens a file. Folders, links and devices have none."""
    link: str | None = None
    """The name in the archive that it leads to."""


def unpack(archive: Path, folder: Path, shown: str) -> dict[str, Path]:
    """Each file by its name. A link counts as the file that it leads to, if that is in there."""
    room = max(ALWAYS_ALLOWED, MOST_GROWTH * archive.stat().st_size)
    try:
        with archive.open("rb") as file:
            read = _zip if file.read(4) in (b"PK\3\4", b"PK\5\6") else _tar
            file.seek(0)
            return _write(read(file, room), folder, room)
    except LimitError as error:
        hint = "if you trust it, unpack it yourself and give the folder"
        raise RlckptError(f"{shown} is refused: {error}", hint) from error
    except (*_DAMAGE, OSError, ValueError, NotImplementedError, RecursionError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            hint = "set TMPDIR to a folder with more room"
            raise RlckptError(f"cannot unpack {shown}: {error.strerror}", hint) from error
        if isinstance(error, PermissionError):
            raise
        cause = str(error).partition("\n")[0].rstrip(":")
        hint = "copy it again, as binary; if Git LFS holds it, git lfs pull"
        raise RlckptError(f"{shown} is damaged, or no archive: {cause}", hint) from error


def _write(entries: Iterator[_Entry], folder: Path, room: int) -> dict[str, Path]:
    files: dict[str, Path] = {}
    links: dict[str, str] = {}
    paths: set[str] = set()  # with the folders that names only imply
    for number, entry in enumerate(entries):
        name = "/".join(parts := _parts(entry.name))
        paths.update(accumulate(parts, "{}/{}".format))
        _require_room(len(paths), 0, room)
        if entry.link is not None:
            links[name] = posixpath.normpath(entry.link)
        elif entry.content and name:
            files[name] = folder / str(number)
            with entry.content() as content, files[name].open("xb") as file:
                shutil.copyfileobj(content, file, PIECE)
            files[name].chmod(entry.mode & 0o777 | 0o600 if entry.mode else 0o644)
    for _ in range(_MOST_HOPS):
        files |= {name: files[target] for name, target in links.items() if target in files}
    _require_room(len(files), sum(file.stat().st_size for file in files.values()), room)
    return files


def _parts(name: str) -> list[str]:
    if len(name) > _LONGEST_NAME:
        raise LimitError(f"a name in it has over {_LONGEST_NAME:,} characters")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise LimitError(f"its entry {name!r} leads out of it")
    return parts


def _require_room(entries: int, size: int, room: int) -> None:
    if entries > MOST_ENTRIES:
        raise LimitError(f"it has over {MOST_ENTRIES:,} entries")
    if size > room:
        raise LimitError(f"it unpacks to over {MOST_GROWTH} times its size")


def _beside(name: str, target: str) -> str:
    return posixpath.join(posixpath.dirname(name.lstrip("/")), target)


def _zip(file: IO[bytes], room: int) -> Iterator[_Entry]:
    with zipfile.ZipFile(file) as archive:
        listed = archive.infolist()
        _require_room(len(listed), sum(each.file_size for each in listed), room)
        for each in listed:
            if each.flag_bits & 1:
                raise LimitError("it is encrypted")
            # zipfile holds the other methods to the stated size only after it has unpacked them.
            if each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise LimitError("it is compressed by a method other than Deflate")
            name, mode = _zip_name(each), each.external_attr >> 16
            if stat.S_ISLNK(mode) and each.file_size <= _LONGEST_NAME:
                yield _Entry(name, link=_beside(name, archive.read(each).decode()))
            elif not name.endswith("/"):
                yield _Entry(name, mode, partial(archive.open, each))


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and some Windows tools write backslashes."""
    name = entry.filename
    if not entry.flag_bits & 0x800:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


class _TarHeader(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. It would read a header of any size into memory."""
        if not self.isreg() and self.size > _LONGEST_HEADER:
            raise LimitError(f"a header in it has over {_LONGEST_HEADER:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar(file: IO[bytes], room: int) -> Iterator[_Entry]:
    with tarfile.open(fileobj=file, tarinfo=_TarHeader) as archive:
        size = 0
        for number, each in enumerate(archive, 1):
            if each.size < 0:
                raise FormatError("an entry has a negative size")
            size += each.size + each.offset_data - each.offset
            _require_room(number, size, room)
            if each.issym() or each.islnk():
                target = _beside(each.name, each.linkname) if each.issym() else each.linkname
                yield _Entry(each.name, link=target)
            elif each.isreg():
                yield _Entry(each.name, each.mode, partial(archive.extractfile, each))
        # tarfile takes a cut or a damaged header for the end, and stops short of the checksum.
        padding = archive.fileobj.read(16 * PIECE)
        if not padding or padding.strip(b"\0"):
            raise FormatError("it does not end as a tar file does")
