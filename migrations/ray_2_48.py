"""Ray 2.48: an observation filter tracks what it saw since it was last merged."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.spaces import decode_array
from rlckpt.findings import Finding
from rlckpt.formats.arrays import as_array, payload
from rlckpt.formats.graph import Call, dig, mapping, walk
from rlckpt.formats.npy import encode_array
from rlckpt.rules import AddKeys, EditData, Harmless, Migration, Refuse, Step, change


def _filters(checkpoint: Checkpoint) -> Iterator[tuple[str, dict[Any, Any]]]:
    """The fields of each MeanStdFilter, be it an object or a connector's state on either stack."""
    for file, node in checkpoint.each(dict):
        if "running_stats" in node and "shape" in node:
            yield file, node


def _filters_nested_observations(checkpoint: Checkpoint) -> bool:
    def is_nested(shape: Any) -> bool:
        return bool(mapping(shape)) or isinstance(dig(shape, 0), Call | dict | tuple)

    return any(is_nested(fields["shape"]) for _, fields in _filters(checkpoint))


def _add_deltas(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Merging adds the deltas alone: all of a buffer, and nothing of the merged statistics."""
    for file, fields in _filters(checkpoint):
        for part in ("running_stats", "buffer"):
            for stat in walk(fields.get(part)):
                if type(stat) is not dict or "std_array" not in stat:
                    continue
                pending = part == "buffer"
                stat["sum_sq_diff_array"] = stat.pop("std_array")
                stat["num_pushes_delta"] = stat.get("num_pushes", 0) if pending else 0
                for name in ("mean", "sum_sq_diff"):
                    stat[f"{name}_delta_array"] = _copy(stat.get(f"{name}_array"), zero=not pending)
                yield change("convert the observation filter's statistics", file)


def _copy(stored: Any, zero: bool) -> Any:
    array = decode_array(stored) if isinstance(stored, str) else as_array(stored)
    if array is None:
        return stored
    if zero:
        array = replace(array, data=bytes(len(payload(array.data))))
    return encode_array(array) if isinstance(stored, str) else array.node()


MIGRATION = Migration(
    Refuse(
        "nested-filter",
        "a MeanStdFilter normalizes a Dict or Tuple observation that was not flattened",
        why="from 2.48 on, Ray fails to build such a filter",
        hint="migrate --to 2.47, the last release that runs it",
        when=_filters_nested_observations,
    ),
    EditData("filter", _add_deltas, why="RunningStat has new fields"),
    AddKeys(
        "offline_evaluation_type",
        "offline_eval_runner_class",
        why="offline evaluation has more kinds",
    ),
    Harmless(
        "ray.rllib.examples.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
)
