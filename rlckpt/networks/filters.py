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
    by_parts, held = as_array(fields.get("shape")) is None, _first(fields, "running_stats", "rs")
    parts = [Entries(each) for each in _in_order(held)]
    if by_parts:  # It leaves discrete ones alone.
        shapes = _in_order(fields.get("shape"))
        parts = [each for each, shape in zip(parts, shapes, strict=False) if shape is not None]
    statistics = parts[0] if parts else Entries(None)
    count = scalar(_first(statistics, "num_pushes", "_n"))
    if not isinstance(count, int | float):
        raise UnrecognisedError("has an observation filter without statistics")

    def numbers(*keys: str) -> Numbers:
        arrays = [_numbers(_first(each, *keys)) for each in parts]
        return np.concatenate(arrays, axis=None) if by_parts else arrays[0]

    mean, squares = numbers("mean_array", "_M"), numbers("sum_sq_diff_array", "std_array", "_S")
    if count > 1:
        variance = np.maximum(squares / (count - 1), 0)
    else:
        variance = np.square(mean) * ("sum_sq_diff_array" not in statistics)
    centres = bool(_first(fields, "demean", "de_mean_to_zero"))
    scales = bool(_first(fields, "destd", "de_std_to_one"))
    shift, scale = mean * centres, (np.sqrt(variance) + _SMALL_NUMBER) ** scales
    clip = scalar(_first(fields, "clip", "clip_by_value")) or None
    return Filter(int(count), mean, squares, shift, scale, centres, scales, clip, by_parts)


def whole(normalizer: Filter | None) -> Filter | None:
    """For a network that takes its observation as one array."""
    if normalizer and normalizer.by_parts:
        raise UnrecognisedError("filters a composite observation before flattening it")
    return normalizer


def _in_order(nest: Any) -> list[Any]:
    """The statistics or shapes of a Dict's or Tuple's parts, as `tree.flatten` lists them."""
    if isinstance(nest, list | tuple):
        return [leaf for part in nest for leaf in _in_order(part)]
    if (parts := Entries(nest)) and _first(parts, "num_pushes", "_n") is None:
        return _in_order([parts[key] for key in sorted(parts)])
    return [nest]


def _first(entries: Entries, *keys: str) -> Any:
    return next((entries[key] for key in keys if key in entries), None)


def _numbers(stored: Any) -> Numbers:
    array = decode_array(stored) if isinstance(stored, str) else as_array(stored)
    if array is None:
        raise UnrecognisedError("has an observation filter without statistics")
    return to_numpy(array).astype(np.float64)
