"""MeanStdFilter's state, in each form that Ray has stored it in."""

from __future__ import annotations

from typing import Any

import numpy as np

from rlckpt.agent.entries import Entries
from rlckpt.formats.arrays import as_array, scalar
from rlckpt.formats.npy import decode_array
from rlckpt.networks.description import Filter, Numbers, UnrecognisedError
from rlckpt.networks.weights import to_numpy

_SMALL_NUMBER = 1e-6  # what Ray adds to the deviation


def read_filter(stored: Any) -> Filter:
    fields = Entries(stored)
    held = _first(fields, "running_stats", "rs")
    if isinstance(held, list) and len(held) == 1:
        held = held[0]
    statistics = Entries(held)
    count = scalar(_first(statistics, "num_pushes", "_n"))
    if not isinstance(count, int | float) or as_array(fields.get("shape")) is None:
        raise UnrecognisedError("filters a composite or discrete observation before flattening it")
    mean = _numbers(_first(statistics, "mean_array", "_M"))
    squares = _numbers(_first(statistics, "sum_sq_diff_array", "std_array", "_S"))
    if count > 1:
        variance = np.maximum(squares / (count - 1), 0)
    else:
        variance = np.square(mean) * ("sum_sq_diff_array" not in statistics)
    centres = bool(_first(fields, "demean", "de_mean_to_zero"))
    scales = bool(_first(fields, "destd", "de_std_to_one"))
    shift, scale = mean * centres, (np.sqrt(variance) + _SMALL_NUMBER) ** scales
    clip = scalar(_first(fields, "clip", "clip_by_value")) or None
    return Filter(int(count), mean, squares, shift, scale, centres, scales, clip)


def _first(entries: Entries, *keys: str) -> Any:
    return next((entries[key] for key in keys if key in entries), None)


def _numbers(stored: Any) -> Numbers:
    array = decode_array(stored) if isinstance(stored, str) else as_array(stored)
    if array is None:
        raise UnrecognisedError("has an observation filter without statistics")
    return to_numpy(array).astype(np.float64)
