"""Stored weights as numpy arrays, and as layers, with an account of which were understood."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from rlckpt.agent.policy import Policy
from rlckpt.formats.arrays import Array, payload, scalar
from rlckpt.formats.blob import FormatError
from rlckpt.formats.values import show
from rlckpt.networks.description import (
    Activation,
    Conv,
    Dense,
    Layer,
    Lstm,
    Numbers,
    Part,
    Shape,
    UnrecognisedError,
)

LSTM_TENSORS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")

_ACTIVATIONS: dict[str, Activation] = {name.lower(): name for name in get_args(Activation)}
_ACTIVATIONS |= {"none": "linear", "silu": "swish"}
# Of Ray's default convolutions, by image size. Their kernels and channels show in the weights.
_DEFAULT_STRIDES: dict[Shape, list[Any]] = {
    (480, 640): [(14, 18), 4, 1],
    (240, 320): [(7, 9), 4, 1],
    (96, 96): [4, 2, 2],
    (84, 84): [4, 2, 1],
    (64, 64): [2, 2, 2, 2],
    (42, 42): [2, 2, 1],
    (10, 10): [2, 2],
}


def to_numpy(array: Array) -> Numbers:
    if array.dtype[1] not in "biuf":
        raise FormatError(f"an array of {array.dtype} holds no plain numbers")
    try:
        flat = np.frombuffer(payload(array.data), array.dtype)
        return flat.reshape(array.shape, order="F" if array.fortran else "C")
    except (ValueError, TypeError) as error:
        raise FormatError(f"an array is damaged: {error}") from error


def to_array(numbers: Numbers) -> Array:
    return Array(numbers.dtype.str, numbers.shape, numbers.tobytes())


def unread_arrays(policy: Policy) -> dict[str, Array]:
    policy.unpack()
    return policy.weights


def stored_arrays(policy: Policy) -> dict[str, Numbers]:
    return {name: to_numpy(array) for name, array in unread_arrays(policy).items()}


def activation(name: Any) -> Activation:
    if (name is None or isinstance(name, str)) and str(name).lower() in _ACTIVATIONS:
        return _ACTIVATIONS[str(name).lower()]
    raise UnrecognisedError(f"uses the activation {show(name, 60)}")


def filters_of(model: Mapping[str, Any], image: Shape) -> list[Any]:
    """The model config's convolutions, each as (channels, kernel, stride, optional padding)."""
    sizes = (size for size in _DEFAULT_STRIDES if size in (image[:2], image[1:]))
    defaults = [(None, None, stride) for stride in _DEFAULT_STRIDES.get(next(sizes, ()), ())]
    return list(model.get("conv_filters") or defaults)


class Weights:
    """Hands each array out once. Any that is left at the end is a part that nobody knows."""

    def __init__(self, arrays: Mapping[str, Numbers]) -> None:
        self._left = dict(arrays)

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._left)

    def take(self, name: str) -> Numbers:
        if name not in self._left:
            raise UnrecognisedError(f"lacks the weight {name}")
        return self._left.pop(name).astype(np.float32, copy=False)

    def optional(self, name: str) -> Numbers | None:
        return self.take(name) if name in self._left else None

    def ignore(self, *prefixes: str) -> None:
        self._left = {
            name: each for name, each in self._left.items() if not name.startswith(prefixes)
        }

    def finish(self) -> None:
        if self._left:
            name = show(next(iter(self._left)), 80)
            raise UnrecognisedError(f"has the weight {name}, which no known layer accounts for")

    def dense(self, prefix: str, hidden: Any, last: Any = ...) -> list[Layer]:
        """The layers under `prefix`, with their activations. A 1x1 convolution counts as one."""
        pairs = self._pairs(prefix, 2) or self._pairs(prefix, 4)
        names = [hidden] * (len(pairs) - 1) + [hidden if last is ... else last]
        return [
            Dense(weight[:, :, 0, 0] if weight.shape[2:] == (1, 1) else weight, bias, activation(f))
            for (weight, bias), f in zip(pairs, names, strict=False)
        ]

    def convolutions(
        self, prefix: str, filters: list[Any], function: Any, channels_first: bool = False
    ) -> list[Layer]:
        """The first of those under `prefix`: one for each of `filters`."""
        pairs = self._pairs(prefix, 4, len(filters))
        if not pairs or len(pairs) != len(filters):
            raise UnrecognisedError("has convolutions that do not fit its conv_filters")
        layers: list[Layer] = []
        for (weight, bias), (_, _, stride, *padding) in zip(pairs, filters, strict=True):
            steps = stride if isinstance(stride, list | tuple) else (stride, stride)
            down, across = (int(scalar(step)) for step in steps)
            padded = padding in ([], ["same"])
            layers.append(
                Conv(weight, bias, activation(function), (down, across), padded, channels_first)
            )
        return layers

    def lstm(self, prefix: str, fed: Mapping[str, Any], action: list[Part]) -> Lstm:
        """`fed` is the model config that says what it takes from the previous step."""
        tensors = tuple(self.take(prefix + name) for name in LSTM_TENSORS)
        action_width = sum(part.width for part in action) * bool(fed.get("lstm_use_prev_action"))
        return Lstm(tensors, action_width, bool(fed.get("lstm_use_prev_reward")))

    def _pairs(self, prefix: str, rank: int, most: int | None = None) -> list[tuple[Numbers, ...]]:
        stems = [
            name.removesuffix("weight")
            for name, array in self._left.items()
            if name.startswith(prefix) and name.endswith(".weight") and array.ndim == rank
        ]
        stems.sort(key=lambda stem: [int(number) for number in re.findall(r"\d+", stem)])
        return [(self.take(f"{stem}weight"), self.take(f"{stem}bias")) for stem in stems[:most]]
