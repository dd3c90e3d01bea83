"""An actor's network as the weights and model config of a default RLModule of Ray 2.40."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from rlckpt.networks.description import (
    Conv,
    Dense,
    Layer,
    Lstm,
    Network,
    Numbers,
    Part,
    UnrecognisedError,
    input_shape,
    output_shape,
)
from rlckpt.networks.rl_module import DEFAULT_LOG_STD_LIMIT, LOG_STD_LIMIT, OBSERVATION_SHAPE
from rlckpt.networks.weights import LSTM_TENSORS

CRITICS = ("qf", "qf_twin")
_TARGETS = {
    "APPO": ("_old_", ("encoder.", "pi.")),
    "DQN": ("_target_", ("encoder.", "af.", "vf.")),
    "SAC": ("target_", ("qf",)),
}


def key_order(parts: list[Part]) -> Numbers:
    """Where each flattened number comes from, once a Dict's parts go in the order of their keys."""
    starts = accumulate((part.width for part in parts), initial=0)
    places = sorted(zip(parts, starts, strict=False), key=lambda place: place[0].path)
    return np.concatenate([np.arange(start, start + part.width) for part, start in places])


class Module:
    """It only renames and rearranges, so an optimizer's moments can take the same way."""

    def __init__(self, network: Network, observation: list[Part], algorithm: str) -> None:
        self.parameters: dict[str, Numbers] = {}
        """In the order by which torch numbers them."""
        self.model: dict[str, Any] = {}
        self.input_layers: list[str] = []
        """The dense layers that see the observation."""
        self._constants: dict[str, Numbers] = {}
        self._observation, self._algorithm = observation, algorithm
        if algorithm == "DQN":
            self._dqn(network)
        elif algorithm == "SAC":
            self._sac(network)
        else:
            self._actor_critic(network)

    def state(self) -> dict[str, Numbers]:
        """With the target networks, which the old stack did not store but copied on loading."""
        own = self.parameters | self._constants
        prefix, copied = _TARGETS.get(self._algorithm, ("", ()))
        return own | {prefix + name: each for name, each in own.items() if name.startswith(copied)}

    def _actor_critic(self, network: Network) -> None:
        if self._algorithm == "BC":
            self._encoder("encoder", network.trunk)
            self._policy_head(network)
            return
        self.model["vf_share_layers"] = network.value_trunk is None
        if network.value_trunk is None:
            self._encoder("encoder.encoder", network.trunk)
        else:
            self._encoder("encoder.actor_encoder", network.trunk)
            self._encoder("encoder.critic_encoder", network.value_trunk)
        self._policy_head(network)
        self._head("vf", network.value_head or [])

    def _dqn(self, network: Network) -> None:
        if network.value_head is not None and network.support[2] > 1:
            raise UnrecognisedError("has a dueling head with a value for each atom")
        self._encoder("encoder", network.trunk)
        self._head("af", network.head)
        if network.value_head is not None:
            self._head("vf", network.value_head)

    def _sac(self, network: Network) -> None:
        self._encoder("pi_encoder", network.trunk)
        if "fcnet_hiddens" not in self.model or network.log_std is not None:
            raise UnrecognisedError("is a SAC actor with convolutions or free_log_std")
        self._head("pi", network.head)
        dense = all(isinstance(layer, Dense) for each in network.critics for layer in each)
        if dense and all(_outline(c[:-1]) == _outline(network.trunk) for c in network.critics):
            for name, critic in zip(CRITICS, network.critics, strict=False):
                self._encoder(f"{name}_encoder", critic[:-1])
                self._head(name, critic[-1:])

    def _policy_head(self, network: Network) -> None:
        self.model["free_log_std"] = network.log_std is not None
        if network.log_std is not None:
            self.parameters["pi.log_std"] = network.log_std
        self.model[LOG_STD_LIMIT] = network.log_std_limit
        self._head("pi", network.head, network.log_std_limit)

    def _encoder(self, name: str, layers: list[Layer]) -> None:
        if layers and isinstance(lstm := layers[-1], Lstm):
            self._encoder(f"{name}.tokenizer", layers[:-1])
            self._lstm(f"{name}.lstm", lstm, layers[:-1])
        elif layers and len(convs := [c for c in layers if isinstance(c, Conv)]) == len(layers):
            self._convolutions(f"{name}.net.0.cnn", convs)
        elif layers and isinstance(first := layers[0], Dense):
            weight = _reordered(first.weight, key_order(self._observation))
            self._hidden("fcnet", layers)
            self._dense(name, [replace(first, weight=weight), *layers[1:]])
            self.input_layers.append(f"{name}.net.mlp.0")
        else:
            raise UnrecognisedError("has no hidden layer, or a branch for each part of its input")

    def _convolutions(self, name: str, layers: list[Conv]) -> None:
        if self._observation[0].path:
            raise UnrecognisedError("has its image inside a Dict or Tuple")
        filters, index = [], -1
        for layer in layers:
            channels, _, *kernel = layer.weight.shape
            padding = "same" if layer.padded else "valid"
            filters.append([channels, kernel, list(layer.strides), padding])
            # Padding and activations take up positions too.
            index += 1 + layer.padded
            self._add(f"{name}.{index}", layer)
            index += layer.activation != "linear"
        self._set(conv_filters=filters, conv_activation=layers[0].activation)

    def _lstm(self, name: str, layer: Lstm, below: list[Layer]) -> None:
        weight, *others = layer.tensors
        shape = input_shape(self._observation, below)
        if isinstance(below[-1], Conv) and below[-1].channels_first:
            height, width, channels = output_shape(below, shape)
            order = np.arange(channels * height * width).reshape(channels, height, width)
            weight = _reordered(weight, order.transpose(1, 2, 0).ravel())
        if layer.previous_width:
            self._set(lstm_use_prev_action=bool(layer.action_width), **{OBSERVATION_SHAPE: shape})
            self._set(lstm_use_prev_reward=layer.takes_reward)
        for tensor, numbers in zip(LSTM_TENSORS, (weight, *others), strict=True):
            self.parameters[f"{name}.{tensor}"] = numbers
        self._set(use_lstm=True, lstm_cell_size=layer.size)

    def _head(self, name: str, layers: list[Layer], limit: float = DEFAULT_LOG_STD_LIMIT) -> None:
        if not layers or _outline(layers)[-1][1] != "linear":
            raise UnrecognisedError("does not end in a linear layer")
        self._hidden("head_fcnet", layers[:-1])
        self._constants[f"{name}.{LOG_STD_LIMIT}_const"] = np.array([limit], np.float32)
        self._dense(name, layers)

    def _hidden(self, key: str, layers: list[Layer]) -> None:
        outline = _outline(layers)
        self._set(**{f"{key}_hiddens": [size for size, _ in outline]})
        for _, function in outline:
            self._set(**{f"{key}_activation": function})

    def _dense(self, name: str, layers: list[Layer]) -> None:
        index = 0
        for layer in layers:
            assert isinstance(layer, Dense)
            self._add(f"{name}.net.mlp.{index}", layer)
            index += 1 + (layer.activation != "linear")

    def _add(self, name: str, layer: Dense | Conv) -> None:
        self.parameters |= {f"{name}.weight": layer.weight, f"{name}.bias": layer.bias}

    def _set(self, **settings: Any) -> None:
        """One model config describes all of a module's encoders, and all of its heads."""
        for key, value in settings.items():
            if self.model.setdefault(key, value) != value:
                raise UnrecognisedError(f"would need two values of {key}")


def _reordered(weight: Numbers, order: Numbers) -> Numbers:
    """Any further inputs stay last: a critic's action, or an LSTM's previous step."""
    return weight[:, np.r_[order, order.size : weight.shape[1]]]


def _outline(layers: list[Layer]) -> list[tuple[int, str]]:
    outline = [(math.prod(x.bias.shape), str(x.activation)) for x in layers if isinstance(x, Dense)]
    if len(outline) != len(layers):
        raise UnrecognisedError("mixes dense layers with others in one encoder")
    return outline
