"""The new stack's metrics. Lifetime counters drive schedules and stopping; the rest is history."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call, dig, mapping
from rlckpt.rules import Step, Transform, change, note, tidy

from ._new_stack import LEARNER_STATE, RUNNER_STATE

SEPARATOR = "--"
SAMPLED = "num_env_steps_sampled_lifetime"
TRAINED = "num_env_steps_trained_lifetime"
_WITH_THROUGHPUT = (SAMPLED, TRAINED, "num_module_steps_trained_lifetime")
_COUNTS_TWICE = {*range(40, 47), *range(50, 53)}
_ROOT = "algorithm_state"
# Only Ray's own: a callback goes on logging a plain sum, which a lifetime sum cannot merge.
_COUNTER = re.compile(
    r"num_target_updates"
    r"|(num_(env_|agent_|module_)?(steps|episodes|runners|grad_updates)"
    r"|dataset_num_iters|learner_group_ts)\w*_lifetime"
)


def move_under_components(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Ray 2.39 counted at the top level. Its copies under `env_runners` ran ahead of the truth."""
    file, stats = _logger(checkpoint, _ROOT)
    moved = {}
    for key, stat in stats.items():
        path = _path(key)
        prefix, path = (path[:1], path[1:]) if path[0] == "evaluation" else ((), path)
        if not path or not _is_counter(key, stat) or path[0] == "env_runners":
            continue
        if len(path) == 1 and path[0].startswith("num_agent_steps"):
            continue  # Evaluation kept one sum, in the place where Ray now has one for each agent.
        if path[0] == TRAINED:
            path = ("learners", "__all_modules__", *path)
        elif path[0] != "learners":
            path = ("learners" if "trained" in path[0] else "env_runners", *path)
        moved[prefix + path] = stat
    if stats:
        stats.clear()
        stats.update(moved)
        yield change("move the lifetime counters under env_runners and learners", file)
        yield _history_restarts(file)


def join_keys(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for stem in (_ROOT, LEARNER_STATE):
        file, stats = _logger(checkpoint, stem)
        for key, stat in list(stats.items()):
            # A component reports a counter's growth since its last report, which this records.
            reported = _total(stat) if _is_counter(key, stat) else 0
            mapping(stat).setdefault("_hist", [reported] * 3)
            stats[SEPARATOR.join(_path(key))] = stats.pop(key)
        if stats:
            yield tidy("key the metrics by text", file)


def forget_episode_windows(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Ray asserts that the windows which it merges have one length."""
    file, stats = _logger(checkpoint, _ROOT)
    config: Mapping[str, Any] = checkpoint.config or {}
    if {config.get("num_env_runners"), config.get("evaluation_num_env_runners")} <= {0, 1, None}:
        return
    windowed = [key for key in stats if "env_runners" in _path(key) and dig(stats[key], "window")]
    for key in windowed:
        del stats[key]
    if windowed:
        yield _history_restarts(file)


def forget_history(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for stem in (_ROOT, LEARNER_STATE):
        file, stats = _logger(checkpoint, stem)
        history = [key for key, stat in stats.items() if not _is_counter(key, stat)]
        for key in history:
            del stats[key]
        if history:
            yield _history_restarts(file)


def make_lifetime_sums(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Ray's own conversion keeps each metric's old kind, which the next iteration trips over."""
    yield from forget_history(checkpoint, step)
    file, stats = _logger(checkpoint, _ROOT)
    for key, stat in stats.items():
        stats[key] = {
            "stats_cls_identifier": "lifetime_sum",
            "is_root": True,
            "is_leaf": False,
            "latest_merged": None,
            "lifetime_sum": _total(stat),
            "track_throughputs": _path(key)[-1] in _WITH_THROUGHPUT,
        }
    if stats:
        yield change("convert the lifetime counters", file)

    # From now on the Algorithm alone keeps the totals.
    file, partial = _logger(checkpoint, LEARNER_STATE)
    if partial:
        partial.clear()
        yield tidy("drop the learner's copy of the counters", file)

    # A local runner that never sampled had no count of its own, and schedules now read it.
    sampled = dig(stats, f"env_runners{SEPARATOR}{SAMPLED}", "lifetime_sum")
    if sampled and (runner_file := checkpoint.state_file(RUNNER_STATE)):
        runner = mapping(checkpoint[runner_file])
        if (old := scalar(runner.get(SAMPLED))) != sampled:
            runner[SAMPLED] = sampled = int(sampled)
            summary = f"the environment runner counts on from step {sampled}"
            yield change(summary, runner_file, old=old, new=sampled)


def _note_double_count(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Only the local runner gets its count back, and it reports that as if it were new."""
    config = checkpoint.config
    counted = scalar(dig(checkpoint.state(RUNNER_STATE), SAMPLED))
    samples_locally = config is not None and not config.get("num_env_runners")
    if counted and samples_locally and step.final and step.after.version.minor in _COUNTS_TWICE:
        yield note(
            f"Ray {step.after.minor} will add the stored environment steps to its count again"
        )


def _logger(checkpoint: Checkpoint, stem: str) -> tuple[str, dict[Any, Any]]:
    stats = dig(checkpoint.state(stem), "metrics_logger", "stats")
    return checkpoint.state_file(stem) or stem, mapping(stats)


def _path(key: Any) -> tuple[str, ...]:
    parts = key if isinstance(key, tuple) and key else str(key).split(SEPARATOR)
    return tuple(str(scalar(part)) for part in parts)


def _is_counter(key: Any, stat: Any) -> bool:
    if dig(stat, "stats_cls_identifier") == "lifetime_sum":
        return True
    named_so = any(map(_COUNTER.fullmatch, _path(key)))
    return named_so and dig(stat, "reduce") == "sum" and not dig(stat, "clear_on_reduce")


def _total(stat: Any) -> float:
    values = dig(stat, "values")
    numbers = map(scalar, values.items if isinstance(values, Call) else values or ())
    return sum(each for each in numbers if isinstance(each, int | float) and each == each)


def _history_restarts(file: str) -> Finding:
    summary = "running averages of returns, losses and timers start afresh"
    return tidy(summary, file, name="metric-history")


DOUBLE_COUNT = Transform(
    "double-count",
    _note_double_count,
    why="it does so with its own checkpoints too, and 2.53 no longer does",
).only(stack="new")
