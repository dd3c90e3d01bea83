"""The new stack's metrics. Lifetime counters drive schedules and stopping; the rest is history."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.algorithm import SAMPLED, TRAINED
from rlckpt.findings import Finding
from rlckpt.formats.values import show
from rlckpt.rules import Step, change, loss, tidy

from . import step_count
from .metrics import SEPARATOR, Path, is_rays, is_total, path_of, total_of

_WITH_THROUGHPUT = (SAMPLED, TRAINED, "num_module_steps_trained_lifetime")
_REPORTERS = ("env_runners", "learners", "aggregator_actors", "offline_eval_runners")
"""The actors whose metrics the Algorithm merges into its own."""
_CQL_UPDATES = f"__all_modules__{SEPARATOR}training_iteration"


def move_under_components(agent: Agent, step: Step) -> Iterator[Finding]:
    """Ray 2.39 counted at the top level. Its copies under `env_runners` ran ahead of the truth."""
    moved = {}
    for key, stat in agent.metrics.items():
        path = path_of(key)
        if is_total(path, stat) and not is_rays(path):
            moved[path] = stat  # The user's code goes on logging it there.
            continue
        prefix, path = (path[:1], path[1:]) if path[0] == "evaluation" else ((), path)
        if not path or not is_total(path, stat) or path[0] == "env_runners":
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
            reported = total_of(stat) if is_total(path_of(key), stat) else 0
            joined[SEPARATOR.join(path_of(key))] = stat | {
                "_hist": stat.get("_hist", [reported] * 3)
            }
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
        yield from forget(metrics, lambda path, stat: not is_total(path, stat))


def make_lifetime_sums(agent: Agent, step: Step) -> Iterator[Finding]:
    """Ray's own conversion keeps each metric's old kind, which the next iteration trips over."""
    yield from forget_history(agent, step)
    metrics, of_learner = agent.metrics, agent.learner_metrics
    totals = {path_of(key): total_of(stat) for key, stat in metrics.items()}
    # Schedules now read a runner's own count, which is no longer added to the Algorithm's.
    for path, runner in step_count.runners(agent).items():
        if path in totals:
            totals[path] = steps = step_count.steps_of(metrics[SEPARATOR.join(path)], runner)
            step_count.set_steps(runner, steps)

    # What the user's code logs with reduce="sum" takes the kind of a metric that is already there.
    own = [path for path in map(path_of, of_learner) if not is_rays(path)]
    if of_learner:
        of_learner.replace({SEPARATOR.join(path): _lifetime_sum(path, 0) for path in own})
    lost = {}
    for path, total in totals.items():
        is_merged = is_rays(path) or path[1:] in own
        if not is_merged and any(part in _REPORTERS for part in path):
            lost[path] = total
        else:
            stat = _lifetime_sum(path, total) | {"is_root": True, "is_leaf": not is_merged}
            metrics[SEPARATOR.join(path)] = stat
    yield change("convert the lifetime counters")

    # No runner's metrics are restored, so it reports a plain sum, which no total can take in.
    for path, total in lost.items():
        del metrics[SEPARATOR.join(path)]
        yield loss(
            f"your total {show('/'.join(path), 80)}, now {total:g}, starts afresh",
            name="lifetime-sums",
            why='from Ray 2.53 on, reduce="sum" on a runner counts a single iteration',
            hint='log it with reduce="lifetime_sum" to count on from 0, or migrate --to 2.52',
        )


def end_behaviour_cloning(agent: Agent, step: Step) -> Iterator[Finding]:
    """`CQLTorchLearner.compute_loss_for_module` compares a plain sum with `bc_iters`."""
    updates = total_of(agent.learner_metrics.get(_CQL_UPDATES))
    if updates < agent.setting("bc_iters", 0):
        hint = "once it has cloned enough, migrate it with --set bc_iters=0"
        yield loss("CQL will go on cloning behaviour, and not move on to Q-values", hint=hint)
    else:
        for config in agent.holding("bc_iters"):
            config["bc_iters"] = 0


def _lifetime_sum(path: Path, total: float) -> dict[str, Any]:
    return {
        "stats_cls_identifier": "lifetime_sum",
        "is_root": False,
        "is_leaf": True,
        "latest_merged": None,
        "lifetime_sum": total,
        "track_throughputs": path[-1] in _WITH_THROUGHPUT,
    }


def forget(metrics: Entries, unwanted: Callable[[Path, Any], object]) -> Iterator[Finding]:
    """Drop each metric for whose path and state `unwanted` holds."""
    kept = {key: stat for key, stat in metrics.items() if not unwanted(path_of(key), stat)}
    if len(kept) < len(metrics):
        metrics.replace(kept)
        yield _history_restarts(metrics)


def _history_restarts(metrics: Entries) -> Finding:
    summary = "running averages of returns, losses and timers start afresh"
    return tidy(summary, metrics.place, name="metric-history")
