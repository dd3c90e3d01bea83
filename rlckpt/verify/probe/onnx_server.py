"""Run a policy's ONNX file: `python onnx_server.py FILE`, under a Python with onnxruntime.

It prints the file's metadata, and then answers each turn on stdin, one JSON line each.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

COUNT, EACH = "#", "*"
"""The keys of a `Repeated` space: its number of items, and all of them, padded with zeros."""
_DTYPES = {"float": "float32", "double": "float64"}


def serve(file: str) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(Path(file).read_bytes())
    metadata = session.get_modelmeta().custom_metadata_map
    _reply({"version": onnxruntime.__version__, "metadata": metadata})
    for line in sys.stdin:
        _reply(_answer(session, **json.loads(line)))


def _answer(
    session: Any, observation: Any, paths: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    shapes = {each.name: each.shape[1:] for each in session.get_inputs()}
    given.update((name, part_of(observation, path, shapes[name])) for name, path in paths.items())
    feed = {each.name: _batch(given.get(each.name), each) for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    return {name: value.ravel().tolist() for name, value in zip(names, session.run(None, feed))}


def part_of(observation: Any, path: Any, shape: Any) -> Any:
    """What one input takes of an observation."""
    import numpy as np

    if not path:
        return np.reshape(observation, shape)
    key, *rest = path
    if isinstance(observation, dict):  # JSON has only text for keys.
        return part_of(observation[key if key in observation else str(key)], rest, shape)
    if key == EACH:
        items = [part_of(item, rest, shape[1:]) for item in observation]
        return [*items, *np.zeros((shape[0] - len(items), *shape[1:]))]
    return len(observation) if key == COUNT else part_of(observation[key], rest, shape)


def _batch(value: Any, wanted: Any) -> Any:
    """A batch of one. A state that has no value yet is zeros."""
    import numpy as np

    kind = wanted.type[len("tensor(") : -len(")")]
    dtype, shape = _DTYPES.get(kind, kind), (1, *wanted.shape[1:])
    return np.zeros(shape, dtype) if value is None else np.asarray(value, dtype).reshape(shape)


def _reply(message: dict[str, Any]) -> None:
    print(json.dumps(message), flush=True)


if __name__ == "__main__":
    try:
        serve(sys.argv[1])
    except Exception as error:  # onnxruntime's errors share no class of their own
        _reply({"error": f"{type(error).__name__}: {' '.join(str(error).split())}"})
