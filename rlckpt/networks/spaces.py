"""Spaces, taken apart into their leaves."""

from __future__ import annotations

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
    parts = parts_of(space, sort=True)
    if not all(part.counts or (part.dtype[1] == "f" and len(part.shape) < 2) for part in parts):
        raise UnrecognisedError(f"has the action space {space}")
    return parts


def _numbers(space: Space, name: str) -> Numbers:
    if (array := space.array(name)) is None:
        raise UnrecognisedError(f"has a {space.kind} space without {name}")
    return to_numpy(array)
