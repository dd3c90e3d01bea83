"""The lifetime sums that a user's own code logs, such as a callback's count of goals."""

from __future__ import annotations

import math
import numbers
from collections import defaultdict
from contextlib import contextmanager
from typing import Any, Iterator

import tree

_COMPONENTS = {"env_runners", "learners", "evaluation", "__all_modules__"}


def own_sums(metrics: Any) -> dict[str, Any]:
    """Each one's total, by its path in a MetricsLogger."""
    from ray.rllib.utils import metrics as names

    rays_keys = {key for key in vars(names).values() if isinstance(key, str)} - _COMPONENTS
    totals = {}
    for keys, statistic in tree.flatten_with_path(metrics.stats):
        path = tree.flatten(keys)  # In the first releases a key is itself a tuple.
        if _is_lifetime_sum(statistic) and rays_keys.isdisjoint(path):
            totals["/".join(map(str, path))] = statistic.peek()
    return totals


def _is_lifetime_sum(statistic: Any) -> bool:
    if hasattr(statistic, "stats_cls_identifier"):  # Ray 2.53 gave each kind a class.
        return bool(statistic.stats_cls_identifier == "lifetime_sum")
    # Ray 2.20 called that flag `_reset_on_reduce`.
    is_cleared = vars(statistic).get("_clear_on_reduce") or vars(statistic).get("_reset_on_reduce")
    is_endless = statistic._window in (None, math.inf) and not is_cleared
    return statistic._reduce_method == "sum" and is_endless


@contextmanager
def watching(metrics: Any) -> Iterator[dict[str, float]]:
    """Add up, by key, the numbers that any logger of this kind is given meanwhile."""
    logged: dict[str, float] = defaultdict(float)
    kind = type(metrics)
    log_value = kind.log_value

    def watch(self: Any, key: Any, value: Any, **options: Any) -> Any:
        if isinstance(value, numbers.Real):  # Merging logs whole statistics again.
            logged["/".join(map(str, tree.flatten(key)))] += float(value)
        return log_value(self, key, value, **options)

    kind.log_value = watch
    try:
        yield logged
    finally:
        kind.log_value = log_value


def not_carried_on(
    before: dict[str, Any], after: dict[str, Any], logged: dict[str, float]
) -> Iterator[str]:
    """The sums that lost their past in training, or took it in twice."""
    for key in dict.fromkeys(name.rpartition("/")[2] for name in before):
        # Training and evaluation may both log one key, so all its places count together.
        start, end, added = (
            sum(total for name, total in totals.items() if name.rpartition("/")[2] == key)
            for totals in (before, after, logged)
        )
        # What was logged last may not have reached the total yet.
        lowest, highest = sorted([start, start + added])
        is_near = abs(end - start - added) < abs(start) / 2
        if start and not is_near and not (lowest <= end <= highest and end != added):
            yield f"the lifetime sum {key} stood at {start:g}, gained {added:g}, and reads {end:g}"
