"""Default settings, from the JSON that ships to the values of a pickle's graph."""

from __future__ import annotations

from typing import Any

from rlckpt.formats.graph import Call, Global

_MARKERS = frozenset({"$global", "$tuple", "$set", "$dict", "$float", "$call", "$new"})


def decode(value: Any) -> Any:
    """A fresh graph value. A dict with a `$` key stands for something that JSON lacks."""
    if type(value) is list:
        return [decode(item) for item in value]
    if type(value) is not dict:
        return value
    fields = {key: decode(item) for key, item in value.items()}
    if _MARKERS.isdisjoint(fields):
        return fields
    match fields:
        case {"$global": path}:
            return Global.of(path)
        case {"$tuple": items}:
            return tuple(items)
        case {"$set": items}:
            return set(items)
        case {"$dict": pairs}:
            return dict(pairs)
        case {"$float": text}:
            return float(text)
        case {"$call": path} | {"$new": path}:
            arguments = tuple(fields["args"])
            return Call(Global.of(path), arguments, "$new" in fields, state=fields.get("state"))
    return fields


def is_plain_dict(value: Any) -> bool:
    """Whether an encoded value is a dict of settings, and not some other object."""
    return type(value) is dict and not any(key.startswith("$") for key in value)
