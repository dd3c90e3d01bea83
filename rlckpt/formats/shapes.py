"""Whether stored values have the shape that their reader counts on, and where they do not."""

from __future__ import annotations

import re
from typing import Any

from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import Call

Shape = Any
"""A type, None, a pattern for text, a tuple of alternatives, or `[shape]` for a list of those.

A dict of shapes is that of a dict or of an object's attributes. A key that ends in `?` may be
missing, and `*` stands for every key.
"""


def require_shape(value: Any, shape: Shape, what: str) -> None:
    """`what` is the subject of the error: "a trial in it"."""
    if found := _misfit(value, shape):
        problem, *path = found
        raise FormatError(f"{what} {problem} {'.'.join(path)}" if path else f"{what} is damaged")


def _misfit(value: Any, shape: Shape) -> list[str] | None:
    """The problem, and then the keys that lead to it."""
    if isinstance(shape, tuple):
        found = [_misfit(value, each) for each in shape]
        return max(filter(None, found), key=len) if all(found) else None
    if isinstance(shape, list) and isinstance(value, list | tuple):
        return next(filter(None, (_misfit(each, shape[0]) for each in value)), None)
    held = value.state if isinstance(value, Call) else value
    if isinstance(shape, dict) and isinstance(held, dict):
        for given, part in shape.items():
            for key in held if given == "*" else [given.removesuffix("?")]:
                if key not in held and key == given:
                    return ["lacks", key]
                if key in held and (below := _misfit(held[key], part)):
                    return [below[0], str(key), *below[1:]]
        return None
    return None if _is(value, shape) else ["has a damaged"]


def _is(value: Any, shape: Shape) -> bool:
    if isinstance(shape, re.Pattern):
        return isinstance(value, str) and bool(shape.fullmatch(value))
    return isinstance(value, shape) if isinstance(shape, type) else value is shape is None
