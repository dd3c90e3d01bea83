"""Object stores, behind the few methods of a Path that reading a checkpoint needs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from rlckpt.errors import RlckptError

_EXTRAS = {"s3": "s3", "gs": "gs", "gcs": "gs"}
_READ_AHEAD = 1 << 17


@dataclass(unsafe_hash=True)
class Remote:
    """An object, or the objects under a prefix: `s3://bucket/runs/a`."""

    url: str
    size: int | None = field(default=None, compare=False)
    version: str = field(default="", compare=False)
    """With `size`, known for an object that was listed. It changes when the content does."""
    copy: Path | None = field(default=None, compare=False)
    """Where to read it from, once it has been downloaded."""
    _file: IO[bytes] | None = field(default=None, init=False, compare=False, repr=False)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Remote:
        return Remote(f"{self.url}/{name}") if name not in ("", ".") else self

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Remote:
        return Remote(self.url.rpartition("/")[0]) if self.url.count("/") > 2 else self

    def is_relative_to(self, other: Location) -> bool:
        return f"{self}/".startswith(f"{other}/")

    def is_symlink(self) -> bool:
        return False

    def is_file(self) -> bool:
        with self.store() as store:
            try:
                return self.url.count("/") > 2 and store.info(self.url)["type"] == "file"
            except FileNotFoundError:
                return False

    def files(self) -> dict[str, Remote]:
        """Every object below it, by relative name."""
        with self.store() as store:
            listing = store.find(self.url, detail=True)
        prefix = self.url.partition("://")[2] + "/"
        return {
            key.removeprefix(prefix): Remote(
                f"{self}/{key.removeprefix(prefix)}",
                info["size"],
                str(info.get("ETag") or info.get("etag") or ""),
            )
            for key, info in sorted(listing.items())
            # Consoles make empty objects that stand for folders.
            if key.startswith(prefix) and not key.endswith("/") and info["type"] == "file"
        }

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        if self.copy:
            with self.copy.open(mode) as file:
                yield file
            return
        with self.store() as store:
            from fsspec.spec import AbstractBufferedFile

            # It reads ahead, and is kept, so that neighbouring reads share one request.
            # `store.open` would spend another on asking what the listing has told.
            self._file = self._file or AbstractBufferedFile(
                store, self.url, mode, _READ_AHEAD, size=self.size
            )
            self._file.seek(0)
            yield self._file

    def read_bytes(self) -> bytes:
        with self.store() as store:
            return bytes(store.cat_file(self.url))

    def write_bytes(self, data: bytes) -> None:
        with self.store() as store:
            store.pipe_file(self.url, data)

    def download(self, to: Path) -> None:
        with self.store() as store:
            store.get_file(self.url, str(to))
        self.copy = to

    def upload(self, file: Path) -> None:
        with self.store() as store:
            store.put_file(str(file), self.url)

    def unlink(self) -> None:
        with self.store() as store:
            store.rm_file(self.url)

    @contextmanager
    def store(self) -> Iterator[Any]:
        scheme = self.url.partition("://")[0]
        try:
            import fsspec

            # Others write to the store too, so no listing is remembered.
            store = fsspec.filesystem(scheme, use_listings_cache=False)
        except ImportError as error:
            raise RlckptError(
                f"{self} needs rlckpt's {_EXTRAS[scheme]} extra",
                hint=f"pip install 'rlckpt[{_EXTRAS[scheme]}]'",
            ) from error
        try:
            yield store
        except RlckptError:
            raise
        except Exception as error:  # each store's client has error classes of its own
            raise RlckptError(
                f"{self}: {type(error).__name__}: {error}",
                hint="check the bucket's name, and your credentials for it",
            ) from error


Location = Path | Remote
PathLike = str | os.PathLike[str] | Remote


def location(path: PathLike) -> Location:
    """What the user typed, as an absolute place."""
    if isinstance(path, Remote):
        return path
    scheme, separator, rest = os.fspath(path).partition("://")
    if not separator:
        return Path(path).expanduser().resolve()
    if scheme not in _EXTRAS or not rest.strip("/"):
        raise RlckptError(f"cannot reach {path}", hint="give a folder, s3://BUCKET/... or gs://...")
    return Remote(f"{scheme}://{rest.strip('/')}")
