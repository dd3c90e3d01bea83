"""torch's optimizer state.

torch fills in the `param_groups` keys that it has added since a state was saved, and ignores those
that it does not know. What it does not mend is the type of a value.
"""

from __future__ import annotations

from typing import Any

from rlckpt.agent.policy import Optimizer
from rlckpt.formats.arrays import as_array, scalar
from rlckpt.formats.graph import Call


def make_settings_plain(optimizer: Optimizer) -> None:
    """Undo a restore in which Ray made arrays or tensors of `lr`, `betas`, `foreach` and the rest.

    Such a state loads, and then fails at the first step.
    """
    for group in optimizer.groups:
        for key, value in group.stored.items():
            if type(value) is Call:
                group[key] = _plain(value)
            elif type(value) in (list, tuple) and Call in map(type, value):
                group[key] = type(value)(map(_plain, value))


def count_steps_in_floats(optimizer: Optimizer) -> None:
    """Before 1.12, torch counted steps in an int.

    Ray would load that as an integer tensor, which torch's batched update refuses.
    """
    for moments in map(optimizer.moments.part, optimizer.moments):
        if type(step := scalar(moments.get("step"))) is int:
            moments["step"] = float(step)


def _plain(value: Any) -> Any:
    array = as_array(value)
    if array and not array.shape and array.dtype.startswith("|O"):
        return array.data[0]  # numpy.asarray(None)
    return scalar(value)
