"""Spaces, taken apart into their leaves."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rlckpt.agent.spaces import Space
from rlckpt.formats.arrays import scalar
from rlckpt.networks.description import Numbers, Part, UnrecognisedError
from rlckpt.networks.weights import to_numpy


def parts_of(space: Space | None, sort: bool, path: tuple[Any, ...] = ()) -> list[Part]:
    """A Dict's parts come in its own order, or in that of their keys."""
    if space is None:
        raise UnrecognisedError("does not record its spaces")
    if space.kind in ("Dict", "Tuple") and space.parts:
        keys = sorted(space.parts) if sort else space.parts
        return [part for key in keys for part in parts_of(space.parts[key], sort, (*path, key))]
    if space.kind == "Box":
        low, high = _numbers(space, "low"), _numbers(space, "high")
        return [Part(path, low.shape, low.dtype.str, bounds=(low, high))]
    if space.kind == "MultiBinary":
        size = scalar(space.fields["n"])
        return [Part(path, space.shape or tuple(np.ravel(size).tolist()), "|i1")]
    start = to_numpy(first) if (first := space.array("start")) else space.fields.get("start")
    if np.any(start):
        raise UnrecognisedError(f"has a {space.kind} space that does not start at 0")
    if space.kind == "Discrete":
        return [Part(path, (), "<i8", (int(scalar(space.fields["n"])),))]
    if space.kind == "MultiDiscrete" and (counts := _numbers(space, "nvec")).ndim == 1:
        return [Part(path, counts.shape, "<i8", tuple(counts.tolist()))]
    raise UnrecognisedError(f"has the space {space}")


def action_parts(space: Space | None) -> list[Part]:
    parts = parts_of(space and _from_zero(space), sort=True)
    if not all(part.counts or (part.dtype[1] == "f" and len(part.shape) < 2) for part in parts):
        raise UnrecognisedError(f"has the action space {space}")
    return parts


def as_flattened(space: Space) -> Space:
    """The old stack's preprocessor sorts a plain dict, and pours its values into the space's slots.

    Where they would not fit, the environment must have given an OrderedDict in the space's order.
    """
    parts = {key: as_flattened(part) for key, part in space.parts.items()}
    own = replace(space, parts=parts)
    by_key = replace(space, parts={key: parts[key] for key in sorted(parts)})
    return by_key if [*map(str, by_key.leaves)] == [*map(str, own.leaves)] else own


def flat_width(space: Space) -> int:
    """How many numbers the old stack's preprocessor makes of an observation."""
    if space.item:  # The list's length comes first.
        return 1 + int(scalar(space.fields["max_len"])) * flat_width(space.item)
    if space.kind in ("Dict", "Tuple"):
        return sum(map(flat_width, space.parts.values()))
    if space.kind == "MultiDiscrete":
        return int(_numbers(space, "nvec").sum())
    return int(np.prod(scalar(space.fields.get("n", space.shape))))


def boxes_of(space: Space | None) -> list[Part]:
    leaves = space.leaves if space else []
    return [parts_of(leaf, sort=True)[0] for leaf in leaves if leaf.kind == "Box"]


def _from_zero(space: Space) -> Space:
    """On every stack, Ray counts the choices of an action from 0, wherever its space starts."""
    parts = {key: _from_zero(part) for key, part in space.parts.items()}
    return replace(space, fields={**space.fields, "start": 0}, parts=parts)


def _numbers(space: Space, name: str) -> Numbers:
    if (array := space.array(name)) is None:
        raise UnrecognisedError(f"has a {space.kind} space without {name}")
    return to_numpy(array)
