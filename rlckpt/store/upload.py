"""Put a finished checkpoint in an object store, which has no way to rename a folder."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from rlckpt.store.names import UPLOADING
from rlckpt.store.storage import Remote


def upload(folder: Path, names: Iterable[str], destination: Remote, identity: bytes) -> None:
    """In the order of `names`. While the marker is there, rlckpt sees no checkpoint."""
    marker = destination / UPLOADING
    marker.write_bytes(identity)
    for name in names:
        (destination / name).upload(folder / name)
    marker.unlink()
