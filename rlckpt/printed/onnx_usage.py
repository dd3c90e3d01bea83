"""The lines that run an exported ONNX model."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnx import ModelProto, ValueInfoProto
from onnx.helper import tensor_dtype_to_np_dtype

from rlckpt.networks.onnx_model import AGENTS, OBSERVATION_PATHS

_PADDED = (
    "def padded(items, shape):",
    "    return [*items, *np.zeros((shape[0] - len(items), *shape[1:]))]",
)


def described(value: ValueInfoProto) -> str:
    return f"{_dtype(value)}[{', '.join(['batch', *map(str, _shape(value))])}]"


def running_code(file: Path, model: ModelProto) -> Iterator[str]:
    inputs = {each.name: each for each in model.graph.input}
    metadata = {each.key: each.value for each in model.metadata_props}
    paths = json.loads(metadata[OBSERVATION_PATHS])
    fed = {name: _part("obs", path, _shape(inputs[name])) for name, path in paths.items()}
    yield from ("import numpy as np", "import onnxruntime", "")
    if any("*" in path for path in paths.values()):
        yield from (*_PADDED, "")
    yield f"session = onnxruntime.InferenceSession({str(file)!r})"
    states = [name for name in inputs if name.startswith("state_")]
    if len(inputs) > len(paths):
        yield "# At the start of each episode:"
        if states:
            zeros = (f"{n!r}: np.zeros({(1, *_shape(inputs[n]))}, 'float32')" for n in states)
            yield f"state = {{{', '.join(zeros)}}}"
        if "agent" in inputs:
            yield f"agent = 0  # its place in {json.loads(metadata[AGENTS])}"
        if "reward" in inputs:
            yield "reward = 0.0"
        yield "# At each step:"
    fed |= {name: name for name in ("agent", "reward") if name in inputs}
    feed = [f"{n!r}: np.asarray([{value}], {_dtype(inputs[n])!r})" for n, value in fed.items()]
    yield f"outputs = session.run(None, {{{', '.join(feed + ['**state'] * bool(states))}}})"
    if model.graph.output[-1].name.startswith("action."):
        yield f"action_parts = [part[0] for part in outputs[{2 + len(states)}:]]"
    else:
        yield "action = outputs[0][0]"
    if states:
        yield "state = dict(zip(state, outputs[2:]))"


def _part(whole: str, path: list[Any], shape: tuple[int, ...]) -> str:
    """In a `Repeated` space, `#` leads to the number of items, and `*` to each of them."""
    if not path:
        return whole
    if path[0] == "#":
        return f"len({whole})"
    if path[0] == "*":
        return f"padded([{_part('item', path[1:], shape[1:])} for item in {whole}], {shape})"
    return _part(f"{whole}[{path[0]!r}]", path[1:], shape)


def _dtype(value: ValueInfoProto) -> str:
    return tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name


def _shape(value: ValueInfoProto) -> tuple[int, ...]:
    return tuple(each.dim_value for each in value.type.tensor_type.shape.dim[1:])
