"""Adam's state for a stored policy, as arrays that stand beside the policy's own."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlckpt.agent.entries import Entries
from rlckpt.agent.policy import Optimizer
from rlckpt.formats.arrays import as_array, scalar
from rlckpt.formats.graph import Call
from rlckpt.networks import keras
from rlckpt.networks.description import Numbers, UnrecognisedError
from rlckpt.networks.model_v2 import CRITICS
from rlckpt.networks.old_stack import StoredPolicy
from rlckpt.networks.weights import to_numpy

FIELDS = ("step", "exp_avg", "exp_avg_sq")
BETAS = (0.9, 0.999)
State = dict[str, Numbers]
"""Of one parameter: each of FIELDS. Empty if it has never had a gradient."""

_SETTLED = 100_000  # steps, after which Adam's bias correction is gone
_GRAPH_ENDINGS = ("Adam", "Adam_1")


@dataclass(frozen=True)
class Moments:
    fields: dict[str, dict[str, Numbers]]
    """For each of FIELDS, an array like each variable. A step of 0 means no state."""
    groups: list[dict[str, Any]]
    """The settings of each optimizer, as far as they were stored."""

    def put(self, name: str, values: list[Any]) -> None:
        for field, value in zip(FIELDS, values, strict=True):
            numbers, shape = _numbers(value), self.fields[field][name].shape
            if value is None or (field != "step" and numbers.shape != shape):
                raise UnrecognisedError("has an optimizer that is not Adam over its weights")
            self.fields[field][name] = np.broadcast_to(numbers, shape)


def blank_moments(policy: StoredPolicy) -> Moments:
    zeros = {
        name: np.broadcast_to(np.float32(0), each.shape) for name, each in policy.variables.items()
    }
    return Moments({field: dict(zeros) for field in FIELDS}, [])


def read_moments(policy: StoredPolicy) -> Moments:
    """Blank if Ray saved none."""
    moments, stored = blank_moments(policy), policy.policy.tensorflow_optimizer
    if policy.blueprint.torch:
        if optimizers := policy.policy.optimizers:
            _torch(moments, policy, optimizers)
    elif isinstance(stored, dict | Call) and (named := Entries(stored)):
        _graph(moments, named)
    elif listed := stored.items if isinstance(stored, Call) else stored:
        _eager(moments, policy, listed)
    return moments


def settings_of(optimizer: Optimizer) -> dict[str, Any]:
    group = optimizer.groups[0]
    settings = {key: scalar(group.get(key)) for key in ("lr", "eps", "weight_decay")}
    return settings | {"betas": tuple(map(scalar, group.get("betas", BETAS)))}


def by_position(optimizer: Optimizer) -> list[State]:
    """Of each parameter of a torch Adam, in their order."""
    states = {scalar(slot): Entries(state) for slot, state in optimizer.moments.items()}
    if not all(field in state for state in states.values() for field in FIELDS):
        raise UnrecognisedError("has an optimizer that is not Adam over its weights")
    # Before torch 1.6, parameters went by their ids and not by their positions.
    listed = (states.get(scalar(slot)) for slot in optimizer.parameters)
    return [{field: _numbers(state[field]) for field in FIELDS if state} for state in listed]


def _numbers(value: Any) -> Numbers:
    array = None if isinstance(value, np.ndarray) else as_array(value)
    return to_numpy(array) if array else np.asarray(value)


def _torch(moments: Moments, policy: StoredPolicy, optimizers: list[Optimizer]) -> None:
    names = [name for name in policy.variables if not name.endswith("_const")]
    owners = ("action_model.", *CRITICS, "log_alpha") if policy.blueprint.family == "SAC" else ("",)
    owned = [*filter(None, ([n for n in names if n.startswith(owner)] for owner in owners))]
    if len(owned) != len(optimizers):
        raise UnrecognisedError(f"has {len(optimizers)} optimizers")
    for optimizer, parameters in zip(optimizers, owned, strict=True):
        states = by_position(optimizer)
        if any(states[len(parameters) :]):
            raise UnrecognisedError("has an optimizer with more parameters than its network")
        for name, state in zip(parameters, states, strict=False):
            if state:
                moments.put(name, [*state.values()])
        moments.groups.append(settings_of(optimizer))


def _graph(moments: Moments, stored: Entries) -> None:
    powers = [scalar(each) for name, each in stored.items() if name.endswith("/beta2_power")]
    if len(powers) != 1 or not any(name.endswith("/Adam") for name in stored):
        raise UnrecognisedError("has an optimizer that is not one Adam")
    step = round(math.log(powers[0], BETAS[1])) - 1 if powers[0] > 1e-30 else _SETTLED
    for name in moments.fields["step"]:
        pair = [
            v for end in _GRAPH_ENDINGS for k, v in stored.items() if k.endswith(f"{name}/{end}")
        ]
        if len(pair) == 2:
            moments.put(name, [step, *pair])


def _eager(moments: Moments, policy: StoredPolicy, stored: list[Any]) -> None:
    """Keras lists the step count, and the moments of all variables that get a gradient."""
    given = [each.func.state[2] for each in stored]
    roles = zip(policy.variables, keras.variable_names(policy.blueprint), strict=True)
    trained = [name for name, role in roles if not role.startswith(keras.UNUSED)]
    first, second = (
        [each["initial_value"] for each in given if re.search(rf"/{key}(/|:|$)", each["name"])]
        for key in "mv"
    )
    if not len(first) == len(second) == len(trained):
        raise UnrecognisedError("has an optimizer that is not Adam over its weights")
    for name, *pair in zip(trained, first, second, strict=True):
        moments.put(name, [given[0]["initial_value"], *pair])
