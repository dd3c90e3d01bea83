"""Put a finished folder in a place that was empty."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rlckpt.errors import RlckptError
from rlckpt.store import staging
from rlckpt.store.names import UPLOADING, is_nothing
from rlckpt.store.storage import Location, Remote
from rlckpt.store.swap import taking_turns

Order = Callable[[str], Any]
"""Sorts the names, where they have to arrive one by one."""


def entries(place: Location) -> list[str]:
    """What keeps it from counting as an empty folder. A file stands in its own way."""
    if isinstance(place, Remote):
        return [name for name in place.files() if not is_nothing(name)]
    try:  # in one look, since another run may publish between two
        return [name for name in os.listdir(place) if not is_nothing(name)]
    except FileNotFoundError:
        return []
    except NotADirectoryError:
        return ["."] * place.is_file()


@contextmanager
def writing_to(destination: Location) -> Iterator[None]:
    """Says what could not be written, in place of the hidden name that the system saw."""
    try:
        yield
    except OSError as error:
        room = "make room, or " * (error.errno in (errno.ENOSPC, errno.EDQUOT))
        raise RlckptError(
            f"cannot write {destination}: {error.strerror or error}",
            hint=f"the original is unharmed; {room}choose another place with -o",
        ) from error


@contextmanager
def publishing(destination: Path, identity: bytes, order: Order) -> Iterator[Path]:
    """Gives a folder to fill, which then becomes `destination` if that is still free."""
    if _make_way(destination):
        with staging.staging(destination) as folder:
            yield folder
            folder.rename(destination)
        staging.sync([destination.parent])
    else:
        with staging.staging(destination / UPLOADING) as folder:
            yield folder
            with taking_turns(destination / UPLOADING):
                _move_in(folder, destination, identity, order)
    tidy(destination)


def tidy(destination: Path) -> None:
    """Remove what killed runs left beside it, or in it."""
    staging.sweep(destination)
    staging.sweep(destination / UPLOADING)


def upload(
    folder: Path, names: Iterable[str], destination: Remote, identity: bytes, order: Order
) -> None:
    """An object store cannot rename. While the marker is there, rlckpt sees no checkpoint."""
    marker = destination / UPLOADING
    marker.write_bytes(identity)
    for name in sorted(names, key=order):
        (destination / name).upload(folder / name)
    marker.unlink()


def _make_way(destination: Path) -> bool:
    """A mount point cannot be replaced, and the folder that the user's shell is in should not."""
    with suppress(OSError):
        if not os.path.samefile(destination, "."):
            destination.rmdir()
    return not destination.is_dir()


def _move_in(folder: Path, destination: Path, identity: bytes, order: Order) -> None:
    """As `upload`, for a folder that has to stay."""
    marker = destination / UPLOADING
    is_ours = marker.is_file() and marker.read_bytes() == identity
    if not is_ours and entries(destination):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
    staging.write_whole(marker, identity)
    slashes = {entry.name: "/" * entry.is_dir() for entry in folder.iterdir()}
    for name in sorted(slashes, key=lambda name: order(name + slashes[name])):
        staging.remove(destination / name)  # from an attempt that was cut
        (folder / name).rename(destination / name)
    staging.sync([destination])
    marker.unlink()
