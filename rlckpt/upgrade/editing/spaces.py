"""Whether one policy can play in another's place."""

from __future__ import annotations

from typing import Any

from rlckpt.agent.policy import Policy
from rlckpt.agent.spaces import Space
from rlckpt.formats.arrays import scalar
from rlckpt.formats.values import show


def fits(policy: Policy, other: Policy) -> bool:
    return _signature(policy) == _signature(other)


def described(policy: Policy) -> str:
    bounds = [f" from {show(low, 40)} to {show(high, 40)}" for low, high in _bounds(policy)]
    return f"observes {policy.observation_space} and acts in {policy.action_space}{''.join(bounds)}"


def _signature(policy: Policy) -> tuple[Any, ...]:
    """Bounds scale actions. Those of observations have no effect, and differ between gyms."""
    return _layout(policy.observation_space), _layout(policy.action_space), _bounds(policy)


def _layout(space: Space | None) -> Any:
    if space and space.parts:
        return space.kind, [(key, _layout(part)) for key, part in space.parts.items()]
    first = scalar(space.fields.get("start")) if space and space.kind == "Discrete" else None
    return str(space), first or 0


def _bounds(policy: Policy) -> list[tuple[Any, Any]]:
    boxes = policy.action_space.leaves if policy.action_space else []
    pairs = ((each.array("low"), each.array("high")) for each in boxes if each.kind == "Box")
    return [(low.flat(), high.flat()) for low, high in pairs if low and high]
