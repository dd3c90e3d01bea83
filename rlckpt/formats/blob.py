"""Bytes that stay in their file until someone needs them."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, Protocol

PIECE = 1 << 20
LAZY_BYTES = 1 << 10
"""From this size on, readers leave bytes in the file."""
Kind = Literal["bytes", "bytearray", "str"]


class FormatError(ValueError):
    """The bytes are not what their format allows."""


class LimitError(FormatError):
    """The bytes may be sound, but are past a stated limit."""


class File(Protocol):
    """A Path, or anything else that opens for seeking and reading."""

    def open(self, mode: Literal["rb"], /) -> AbstractContextManager[IO[bytes]]: ...


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Blob:
    """A stretch of a file, of bytes in memory, or of blobs end to end.

    `kind` is what a pickle makes of it.
    """

    origin: File | bytes | tuple[Blob, Blob]
    offset: int
    size: int
    kind: Kind = "bytes"

    @classmethod
    def of(cls, origin: Path | bytes) -> Blob:
        return cls(origin, 0, len(origin) if isinstance(origin, bytes) else origin.stat().st_size)

    def __add__(self, other: Blob) -> Blob:
        return Blob((self, other), 0, self.size + other.size)

    def slice(self, start: int, size: int, kind: Kind | None = None) -> Blob:
        if start + size > self.size:
            raise FormatError("it is cut off")
        return Blob(self.origin, self.offset + start, size, kind or self.kind)

    def open(self) -> AbstractContextManager[IO[bytes]]:
        """For a blob that is a whole file."""
        origin = self.origin
        return io.BytesIO(self.read()) if isinstance(origin, bytes | tuple) else origin.open("rb")

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        """Return up to `size` bytes. A mapped file would count as memory, and SIGBUS if cut."""
        size = max(0, self.size - start if size is None else min(size, self.size - start))
        start += self.offset
        if not size:
            return b""
        if isinstance(self.origin, bytes):
            return self.origin[start : start + size]
        if isinstance(self.origin, tuple):
            first, second = self.origin
            head = first.read(start, size)
            return head + second.read(max(0, start - first.size), size - len(head))
        with self.origin.open("rb") as file:
            file.seek(start)
            data = file.read(size)
        if len(data) < size:
            raise OSError(f"{self.origin} shrank while it was being read")
        return data

    def pieces(self) -> Iterator[bytes]:
        return (self.read(start, PIECE) for start in range(0, self.size, PIECE))

    def __repr__(self) -> str:
        return f"<{self.size} bytes>"
