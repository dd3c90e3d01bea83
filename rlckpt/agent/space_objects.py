"""gymnasium's space objects, from the dicts that RLlib wrote into JSON in their place."""

from __future__ import annotations

import math
import struct
from typing import Any

from rlckpt.agent.spaces import Space
from rlckpt.formats.arrays import Array, make_array, make_dtype, make_scalar
from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import Call, Global

MODULES = {
    "Box": "box",
    "Dict": "dict",
    "Discrete": "discrete",
    "MultiBinary": "multi_binary",
    "MultiDiscrete": "multi_discrete",
    "Tuple": "tuple",
}


def can_build(space: Space | None) -> bool:
    return space is None or (space.kind in MODULES and all(map(can_build, space.parts.values())))


def space_object(space: Space | None) -> Call | None:
    if space is None:
        return None
    state = {"_shape": None, "dtype": None, **_fields(space), "_np_random": None}
    return Call.instance(f"gymnasium.spaces.{MODULES[space.kind]}.{space.kind}", state)


def _fields(space: Space) -> dict[str, Any]:
    parts = {key: space_object(part) for key, part in space.parts.items()}
    match space.kind:
        case "Dict":
            return {"spaces": Call(Global("collections", "OrderedDict"), entries=parts)}
        case "Tuple":
            return {"spaces": tuple(parts.values())}
        case "Discrete":
            numbers = {
                name: struct.pack("<q", space.fields.get(name, 0)) for name in ("n", "start")
            }
            scalars = {name: make_scalar("<i8", data) for name, data in numbers.items()}
            return {**scalars, "_shape": (), "dtype": make_dtype("<i8")}
        case "MultiBinary":
            n = space.fields["n"]
            shape = (n,) if isinstance(n, int) else tuple(n)
            return {
                "n": n if isinstance(n, int) else shape,
                "_shape": shape,
                "dtype": make_dtype("|i1"),
            }
        case "MultiDiscrete":
            counts = _array(space, "nvec")
            start = make_array([0] * counts.size, counts.dtype, counts.shape)
            return {"nvec": counts.node(), "start": start, **_layout(counts)}
    low, high = _array(space, "low"), _array(space, "high")
    return {**_bound("low", "below", low), **_bound("high", "above", high), **_layout(low)}


def _bound(name: str, side: str, array: Array) -> dict[str, Any]:
    numbers = array.flat()
    finite = Array("|b1", array.shape, bytes(map(math.isfinite, numbers)), array.fortran)
    shown = numbers[0] if len(set(numbers)) == 1 else numbers
    return {name: array.node(), f"bounded_{side}": finite.node(), f"{name}_repr": str(shown)}


def _layout(array: Array) -> dict[str, Any]:
    return {"_shape": array.shape, "dtype": make_dtype(array.dtype)}


def _array(space: Space, name: str) -> Array:
    if (array := space.array(name)) is None:
        raise FormatError(f"a {space.kind} space has no {name}")
    return array
