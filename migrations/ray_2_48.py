"""Ray 2.48: an observation filter tracks what it saw since it was last merged."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.formats.arrays import as_array, payload
from rlckpt.formats.npy import decode_array, encode_array
from rlckpt.rules import AddFields, AddKeys, Harmless, Migration, Refuse, Step, Transform
from rlckpt.rules.source import MoveName


def _add_deltas(agent: Agent, step: Step) -> None:
    """Merging adds the deltas alone: all that is pending, and nothing of the merged statistics."""
    for each in agent.filters:
        for statistics, is_pending in ((each.merged, False), (each.pending, True)):
            for stat in (stat for stat in statistics if "std_array" in stat):
                stat.move("std_array", "sum_sq_diff_array")
                stat["num_pushes_delta"] = stat.get("num_pushes", 0) if is_pending else 0
                for name in ("mean", "sum_sq_diff"):
                    stat[f"{name}_delta_array"] = _copy(stat[f"{name}_array"], zero=not is_pending)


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
        when=lambda agent: any(each.is_nested for each in agent.filters),
    ),
    Transform(
        "filter",
        _add_deltas,
        does="convert the observation filter's statistics",
        why="RunningStat has new fields",
    ),
    AddKeys(
        "offline_evaluation_type",
        "offline_eval_runner_class",
        why="offline evaluation has more kinds",
    ),
    Harmless(
        "ray.rllib.examples.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
    AddFields("MLflowLoggerCallback", {"log_params_on_trial_end": False}, why="a new option").only(
        kind="experiment"
    ),
)

SOURCE = [
    MoveName("ray._private.utils.get_user_temp_dir", to="ray._common.utils.get_user_temp_dir")
]
