"""Object stores, behind the few methods of a Path that reading a checkpoint needs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from rlckpt.errors import RlckptError
from rlckpt.store.stopping import raise_if_stopped
from rlckpt.store.uri import EXTRAS, Access, parse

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
    access: Access = field(default_factory=Access)
    _file: IO[bytes] | None = field(default=None, init=False, compare=False, repr=False)

    def __str__(self) -> str:
        return self.access.address(self.url)

    def __truediv__(self, name: str) -> Remote:
        return self._at(f"{self.url}/{name}") if name not in ("", ".") else self

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Remote:
        return self._at(self.url.rpartition("/")[0]) if self.url.count("/") > 2 else self

    def _at(self, url: str) -> Remote:
        return replace(self, url=url, size=None, version="", copy=None)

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
                f"{self.url}/{key.removeprefix(prefix)}",
                info["size"],
                str(info.get("ETag") or info.get("etag") or ""),
                access=self.access,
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
        raise_if_stopped()
        scheme = self.url.partition("://")[0]
        try:
            import fsspec

            # Others write to the store too, so no listing is remembered.
            store = fsspec.filesystem(
                scheme, use_listings_cache=False, **self.access.options(scheme)
            )
        except ImportError as error:
            raise RlckptError(
                f"{self} needs rlckpt's {EXTRAS[scheme]} extra",
                hint=f"pip install 'rlckpt[{EXTRAS[scheme]}]'",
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


def location(path: PathLike, keep_file_link: bool = False) -> Location:
    """What the user typed, as an absolute place.

    In a cache of links, a file's name and folder are those of the link: `keep_file_link`.
    """
    if isinstance(path, Remote):
        return path
    text = os.fspath(path)
    scheme, separator, rest = text.partition("://")
    if separator and scheme.lower() != "file":
        url, access = parse(scheme.lower(), rest)
        return Remote(url, access=access)
    local = Path(os.path.expanduser(_file_path(rest) if separator else text))
    if keep_file_link and os.path.isfile(local):
        return Path(os.path.realpath(local.parent), local.name)
    return Path(os.path.realpath(local))


def shown(path: PathLike) -> str:
    """As the user typed it, but for any credentials."""
    place = location(path)
    return str(place if isinstance(place, Remote) else path)


def lies_in(place: Location, folder: Location) -> bool:
    """Whether it is that folder, or anywhere below it."""
    if isinstance(place, Path) and isinstance(folder, Path):
        return place.is_relative_to(folder)
    if isinstance(place, Remote) and isinstance(folder, Remote):
        same_store = place.access.endpoint == folder.access.endpoint
        return same_store and f"{place.url}/".startswith(f"{folder.url}/")
    return False


def _file_path(rest: str) -> str:
    from urllib.request import url2pathname

    path = rest.removeprefix("localhost")
    if not path.startswith("/"):
        raise RlckptError(
            f"file://{rest} names another machine", hint="write file:///PATH, or just the path"
        )
    return url2pathname(path)
