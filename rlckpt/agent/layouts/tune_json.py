"""JSON with a pickle in hex for whatever JSON cannot hold (tune/utils/serialization.py)."""

from __future__ import annotations

import json
from typing import Any

from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import Pickle
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps

_PICKLED = "CLOUDPICKLE_FALLBACK"


def decode(text: str | bytes, *, unpickling: bool = True) -> dict[str, Any]:
    """As graph values. Without `unpickling`, each pickle waits for `unpickled`."""
    try:
        value = json.loads(text, object_hook=unpickled if unpickling else None)
    except (ValueError, TypeError, RecursionError) as error:
        raise FormatError(f"it is damaged or cut off ({error})") from error
    if not isinstance(value, dict):
        raise FormatError("it is not Tune's state")
    return value


def encode(value: Any) -> str:
    return json.dumps(value, default=lambda node: {"_type": _PICKLED, "value": to_hex(node)})


def unpickled(value: Any) -> Any:
    is_pickle = isinstance(value, dict) and value.get("_type") == _PICKLED
    return from_hex(value.get("value")) if is_pickle else value


def pickles_in(text: str | bytes) -> list[Pickle]:
    """Every one that Tune would load, wherever it stands and with all that it discards."""
    found = []

    def collect(entries: dict[str, Any]) -> dict[str, Any]:
        if entries.get("_type") == _PICKLED:
            found.append(read_hex(entries.get("value")))
        return entries

    json.loads(text, object_hook=collect)
    return found


def from_hex(text: Any) -> Any:
    return read_hex(text).value


def read_hex(text: Any) -> Pickle:
    try:
        data = bytes.fromhex(text)
    except (ValueError, TypeError) as error:
        raise FormatError(f"a pickle in it is damaged ({error})") from error
    return read_pickle(data)


def to_hex(value: Any) -> str:
    return dumps(Pickle(value, protocol=5)).hex()
