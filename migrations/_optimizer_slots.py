"""An old-stack torch optimizer knows its parameters by position alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.rules import loss


def follow_parameters(
    checkpoint: Checkpoint, policy: agent.Policy, old: list[str], new: list[str]
) -> Iterator[Finding]:
    """Keep each moment with its parameter. `new` has some or all of `old`, in any order."""
    state = checkpoint[policy.file]
    if new != old and not _reorder(state.get("_optimizer_variables") or [], old, new):
        state["_optimizer_variables"] = []
        summary = f"the optimizer of {policy.id} starts afresh, as its parameters changed order"
        yield loss(summary, policy.file, name="optimizer-order")


def _reorder(optimizers: list[Any], old: list[str], new: list[str]) -> bool:
    """Whether it was clear which parameters each optimizer has."""
    # SAC has an optimizer for each of its networks, and a last one for its entropy coefficient.
    networks = [""] if len(optimizers) == 1 else ["action_model.", "q_net.", "twin_q_net."]
    owned = [[name for name in old if name.startswith(network)] for network in networks]
    if optimizers and not any(owned):
        return False
    for optimizer, names in zip(optimizers, filter(None, owned), strict=False):
        group, *others = optimizer["param_groups"]
        if others or len(group["params"]) != len(names):
            return False
        moments = dict(zip(names, map(optimizer["state"].get, group["params"]), strict=True))
        moved = [moments[name] for name in new if name in moments]
        group["params"] = group["params"][: len(moved)]
        slots = zip(group["params"], moved, strict=True)
        optimizer["state"] = {slot: held for slot, held in slots if held is not None}
    return True
