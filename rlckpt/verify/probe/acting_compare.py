"""Compare two agents' answers to the same questions. Needs neither Ray nor numpy."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

# Of float32 arithmetic done in another order, relative to the number's size where that exceeds 1.
TOLERANCE = 1e-4


class Difference(NamedTuple):
    subject: str  # A policy or an agent
    quantity: str
    size: float | None  # None: only one of the two releases reveals this quantity.

    @property
    def matters(self) -> bool:
        return self.size is not None and self.size > TOLERANCE

    def __str__(self) -> str:
        return f"{self.subject}: {self.quantity} differ by {self.size:.3g}"


def compare(expected: dict[str, Any], actual: dict[str, Any]) -> list[Difference]:
    """The largest difference in each quantity. One that is not numeric is 0 or infinite."""
    found = []
    for name in sorted({*expected["policies"], *actual["policies"]}):
        sides = [answers["policies"].get(name) for answers in (expected, actual)]
        if None in sides:
            found.append(Difference(f"policy {name}", "policies", math.inf))
            continue
        before, after = (side["answers"] for side in sides)
        for quantity in sorted({*before, *after}):
            both = quantity in before and quantity in after
            size = largest_difference(before[quantity], after[quantity]) if both else None
            found.append(Difference(f"policy {name}", quantity, size))
    mapped = {str(agent): policies for agent, policies in actual["agents"]}
    for agent, policies in expected["agents"]:
        same = mapped.get(str(agent)) == policies
        found.append(Difference(f"agent {agent}", "policies", 0.0 if same else math.inf))
    return found


def largest_difference(before: Any, after: Any) -> float:
    """Between two numbers, or two nests of lists of them."""
    if isinstance(before, list):
        if len(before) != len(after):
            return math.inf
        return max(map(largest_difference, before, after), default=0.0)
    if not (math.isfinite(before) and math.isfinite(after)):
        # Masked actions have infinite logits.
        return 0.0 if before == after else math.inf
    return float(abs(before - after) / max(1.0, abs(before)))
