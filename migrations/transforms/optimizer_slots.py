"""An old-stack torch optimizer knows its parameters by position alone."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.policy import Optimizer
from rlckpt.findings import Finding
from rlckpt.rules import change, loss


def follow_parameters(policy: WorkerPolicy, old: list[str], new: list[str]) -> Iterator[Finding]:
    """Keep each moment with its parameter. `new` has some or all of `old`, in any order."""
    if new == old or _reorder(policy.optimizers, old, new):
        yield change("keep each of the optimizer's moments with its parameter")
    else:
        policy.forget_optimizers()
        summary = f"the optimizer of {policy.id} starts afresh, as its parameters changed order"
        yield loss(summary, name="optimizer-order")


def _reorder(optimizers: list[Optimizer], old: list[str], new: list[str]) -> bool:
    """Whether it was clear which parameters each optimizer has."""
    # SAC has an optimizer for each of its networks, and a last one for its entropy coefficient.
    networks = [""] if len(optimizers) == 1 else ["action_model.", "q_net.", "twin_q_net."]
    owned = [[name for name in old if name.startswith(network)] for network in networks]
    if optimizers and not any(owned):
        return False
    for optimizer, names in zip(optimizers, filter(None, owned), strict=False):
        numbers = optimizer.parameters
        if optimizer.groups[1:] or len(numbers) != len(names):
            return False
        moments = dict(zip(names, map(optimizer.moments.get, numbers), strict=True))
        moved = [moments[name] for name in new if name in moments]
        slots = zip(numbers, moved, strict=False)
        kept = {number: held for number, held in slots if held is not None}
        optimizer.set_parameters(numbers[: len(moved)], kept)
    return True
