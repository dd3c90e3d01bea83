"""What a policy computes, in terms that belong to no framework and no API stack."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[Any]
Shape = tuple[int, ...]
Activation = Literal["linear", "relu", "tanh", "swish", "ELU", "Sigmoid", "LeakyReLU"]
"""Spelled as the new stack's model config takes them."""


class UnrecognisedError(Exception):
    """Something that cannot be described or written exactly. The text follows "the policy"."""


class IncompleteError(UnrecognisedError):
    """The checkpoint lacks a part of the policy, so no way of running it gives the same agent."""


@dataclass(frozen=True)
class Part:
    """One leaf of an observation or action space."""

    path: tuple[Any, ...]
    """The keys and indices that lead to it. Empty for a space that is not composite."""
    shape: Shape
    dtype: str
    counts: tuple[int, ...] = ()
    """For a discrete one, how many values each element takes."""
    bounds: tuple[Numbers, Numbers] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """Once it is flattened, with one-hot vectors for discrete elements."""
        return sum(self.counts) or self.size

    @property
    def finite_bounds(self) -> Numbers:
        """Whether each low and each high is finite."""
        return np.isfinite(self.bounds or ())


@dataclass(frozen=True)
class Filter:
    """Running statistics, by which an observation is normalized."""

    count: int
    mean: Numbers
    squares: Numbers
    """The sum of squared differences from the mean."""
    shift: Numbers
    scale: Numbers
    """With `shift`: the filter gives `(x - shift) / scale`."""
    centres: bool
    scales: bool
    clip: float | None
    by_parts: bool = False
    """Whether it takes a Dict or Tuple as it is. Its numbers are then all Boxes' in a row."""


@dataclass(frozen=True)
class Dense:
    weight: Numbers
    """Outputs by inputs."""
    bias: Numbers
    activation: Activation


@dataclass(frozen=True)
class Conv:
    weight: Numbers
    """Outputs by inputs by height by width."""
    bias: Numbers
    activation: Activation
    strides: tuple[int, int]
    padded: bool
    channels_first: bool = False
    """The order in which its output is flattened, if it is the last convolution."""

    def padding(self, shape: Shape) -> list[int]:
        """How much is added along the height, and along the width."""
        sides = zip(shape, self.weight.shape[2:], self.strides, strict=False)
        amounts = [((n - 1) // step * step + kernel - n) * self.padded for n, kernel, step in sides]
        if min(amounts) < 0:
            raise UnrecognisedError("has a convolution whose stride exceeds its kernel")
        return amounts


@dataclass(frozen=True)
class Lstm:
    tensors: tuple[Numbers, ...]
    """Weights for the input and the state, then their biases. Gates: in, forget, cell, out."""
    action_width: int = 0
    """Of the previous action, where that is appended to its input."""
    takes_reward: bool = False

    @property
    def size(self) -> int:
        return len(self.tensors[1]) // 4

    @property
    def previous_width(self) -> int:
        """How many of its inputs come from the previous step."""
        return self.action_width + self.takes_reward


@dataclass(frozen=True)
class Parallel:
    """Layers for each part of the observation, whose outputs are joined."""

    branches: list[tuple[Part, list[Layer]]]


Layer = Dense | Conv | Lstm | Parallel


@dataclass(frozen=True)
class Network:
    kind: Literal["policy", "squashed", "q", "deterministic"]
    """What the head gives: a distribution, a Gaussian to squash, Q-values, or the action."""
    trunk: list[Layer]
    head: list[Layer]
    value_trunk: list[Layer] | None = None
    """None where the value head shares the trunk."""
    value_head: list[Layer] | None = None
    """For Q-values: the state's half of a dueling head."""
    log_std: Numbers | None = None
    """Where it does not depend on the observation."""
    log_std_limit: float = math.inf
    support: tuple[float, float, int] = (0.0, 0.0, 1)
    """Of distributional Q-values: the lowest, the highest, and how many atoms."""
    critics: list[list[Layer]] = field(default_factory=list)

    @property
    def lstm(self) -> Lstm | None:
        return next((layer for layer in self.trunk if isinstance(layer, Lstm)), None)


@dataclass(frozen=True)
class Actor:
    """The whole way from a raw observation to the action that the environment gets."""

    observation: list[Part]
    """In the order in which they are flattened."""
    filter: Filter | None
    network: Network
    action: list[Part]
    unsquashes: bool
    """Only a part that is bounded on all sides."""
    clips: bool
    reward_clip: float | bool = False
    """For an LSTM that takes the reward: a limit, or True for its sign alone."""
    notes: list[str] = field(default_factory=list)


def input_shape(parts: list[Part], layers: list[Layer]) -> Shape:
    """Only a convolution takes the observation as it is."""
    if layers and isinstance(layers[0], Conv) and len(parts) == 1:
        return parts[0].shape
    return (sum(part.width for part in parts),)


def output_shape(layers: list[Layer], shape: Shape) -> Shape:
    """Also the proof that the layers fit together."""
    for layer in layers:
        width = math.prod(shape)
        match layer:
            case Dense(weight, bias):
                fits, shape = weight.shape == (bias.size, width), (bias.size,)
            case Conv(weight, bias, _, strides):
                fits = len(shape) == 3 and weight.shape[:2] == (bias.size, shape[-1])
                sides = zip(shape, layer.padding(shape), weight.shape[2:], strides, strict=False)
                shape = (*((n + pad - k) // step + 1 for n, pad, k, step in sides), bias.size)
            case Lstm(tensors):
                gates, shape = 4 * layer.size, (layer.size,)
                wanted = [(gates, width + layer.previous_width), (gates, layer.size)]
                fits = [each.shape for each in tensors] == [*wanted, (gates,), (gates,)]
            case Parallel(branches):
                ends = (output_shape(each, input_shape([part], each)) for part, each in branches)
                fits, shape = True, (sum(map(math.prod, ends)),)
        if not fits or min(shape) < 1:
            raise UnrecognisedError("has weights that do not fit its spaces and model config")
    return shape
