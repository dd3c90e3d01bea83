"""torch's optimizer state.

torch fills in the `param_groups` keys that it has added since a state was saved, and ignores those
that it does not know. What it does not mend is the type of a value.
"""

from __future__ import annotations

from typing import Any

from rlckpt.formats.arrays import as_array, scalar
from rlckpt.formats.graph import dig, mapping


def is_state(node: Any) -> bool:
    return isinstance(node, dict) and "state" in node and type(node.get("param_groups")) is list


def plain_settings(node: Any) -> bool:
    """Undo a restore in which Ray made arrays or tensors of `lr`, `betas`, `foreach` and the rest.

    Such a state loads, and then fails at the first step.
    """
    if not is_state(node):
        return False
    changed = False
    for group in map(mapping, node["param_groups"]):
        for key, value in group.items():
            items = value if isinstance(value, list | tuple) else [value]
            plain = [_plain(item) for item in items]
            if any(new is not old for new, old in zip(plain, items, strict=True)):
                group[key] = type(value)(plain) if items is value else plain[0]
                changed = True
    return changed


def float_steps(node: Any) -> bool:
    """Before 1.12, torch counted steps in an int.

    Ray would load that as an integer tensor, which torch's batched update refuses.
    """
    if not is_state(node):
        return False
    changed = False
    for state in map(mapping, mapping(node["state"]).values()):
        if type(step := scalar(state.get("step"))) is int:
            state["step"], changed = float(step), True
    return changed


def _plain(value: Any) -> Any:
    array = as_array(value)
    if array and not array.shape and array.dtype.startswith("|O"):
        return dig(array.data, 0)  # numpy.asarray(None)
    return scalar(value)
