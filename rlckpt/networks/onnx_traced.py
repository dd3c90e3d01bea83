"""A graph that torch traced, as a model with the same interface as any other export."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from rlckpt.networks.onnx_model import AGENTS, finished, value_info

Tensors = Mapping[str, tuple[str, list[int]]]
"""By name: the type, and the shape of one row."""


def interface(graph: onnx.GraphProto, inputs: Tensors, outputs: Tensors) -> onnx.GraphProto:
    """Every part of the observation is an input, but only the state that bears on the action."""
    wanted = [name for name in outputs if not name.startswith("next_")]
    while True:
        needed = _needed(graph, wanted)
        following = [f"next_{name}" for name in inputs if name in needed]
        if not (further := [name for name in following if name in outputs and name not in wanted]):
            break
        wanted += further
    # Each state and its successor stand in the same order.
    taken = [name for name in inputs if name in needed or name.partition(".")[0] == "obs"]
    taken.sort(key=lambda name: (name == "reward", name == "agent"))
    states = [f"next_{name}" for name in taken if name.startswith("state_")]
    given = [*wanted[:2], *states, *(name for name in wanted if name.startswith("action."))]
    return helper.make_graph(
        [node for node in graph.node if needed.intersection(node.output)],
        "policy",
        [value_info(name, *inputs[name]) for name in taken],
        [value_info(name, *outputs[name]) for name in given],
        [each for each in graph.initializer if each.name in needed],
    )


def row_by_row(graph: onnx.GraphProto) -> onnx.GraphProto:
    """For a graph that only works on a batch of one."""
    inner = compose.add_prefix_graph(graph, "row/")
    nodes = [
        *(helper.make_node("Unsqueeze", [f"in/{x.name}", "axis"], [x.name]) for x in inner.input),
        *inner.node,
        *(helper.make_node("Squeeze", [x.name, "axis"], [f"out/{x.name}"]) for x in inner.output),
    ]
    rows = (
        [helper.make_tensor_value_info(f"{side}/{x.name}", _type(x), None) for x in values]
        for side, values in (("in", inner.input), ("out", inner.output))
    )
    axis = numpy_helper.from_array(np.zeros(1, np.int64), "axis")
    body = helper.make_graph(nodes, "row", next(rows), next(rows), [axis, *inner.initializer])
    inputs, outputs = ([each.name for each in values] for values in (graph.input, graph.output))
    scan = helper.make_node("Scan", inputs, outputs, body=body, num_scan_inputs=len(inputs))
    return helper.make_graph([scan], "policy", graph.input, graph.output)


def candidates(traced: bytes, reply: Mapping[str, Any], metadata: dict[str, str]) -> list[Any]:
    """The model as it was traced, and one that takes a batch row by row."""
    model = onnx.load_from_string(traced)
    graph = interface(model.graph, reply["inputs"], reply["outputs"])
    if any(each.name == "agent" for each in graph.input):
        metadata = {**metadata, AGENTS: json.dumps(reply["agents"])}
    opset = model.opset_import[0].version
    return [finished(each, reply["paths"], metadata, opset) for each in (graph, row_by_row(graph))]


def _needed(graph: onnx.GraphProto, outputs: list[str]) -> set[str]:
    needed = set(outputs)
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed |= _read_by(node)
    return needed


def _read_by(node: onnx.NodeProto) -> set[str]:
    """The branches of an `If` read values that it does not list."""
    inside = (_read_by(each) for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*inside) - {""}


def _type(value: onnx.ValueInfoProto) -> int:
    return int(value.type.tensor_type.elem_type)
