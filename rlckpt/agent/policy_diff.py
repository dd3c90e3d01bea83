"""Whether two checkpoints hold the same spaces and weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rlckpt.agent.policy import Policy
from rlckpt.agent.spaces import Space
from rlckpt.formats.arrays import Array, payload, scalar
from rlckpt.formats.blob import Blob
from rlckpt.formats.values import same


@dataclass(frozen=True)
class PolicyDifference:
    id: str
    same_spaces: bool
    same_weights: bool
    summary: str


def compare_policies(first: list[Policy], second: list[Policy]) -> list[PolicyDifference]:
    left, right = ({policy.id: policy for policy in side} for side in (first, second))
    return [
        _compare(left[name], right[name])
        if name in left and name in right
        else PolicyDifference(name, False, False, f"only in {'A' if name in left else 'B'}")
        for name in {**left, **right}
    ]


def _compare(first: Policy, second: Policy) -> PolicyDifference:
    spaces = [
        f"{what} differ ({a} -> {b})" if str(a) != str(b) else f"{what} differ in bounds or type"
        for what, a, b in (
            ("observations", first.observation_space, second.observation_space),
            ("actions", first.action_space, second.action_space),
        )
        if _outline(a) != _outline(b)
    ]
    a, b = first.weights, second.weights
    weights, equal = "same weights", True
    if a.keys() != b.keys():
        equal = len(a) == len(b) and all(map(same_array, a.values(), b.values()))
        weights = f"weights differ: {len(a.keys() ^ b.keys())} are on one side only"
        weights = "same weights, under other names" if equal else weights
    elif unequal := [name for name in a if not same_array(a[name], b[name])]:
        reshaped = sum(a[name].shape != b[name].shape for name in unequal)
        weights, equal = f"{len(unequal)} of {len(a)} weights differ", False
        weights += f", {reshaped} of them in shape" if reshaped else ""
    summary = "; ".join([*(spaces or ["same spaces"]), weights])
    return PolicyDifference(first.id, not spaces, equal, summary)


def _outline(space: Space | None) -> Any:
    if space is None:
        return None
    arrays = (space.array(name) for name in ("low", "high", "nvec"))
    return (
        str(space),
        scalar(space.fields.get("start")) or 0 if space.kind == "Discrete" else 0,
        [array and (array.dtype, payload(array.data)) for array in arrays],
        [_outline(part) for part in space.parts.values()],
    )


def same_array(first: Array, second: Array) -> bool:
    if (first.dtype, first.shape, first.fortran) != (second.dtype, second.shape, second.fortran):
        return False
    held = (array.data for array in (first, second))
    return same(*(data if isinstance(data, Blob) else Blob.of(payload(data)) for data in held))
