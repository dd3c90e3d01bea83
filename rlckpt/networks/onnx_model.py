"""An actor as an ONNX model: one step, for a batch of any size."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rlckpt.networks.description import (
    Activation,
    Actor,
    Conv,
    Dense,
    Layer,
    Lstm,
    Numbers,
    Parallel,
    Part,
    Shape,
    input_shape,
    output_shape,
)

OBSERVATION_PATHS = "observation_paths"
"""The metadata that gives, for each input of the observation, the keys that lead to its part."""
AGENTS = "agents"
"""The metadata that lists the agents, for a model that has the input `agent`."""

# Those of onnxruntime 1.11, so that old runtimes load it too.
_OPSET, _IR_VERSION = 15, 8
_OPERATORS = {
    "relu": "Relu",
    "tanh": "Tanh",
    "ELU": "Elu",
    "Sigmoid": "Sigmoid",
    "LeakyReLU": "LeakyRelu",
}


def build_model(actor: Actor, metadata: dict[str, str]) -> onnx.ModelProto:
    graph = _Policy(actor)
    body = helper.make_graph(graph.nodes, "policy", graph.inputs, graph.outputs, graph.constants)
    return finished(body, {name_for("obs", p): p.path for p in actor.observation}, metadata)


def finished(
    graph: onnx.GraphProto, paths: dict[str, Any], metadata: dict[str, str], opset: int = _OPSET
) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        graph, producer_name="rlckpt", opset_imports=opsets, ir_version=_IR_VERSION
    )
    helper.set_model_props(model, {**metadata, OBSERVATION_PATHS: json.dumps(paths, default=str)})
    return model


def value_info(name: str, dtype: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _type(dtype), ["batch", *shape])


def name_for(whole: str, part: Part) -> str:
    return ".".join(map(str, (whole, *part.path)))


class _Graph:
    """Values go by their names. Numbers and arrays given as operands become constants."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._numbers = count()

    def op(self, operator: str, *operands: str | Numbers | float, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        result = f"{operator}_{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def input(self, name: str, shape: Shape, dtype: str = "<f4") -> str:
        self.inputs.append(value_info(name, dtype, shape))
        return name

    def output(self, name: str, value: str, shape: Shape, dtype: str = "<f4") -> None:
        shaped = self.reshape(value, *shape)
        self.nodes.append(helper.make_node("Cast", [shaped], [name], to=_type(dtype)))
        self.outputs.append(value_info(name, dtype, shape))

    def cast(self, value: str, dtype: str = "<f4") -> str:
        return self.op("Cast", value, to=_type(dtype))

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, np.array([-1, *shape], np.int64))

    def columns(self, value: str, start: int, width: int) -> str:
        return self.op(
            "Slice", value, *(np.array([n], np.int64) for n in (start, start + width, 1))
        )

    def join(self, values: list[str]) -> str:
        return self.op("Concat", *values, axis=1) if values[1:] else values[0]

    def clip(self, value: str, low: Numbers | float, high: Numbers | float) -> str:
        return self.op("Min", self.op("Max", value, low), high)

    def _constant(self, numbers: Numbers | float) -> str:
        array = numbers if isinstance(numbers, np.ndarray) else np.array(numbers, np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant_{next(self._numbers)}"))
        return self.constants[-1].name


class _Policy(_Graph):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor, self.network = actor, actor.network
        self.states: dict[str, tuple[str, int]] = {}
        for part in actor.observation:
            self.input(name_for("obs", part), part.shape, part.dtype)
        trunk = self.network.trunk
        features = self._layers(trunk, *self._observation(actor.observation, trunk))
        inputs = self._distribution_inputs(features)
        greedy = self._greedy(inputs)
        self._outputs(greedy, inputs)

    def _observation(self, parts: list[Part], layers: list[Layer]) -> tuple[str, Shape]:
        shape = input_shape(parts, layers)
        if layers and isinstance(layers[0], Parallel):
            return "", shape
        value, normalizer = name_for("obs", parts[0]), self.actor.filter
        if parts[0].path or parts[0].counts:
            value = self.join([self._flat(name_for("obs", part), part) for part in parts])
        value = self.reshape(value, *shape)
        if normalizer:  # In double precision, as numpy does it.
            value = self.op("Sub", self.cast(value, "<f8"), normalizer.shift.reshape(shape))
            value = self.cast(self.op("Div", value, normalizer.scale.reshape(shape)))
            if normalizer.clip:
                value = self.clip(value, -normalizer.clip, normalizer.clip)
        return self.cast(value), shape

    def _flat(self, value: str, part: Part) -> str:
        value = self.reshape(value, part.size)
        if not part.counts:
            return self.cast(value)
        owners = np.repeat(np.arange(part.size, dtype=np.int64), part.counts)
        choices = np.concatenate([np.arange(n, dtype=np.int64) for n in part.counts])
        spread = self.op("Gather", self.cast(value, "<i8"), owners, axis=1)
        return self.cast(self.op("Equal", spread, choices))

    def _layers(self, layers: list[Layer], value: str, shape: Shape) -> tuple[str, Shape]:
        """Its result is flat."""
        if len(shape) == 3:
            value = self.op("Transpose", value, perm=[0, 3, 1, 2])
        for layer, following in zip(layers, [*layers[1:], None], strict=False):
            match layer:
                case Dense(weight, bias, function):
                    value = self._activate(self.op("Gemm", value, weight, bias, transB=1), function)
                case Conv():
                    value = self._convolve(layer, value, shape, not isinstance(following, Conv))
                case Lstm():
                    value = self._recur(layer, value)
                case Parallel(branches):
                    ends = [self._layers(ls, *self._observation([p], ls)) for p, ls in branches]
                    value = self.join([end for end, _ in ends])
            shape = output_shape([layer], shape)
        return value, (math.prod(shape),)

    def _activate(self, value: str, function: Activation) -> str:
        if function == "swish":
            return self.op("Mul", value, self.op("Sigmoid", value))
        return value if function == "linear" else self.op(_OPERATORS[function], value)

    def _convolve(self, layer: Conv, value: str, shape: Shape, last: bool) -> str:
        amounts = layer.padding(shape)
        pads = [n // 2 for n in amounts] + [n - n // 2 for n in amounts]
        value = self.op("Conv", value, layer.weight, layer.bias, strides=layer.strides, pads=pads)
        value = self._activate(value, layer.activation)
        if last and not layer.channels_first:
            value = self.op("Transpose", value, perm=[0, 2, 3, 1])
        return self.op("Flatten", value) if last else value

    def _recur(self, layer: Lstm, value: str) -> str:
        size, given = layer.size, [value]
        hidden, cell = self.input("state_h", (size,)), self.input("state_c", (size,))
        if layer.action_width:
            parts, start = self.actor.action, 0
            previous = self.input("state_action", (sum(part.size for part in parts),))
            for part in parts:
                given.append(self._flat(self.columns(previous, start, part.size), part))
                start += part.size
        if layer.takes_reward:
            reward, limit = self.reshape(self.input("reward", ()), 1), self.actor.reward_clip
            if limit is True:
                reward = self.op("Sign", reward)
            elif limit:
                reward = self.clip(reward, -abs(limit), abs(limit))
            given.append(reward)
        weight, bias = np.hstack(layer.tensors[:2]), layer.tensors[2] + layer.tensors[3]
        gates = self.op("Gemm", self.join([*given, hidden]), weight, bias, transB=1)
        admit, keep, new, show = (
            self.op(function, self.columns(gates, index * size, size))
            for index, function in enumerate(("Sigmoid", "Sigmoid", "Tanh", "Sigmoid"))
        )
        cell = self.op("Add", self.op("Mul", keep, cell), self.op("Mul", admit, new))
        hidden = self.op("Mul", show, self.op("Tanh", cell))
        self.states = {"state_h": (hidden, size), "state_c": (cell, size)}
        return hidden

    def _distribution_inputs(self, features: tuple[str, Shape]) -> str:
        network, part = self.network, self.actor.action[0]
        value, (width,) = self._layers(network.head, *features)
        if network.kind == "q":
            return self._q_values(value, features)
        if network.kind == "deterministic":
            low, high = (bound.astype(np.float32) for bound in part.bounds or ())
            if np.isfinite(high - low).any():
                value = self.op("Sigmoid", self.op("Mul", value, 2.0))
                value = self.op("Add", self.op("Mul", value, high - low), low)
        if network.log_std is not None:
            log_std = self.op("Expand", network.log_std, self.op("Shape", value))
            value, width = self.join([value, log_std]), 2 * width
        if math.isfinite(network.log_std_limit):
            limit = np.repeat(np.array([np.inf, network.log_std_limit], np.float32), width // 2)
            value = self.clip(value, -limit, limit)
        return value

    def _q_values(self, value: str, features: tuple[str, Shape]) -> str:
        low, high, atoms = self.network.support
        value = self.reshape(value, self.actor.action[0].width, atoms)
        if self.network.value_head is not None:
            state, (width,) = self._layers(self.network.value_head, *features)
            value = self.op("Sub", value, self.op("ReduceMean", value, axes=[1]))
            shape = (1, width) if width <= atoms else (width // atoms, atoms)
            value = self.op("Add", self.reshape(state, *shape), value)
        if atoms > 1:
            support = np.linspace(low, high, atoms, dtype=np.float32)[:, None]
            value = self.op("MatMul", self.op("Softmax", value, axis=-1), support)
        return self.op("Flatten", value)

    def _greedy(self, inputs: str) -> list[str]:
        """Each part of the action as the network means it, before it is fitted to its bounds."""
        chosen, start = [], 0
        for part in self.actor.action:
            best = []
            for choices in part.counts:
                best.append(self.op("ArgMax", self.columns(inputs, start, choices), axis=1))
                start += choices
            if not part.counts:
                mean = self.columns(inputs, start, part.size)
                best.append(self.op("Tanh", mean) if self.network.kind == "squashed" else mean)
                start += part.size * (1 if self.network.kind == "deterministic" else 2)
            chosen.append(self.join(best))
        self.input_count = start
        return chosen

    def _rescale(self, value: str, part: Part) -> str:
        if part.bounds is None:
            return value
        low, high = (bound.astype(np.float32).ravel() for bound in part.bounds)
        if unsquashes := self.actor.unsquashes and part.finite_bounds.all():
            value = self.op("Mul", self.op("Add", value, 1.0), high - low)
            value = self.op("Add", self.op("Div", value, 2.0), low)
        return self.clip(value, low, high) if unsquashes or self.actor.clips else value

    def _outputs(self, greedy: list[str], inputs: str) -> None:
        parts = self.actor.action
        size, composite = sum(part.size for part in parts), bool(parts[0].path)
        final = list(map(self._rescale, greedy, parts))
        if composite:
            self.output("action", self.join(list(map(self.cast, final))), (size,))
        else:
            self.output("action", final[0], parts[0].shape, parts[0].dtype)
        self.output("distribution_inputs", inputs, (self.input_count,))
        if any(each.name == "state_action" for each in self.inputs):
            self.states["state_action"] = self.join(list(map(self.cast, greedy))), size
        for name, (value, width) in self.states.items():
            self.output(f"next_{name}", value, (width,))
        for value, part in zip(final, parts * composite, strict=False):
            self.output(name_for("action", part), value, part.shape, part.dtype)


def _type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
