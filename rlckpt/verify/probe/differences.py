"""Compare plain values. Both the probe and rlckpt use this, so it imports neither's libraries."""

from __future__ import annotations

import math
from typing import Any, Iterable, Iterator

ABSENT = "<absent>"


def is_opaque(value: Any) -> bool:
    """Whether `value` only names a class, function or object that JSON cannot hold."""
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")


def same(left: Any, right: Any, tolerance: float = 1e-6) -> bool:
    """Equal, allowing for numbers that have passed through float32."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(same(*pair, tolerance) for pair in zip(left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    numbers = isinstance(left, (int, float)) and isinstance(right, (int, float))
    if numbers and (isinstance(left, float) or isinstance(right, float)):
        both_nan = math.isnan(left) and math.isnan(right)
        return both_nan or math.isclose(left, right, rel_tol=tolerance, abs_tol=tolerance**2)
    return bool(left == right)


def is_unsaved_optimizer(name: str, stored: Iterable[str]) -> bool:
    """Whether `name` is of a TensorFlow optimizer that the files hold nothing of.

    Ray 1.13 saved none for DDPG or eager SAC. torch's, which have groups, are always saved.
    """
    section, owner = name.split("/")[:2]
    if section != "optimizer" or "/groups/" in name:
        return False
    return not any(each.startswith(f"optimizer/{owner}/") for each in stored)


def changed(before: Any, after: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each value in `before` that `after` does not hold: its dotted path, and both sides."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            yield from changed(value, after.get(key, ABSENT), f"{path}.{key}" if path else key)
    elif not same(before, after):
        yield path, before, after


def brief(value: Any) -> str:
    text = value if is_opaque(value) else repr(value)
    return str(text if len(text) <= 70 else text[:67] + "...")


def some(lines: list[str], limit: int = 4) -> list[str]:
    """The first few of many like problems."""
    return lines if len(lines) <= limit + 1 else [*lines[:limit], f"and {len(lines) - limit} more"]
