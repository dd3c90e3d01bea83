"""Space objects, from the dicts that RLlib wrote into JSON in their place."""

from __future__ import annotations

import math
import struct
from typing import Any

from rlckpt.agent.spaces import Space
from rlckpt.formats.arrays import Array, make_array, make_dtype, make_scalar, scalar
from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import Call, Global

MODULES = {
    "Box": "gymnasium.spaces.box",
    "Dict": "gymnasium.spaces.dict",
    "Discrete": "gymnasium.spaces.discrete",
    "MultiBinary": "gymnasium.spaces.multi_binary",
    "MultiDiscrete": "gymnasium.spaces.multi_discrete",
    "Repeated": "ray.rllib.utils.spaces.repeated",
    "Simplex": "ray.rllib.utils.spaces.simplex",
    "Tuple": "gymnasium.spaces.tuple",
}


def can_build(space: Space | None) -> bool:
    if space is None:
        return True
    return space.kind in MODULES and all(map(can_build, [*space.parts.values(), space.item]))


def space_object(space: Space | None) -> Call | None:
    if space is None:
        return None
    state = {"_shape": None, "dtype": None, **_fields(space), "_np_random": None}
    return Call.instance(f"{MODULES[space.kind]}.{space.kind}", state)


def _fields(space: Space) -> dict[str, Any]:
    parts = {key: space_object(part) for key, part in space.parts.items()}
    match space.kind:
        case "Dict":
            return {"spaces": Call(Global("collections", "OrderedDict"), entries=parts)}
        case "Tuple":
            return {"spaces": tuple(parts.values())}
        case "Repeated":
            return {"child_space": space_object(space.item), "max_len": space.fields["max_len"]}
        case "Simplex":
            layout = {"_shape": space.shape, "dtype": make_dtype(space.dtype or "<f4")}
            concentration = _array(space, "concentration").node()
            return {"concentration": concentration, "dim": space.shape[-1], **layout}
        case "Discrete":
            numbers = {name: scalar(space.fields.get(name, 0)) for name in ("n", "start")}
            scalars = {
                name: make_scalar("<i8", struct.pack("<q", n)) for name, n in numbers.items()
            }
            return {**scalars, "_shape": (), "dtype": make_dtype("<i8")}
        case "MultiBinary":
            n = scalar(space.fields["n"])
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
