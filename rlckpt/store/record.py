"""The record that a migration leaves in its output. docs/formats.md describes it."""

from __future__ import annotations

import json
from typing import Any

from rlckpt.agent.layouts.layout import RECORD
from rlckpt.errors import RlckptError
from rlckpt.store.storage import Location

FORMAT = 1


def read_history(folder: Location) -> list[dict[str, Any]]:
    """The migrations that led to the checkpoint in `folder`, oldest first."""
    path = folder / RECORD
    if not path.is_file() or path.is_symlink():
        return []
    try:
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise RlckptError(f"{path} was written by a newer rlckpt", hint="upgrade rlckpt")
        return [dict(migration) for migration in record["migrations"]]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise RlckptError(
            f"{path} is damaged ({error})", hint="restore it, or move it away: Ray does not read it"
        ) from error


def encode_history(migrations: list[dict[str, Any]]) -> bytes:
    return json.dumps({"format": FORMAT, "migrations": migrations}, indent=1).encode() + b"\n"
