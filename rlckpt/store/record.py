"""The record that a migration leaves in its output. docs/formats.md describes it."""

from __future__ import annotations

import json
import re
from typing import Any

from packaging.version import VERSION_PATTERN

from rlckpt.errors import RlckptError
from rlckpt.formats.blob import Blob, FormatError
from rlckpt.formats.shapes import require_shape
from rlckpt.store.contents import Contents
from rlckpt.store.storage import Location

RECORD = "rlckpt_migration.json"
FORMAT = 2
_VERSION = re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE)
VERSIONS = {
    "ray": _VERSION,
    **dict.fromkeys(("python?", "numpy?", "gym?", "gymnasium?", "torch?"), (_VERSION, None)),
}
"""The shape of a source or a target."""


def history_of(checkpoint: Contents) -> list[dict[str, Any]]:
    """The migrations that led to it, oldest first."""
    stored = checkpoint.sources.get(RECORD)
    return _decode(stored, checkpoint.root / RECORD) if stored else []


def read_history(folder: Location) -> list[dict[str, Any]]:
    """The same for an output, which has not been listed."""
    path = folder / RECORD
    return _decode(Blob.of(path.read_bytes()), path) if path.is_file() else []


def _decode(stored: Blob, path: Location) -> list[dict[str, Any]]:
    try:
        record = json.loads(stored.read())
        if record["format"] > FORMAT:
            raise RlckptError(f"{path} was written by a newer rlckpt", hint="upgrade rlckpt")
        require_shape(record, {"migrations": [{"source": VERSIONS, "target": VERSIONS}]}, "it")
        return [dict(migration) for migration in record["migrations"]]
    except (FormatError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise RlckptError(
            f"{path} is damaged ({error})", hint="restore it, or move it away: Ray does not read it"
        ) from error


def encode_history(migrations: list[dict[str, Any]]) -> bytes:
    record = {"format": FORMAT, "migrations": migrations}
    return json.dumps(record, indent=1, default=_fields).encode() + b"\n"


def _fields(held: Any) -> dict[str, Any]:
    """Of a finding or an edit. `asdict` would copy each value first."""
    return {name: getattr(held, name) for name in held.__slots__}
