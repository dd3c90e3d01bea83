"""Run a policy's ONNX file: `python onnx_server.py FILE`, under a Python with onnxruntime.

It prints the file's metadata, and then answers each turn on stdin, one JSON line each.
"""

from __future__ import annotations

import json
import sys
from functools import reduce
from pathlib import Path
from typing import Any

_DTYPES = {"float": "float32", "double": "float64"}


def serve(file: str) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(Path(file).read_bytes())
    metadata = session.get_modelmeta().custom_metadata_map
    _reply({"version": onnxruntime.__version__, "metadata": metadata})
    for line in sys.stdin:
        _reply(_answer(session, **json.loads(line)))


def _answer(
    session: Any, observation: Any, reward: float, paths: dict[str, Any], state: dict[str, Any]
) -> dict[str, Any]:
    given = {name: reduce(_part, path, observation) for name, path in paths.items()}
    given.update(state, reward=reward)
    feed = {each.name: _batch(given.get(each.name), each) for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    return {name: value.ravel().tolist() for name, value in zip(names, session.run(None, feed))}


def _part(observation: Any, key: Any) -> Any:
    return observation[str(key) if isinstance(observation, dict) else key]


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
