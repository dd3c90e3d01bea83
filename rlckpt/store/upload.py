"""Put a finished checkpoint in an object store, which has no way to rename a folder."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from rlckpt.agent.layouts.layout import UPLOADING, kind_of
from rlckpt.store.storage import Remote


def upload(folder: Path, names: Iterable[str], destination: Remote, identity: bytes) -> None:
    """While the marker is there rlckpt sees no checkpoint, and until the state is, nor does Ray."""
    marker = destination / UPLOADING
    marker.write_bytes(identity)

    def order(name: str) -> tuple[bool, bool, bool]:
        return "/" not in name, kind_of([name]) is not None, not name.endswith(".json")

    for name in sorted(names, key=order):
        (destination / name).upload(folder / name)
    marker.unlink()
