"""One stored metric of the new stack, and what kind it is."""

from __future__ import annotations

import re
from math import inf
from typing import Any

from rlckpt.agent.entries import Entries
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call

SEPARATOR = "--"
Path = tuple[str, ...]

_SUBJECT = r"num_(env_|agent_|module_)?(steps|episodes)"
_VERB = r"(_(sampled|trained|added|evicted|per_sample|aggregated|dropped))?"
_COUNTER = re.compile(
    rf"num_target_updates|({_SUBJECT}{_VERB}|num_grad_updates|learner_group_ts_dropped"
    r"|dataset_num_iters_(trained|evaluated))_lifetime"
)
# Ray's other plain sums, from 2.20 to 2.52.
_BOOKKEEPING = re.compile(
    rf"{_SUBJECT}{_VERB}|training_iteration|num_weight_broadcasts|num_env_step_failures"
    r"|num_training_step_calls_since_last_synch_worker_weights|learner_thread_env_steps_dropped"
    r"|num_times_no_aggregation_worker_available"
)


def path_of(key: Any) -> Path:
    parts = key if isinstance(key, tuple) and key else str(key).split(SEPARATOR)
    return tuple(part if type(part) is str else _text(scalar(part)) for part in parts)


def _text(part: Any) -> str:
    """Up to Ray 2.22, its own names are objects of a subclass of str."""
    return str(part.args[0] if isinstance(part, Call) and part.args else part)


def is_total(path: Path, stat: Any) -> bool:
    """Whether it is a sum over the whole of training: a counter of Ray's, or the user's own."""
    fields = Entries(stat)
    if fields.get("stats_cls_identifier") == "lifetime_sum":
        return True
    runs_on = not fields.get("clear_on_reduce") and fields.get("window") in (None, inf)
    return fields.get("reduce") == "sum" and runs_on and not any(map(_BOOKKEEPING.fullmatch, path))


def is_rays(path: Path) -> bool:
    """Of a total."""
    return any(map(_COUNTER.fullmatch, path))


def values_of(stat: Any) -> list[float]:
    values = Entries(stat).get("values")
    numbers = map(scalar, values.items if isinstance(values, Call) else values or ())
    return [each for each in numbers if isinstance(each, int | float) and each == each]


def total_of(stat: Any) -> float:
    return Entries(stat).get("lifetime_sum") or sum(values_of(stat))
