"""Compare an ONNX file with recorded trials: `python -I tracing_compare.py FILE TRIALS`.

It runs where onnxruntime is, and prints as JSON what is wrong `alone` and `batched`, if anything.
"""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np
import onnxruntime

_TOLERANCE = 1e-4  # Relative to the largest number of a step, where that exceeds 1
_MASKED = 1e8  # Larger numbers forbid an action, and set no scale.
_TIE = 1e-6


def play(session: Any, trials: dict[str, Any]) -> dict[str, Any]:
    """Each episode is a row of the batch."""
    rows, steps = trials["reward"].shape
    inputs, names = session.get_inputs(), [each.name for each in session.get_outputs()]
    given = {each.name: np.zeros((rows, *each.shape[1:]), np.float32) for each in inputs}
    played = []
    for step in range(steps):
        given.update((name, trials[name][:, step]) for name in given.keys() & trials.keys())
        outputs = dict(zip(names, session.run(None, given)))
        given.update((name, outputs[f"next_{name}"]) for name in given.keys() - trials.keys())
        played.append(outputs)
    return {
        name: np.stack([step[name].reshape(rows, -1) for step in played], 1)
        for name in ("distribution_inputs", "action")
    }


def difference(trials: dict[str, Any], played: dict[str, Any]) -> str | None:
    ties = 0
    for row, step in np.ndindex(trials["reward"].shape):
        if step == 0:
            diverged = False
        for name in () if diverged else (name for name in played if name in trials):
            expected, actual = trials[name][row, step], played[name][row, step]
            if _agree(expected, actual):
                continue
            # Rounding may tip a tie the other way, and then the episodes part.
            diverged = name == "action" and _has_tie(played["distribution_inputs"][row, step])
            ties += diverged
            if not diverged or ties > 2:
                shown = (np.array2string(x, precision=4, threshold=6) for x in (expected, actual))
                return "at step {} of a trial, its {} is {}, and the file's {}".format(
                    step + 1, name, *shown
                )
    return None


def _agree(expected: Any, actual: Any) -> bool:
    scale = np.abs(expected[np.abs(expected) < _MASKED]).max(initial=1)
    return expected.shape == actual.shape and bool(
        np.allclose(actual, expected, _TOLERANCE, _TOLERANCE * scale, equal_nan=True)
    )


def _has_tie(inputs: Any) -> bool:
    ordered = np.sort(inputs[np.abs(inputs) < _MASKED])
    return bool((np.diff(ordered) < _TIE * np.abs(ordered).max(initial=1)).any())


def _problem(file: str, trials: dict[str, Any], groups: list[slice]) -> str | None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(file, options)
        parts = [play(session, {name: x[rows] for name, x in trials.items()}) for rows in groups]
    except Exception as error:  # onnxruntime's errors share no class of their own
        return f"onnxruntime cannot run it: {str(error).splitlines()[0]}"
    return difference(trials, {name: np.concatenate([x[name] for x in parts]) for name in parts[0]})


def main(file: str, recorded: str) -> None:
    trials = dict(np.load(recorded))
    singly = [slice(row, row + 1) for row in range(len(trials["reward"]))]
    alone = _problem(file, trials, singly)
    print(json.dumps({"alone": alone, "batched": _problem(file, trials, [slice(None)])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
