"""gym's space objects as the plain dicts that a policy's checkpoint holds from Ray 2.1 on."""

from __future__ import annotations

from typing import Any

from rlckpt.formats.arrays import as_array, dtype_of, scalar
from rlckpt.formats.graph import attributes, mapping
from rlckpt.formats.npy import encode_array
from rlckpt.formats.values import name_of, show


class UnknownSpaceError(Exception):
    """Ray has no serialized form for this kind of space."""


def serialize_space(space: Any) -> dict[str, Any]:
    serialized = {"space": _serialize(space)}
    if original := attributes(space).get("original_space"):
        serialized["original_space"] = _serialize(original)
    return serialized


def _serialize(space: Any) -> dict[str, Any]:
    """A user's subclass of a space is known by its attributes."""
    fields = attributes(space)
    kind = (name_of(getattr(space, "func", None)) or "").rpartition(".")[2]
    shape = tuple(map(scalar, fields.get("_shape", fields.get("shape")) or ()))
    dtype = dtype_of(fields.get("dtype"))
    parts = fields.get("spaces")
    if (low := as_array(fields.get("low"))) and (high := as_array(fields.get("high"))):
        bounds = {"low": encode_array(low), "high": encode_array(high)}
        return {"space": "box", **bounds, "shape": shape, "dtype": dtype}
    if counts := as_array(fields.get("nvec")):
        return {"space": "multi-discrete", "nvec": encode_array(counts), "dtype": dtype}
    if kind == "MultiBinary":
        return {"space": "multi-binary", "n": fields["n"]}
    if "n" in fields:
        numbers = {key: scalar(fields[key]) for key in ("n", "start") if key in fields}
        return {"space": "discrete", **numbers}
    if isinstance(parts, list | tuple):
        return {"space": "tuple", "spaces": [_serialize(part) for part in parts]}
    if parts is not None:
        named = {key: _serialize(part) for key, part in mapping(parts).items()}
        if kind == "FlexDict":
            return {"space": "flex_dict", **named}
        return {"space": "dict", "spaces": named}
    if "child_space" in fields:
        child = _serialize(fields["child_space"])
        return {"space": "repeated", "child_space": child, "max_len": fields["max_len"]}
    if kind == "Simplex":
        concentration = fields["concentration"]
        return {"space": "simplex", "shape": shape, "concentration": concentration, "dtype": dtype}
    raise UnknownSpaceError(kind or show(space, 60))
