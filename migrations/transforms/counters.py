"""The new stack's metrics. Lifetime counters drive schedules and stopping; the rest is history."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.algorithm import SAMPLED, TRAINED
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call
from rlckpt.rules import Step, Transform, change, note, tidy

SEPARATOR = "--"
_WITH_THROUGHPUT = (SAMPLED, TRAINED, "num_module_steps_trained_lifetime")
_COUNTS_TWICE = {*range(40, 47), *range(50, 53)}
# Only Ray's own: a callback goes on logging a plain sum, which a lifetime sum cannot merge.
_COUNTER = re.compile(
    r"num_target_updates"
    r"|(num_(env_|agent_|module_)?(steps|episodes|runners|grad_updates)"
    r"|dataset_num_iters|learner_group_ts)\w*_lifetime"
)


def move_under_components(agent: Agent, step: Step) -> Iterator[Finding]:
    """Ray 2.39 counted at the top level. Its copies under `env_runners` ran ahead of the truth."""
    moved = {}
    for key, stat in agent.metrics.items():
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
    if agent.metrics:
        agent.metrics.replace(moved)
        yield change("move the lifetime counters under env_runners and learners")
        yield _history_restarts(agent.metrics)


def join_keys(agent: Agent, step: Step) -> None:
    for metrics in filter(None, (agent.metrics, agent.learner_metrics)):
        joined = {}
        for key, stat in metrics.items():
            # A component reports a counter's growth since its last report, which this records.
            reported = _total(stat) if _is_counter(key, stat) else 0
            joined[SEPARATOR.join(_path(key))] = stat | {"_hist": stat.get("_hist", [reported] * 3)}
        metrics.replace(joined)


def forget_episode_windows(agent: Agent, step: Step) -> Iterator[Finding]:
    """Ray asserts that the windows which it merges have one length."""
    runners = map(agent.setting, ("num_env_runners", "evaluation_num_env_runners"))
    if any(count not in (0, 1, None) for count in runners):
        yield from forget(
            agent.metrics, lambda path, stat: "env_runners" in path and Entries(stat).get("window")
        )


def forget_history(agent: Agent, step: Step) -> Iterator[Finding]:
    for metrics in (agent.metrics, agent.learner_metrics):
        yield from forget(metrics, lambda path, stat: not _is_counter(path, stat))


def make_lifetime_sums(agent: Agent, step: Step) -> Iterator[Finding]:
    """Ray's own conversion keeps each metric's old kind, which the next iteration trips over."""
    yield from forget_history(agent, step)
    metrics = agent.metrics
    for key, stat in metrics.items():
        metrics[key] = {
            "stats_cls_identifier": "lifetime_sum",
            "is_root": True,
            "is_leaf": False,
            "latest_merged": None,
            "lifetime_sum": _total(stat),
            "track_throughputs": _path(key)[-1] in _WITH_THROUGHPUT,
        }
    yield change("convert the lifetime counters")

    # From now on the Algorithm alone keeps the totals.
    if agent.learner_metrics:
        agent.learner_metrics.replace({})
        yield tidy("drop the learner's copy of the counters")

    # A local runner that never sampled had no count of its own, and schedules now read it.
    sampled = metrics.at(f"env_runners{SEPARATOR}{SAMPLED}", "lifetime_sum")
    runner = agent.runner.state
    if sampled and runner.exists and scalar(runner.get(SAMPLED)) != sampled:
        runner[SAMPLED] = int(sampled)
        yield change(f"the environment runner counts on from step {int(sampled)}")


def _note_double_count(agent: Agent, step: Step) -> Iterator[Finding]:
    """Only the local runner gets its count back, and it reports that as if it were new."""
    config = agent.config
    counted = scalar(agent.runner.state.get(SAMPLED))
    samples_locally = config is not None and not config.get("num_env_runners")
    if counted and samples_locally and step.final and step.after.version.minor in _COUNTS_TWICE:
        yield note(
            f"Ray {step.after.minor} will add the stored environment steps to its count again"
        )


def forget(
    metrics: Entries, unwanted: Callable[[tuple[str, ...], Any], object]
) -> Iterator[Finding]:
    """Drop each metric for whose path and state `unwanted` holds."""
    kept = {key: stat for key, stat in metrics.items() if not unwanted(_path(key), stat)}
    if len(kept) < len(metrics):
        metrics.replace(kept)
        yield _history_restarts(metrics)


def _history_restarts(metrics: Entries) -> Finding:
    summary = "running averages of returns, losses and timers start afresh"
    return tidy(summary, metrics.place, name="metric-history")


def _path(key: Any) -> tuple[str, ...]:
    parts = key if isinstance(key, tuple) and key else str(key).split(SEPARATOR)
    return tuple(part if type(part) is str else _text(scalar(part)) for part in parts)


def _text(part: Any) -> str:
    """Up to Ray 2.22, its own names are objects of a subclass of str."""
    return str(part.args[0] if isinstance(part, Call) and part.args else part)


def _is_counter(key: Any, stat: Any) -> bool:
    fields = Entries(stat)
    if fields.get("stats_cls_identifier") == "lifetime_sum":
        return True
    is_sum = fields.get("reduce") == "sum" and not fields.get("clear_on_reduce")
    return is_sum and any(map(_COUNTER.fullmatch, _path(key)))


def _total(stat: Any) -> float:
    values = Entries(stat).get("values")
    numbers = map(scalar, values.items if isinstance(values, Call) else values or ())
    return sum(each for each in numbers if isinstance(each, int | float) and each == each)


DOUBLE_COUNT = Transform(
    "double-count",
    _note_double_count,
    does="say that Ray will count the stored steps again",
    why="it does so with its own checkpoints too, and 2.53 no longer does",
).only(stack="new")
