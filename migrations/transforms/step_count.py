"""Ray 2.40 to 2.52 miscount once they have loaded a checkpoint, even one of their own.

The Algorithm adds up what runners and learners report, less what they reported before
(`MetricsLogger.merge_and_log_n_dicts`, from 2.47 `stats.merge_stats`). No checkpoint holds the
latter, so a restored count is reported as new. In 2.47 to 2.49 it starts as NaN, which then wipes
out the last of the Algorithm's values. Remote runners get no count back at all.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.algorithm import SAMPLED
from rlckpt.agent.layouts.runners import evaluator
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.rules import Step, change, loss, note

from .metrics import Path, is_total, path_of, total_of, values_of

TRAINING: Path = ("env_runners", SAMPLED)
EVALUATION: Path = ("evaluation", *TRAINING)

_WIPE_THE_LAST_VALUE = range(47, 50)
_COUNT_LEARNERS_TWICE = (40, 50, 51, 52)


def keep_counting(agent: Agent, step: Step) -> None:
    minor, metrics = step.after.version.minor, agent.metrics
    wipes = minor in _WIPE_THE_LAST_VALUE
    keys = {path: key for key in metrics if is_total(path := path_of(key), metrics[key])}
    wanted = {path: [total_of(metrics[key])] for path, key in keys.items()}
    reported_again = set()
    for path, runner in runners(agent).items():
        if path in keys:
            steps = steps_of(metrics[keys[path]], runner)
            # DQN's epsilon follows the runner's own count, so there it is the runner that keeps it.
            needs_count = wipes or step.algorithm == "DQN"
            keeps = path == TRAINING and needs_count and not agent.setting("num_env_runners")
            set_steps(runner, steps if keeps else 0)
            wanted[path] = [0 if keeps and not wipes else steps]
            if keeps:
                reported_again.add(path)
    for path, values in wanted.items():
        is_at_risk = wipes and path not in reported_again
        _set_values(metrics, keys[path], [*values, 0] if is_at_risk else values)

    # In 2.40, APPO times its target network by the learner's count.
    if minor in _COUNT_LEARNERS_TWICE and (minor, step.algorithm) != (40, "APPO"):
        for key in (of_learner := agent.learner_metrics):
            if ("learners", *path_of(key)) in keys:
                _set_values(of_learner, key, [0])


def keep_exploration(agent: Agent, step: Step) -> Iterator[Finding]:
    """A remote runner counts from 0, and DQN's epsilon with it."""
    schedule = agent.setting("epsilon")
    if not (agent.setting("num_env_runners") and isinstance(schedule, list | tuple)):
        return
    summary = "on remote runners, epsilon starts its schedule afresh"
    hint = "migrate --to 2.53 or later, or --set num_env_runners=0"
    end, last = map(scalar, schedule[-1])
    # A stored count shows that the source would have gone on from it.
    if not (steps := scalar(agent.runner.state.get(SAMPLED))):
        yield note(summary, hint=hint)
    elif steps < end:
        yield loss(summary, hint=hint)
    else:
        for holder in (*agent.configs, *agent.model_configs):
            if "epsilon" in holder:
                holder["epsilon"] = last
        yield change(f"epsilon stays at {last}, where its schedule ended")


def give_local_runner_its_count(agent: Agent, step: Step) -> None:
    """From 2.53 on, Ray sends the count to remote runners, but a local one needs it stored."""
    if not agent.setting("num_env_runners") and SAMPLED not in agent.runner.state:
        set_steps(agent.runner.state, agent.env_steps or 0)


def runners(agent: Agent) -> dict[Path, Entries]:
    """The state of each local runner, by the metric that it reports its steps to."""
    return {TRAINING: agent.runner.state, EVALUATION: evaluator(agent).state}


def steps_of(stat: Any, runner: Entries) -> int:
    """`keep_counting` leaves the count in one of the two places."""
    return int(total_of(stat) or scalar(runner.get(SAMPLED)) or 0)


def set_steps(runner: Entries, steps: int) -> None:
    if runner.exists and scalar(runner.get(SAMPLED, 0)) != steps:
        runner[SAMPLED] = steps


def _set_values(metrics: Entries, key: Any, values: list[float]) -> None:
    if values_of(metrics[key]) != values:
        metrics.part(key)["values"] = values
