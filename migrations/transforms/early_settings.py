"""Rules that several of the releases up to 2.3 need, because each stores the setting amiss."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.configs import EVALUATION, MULTI_AGENT
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global
from rlckpt.formats.values import fresh, same
from rlckpt.rules import ABSENT, Step, Transform, change, default_of, loss

_NO_PLAN = "_disable_execution_plan_api"
_ESTIMATORS = "off_policy_estimation_methods"
# Ray works these out for its evaluation workers, whatever the overrides say.
_DERIVED_FOR_EVALUATION = ("in_evaluation", "batch_mode", "rollout_fragment_length")
_USUAL_ESTIMATORS = {
    "is": "importance_sampling.ImportanceSampling",
    "wis": "weighted_importance_sampling.WeightedImportanceSampling",
    "dm": "direct_method.DirectMethod",
    "dr": "doubly_robust.DoublyRobust",
}


def _make_plain(agent: Agent, step: Step) -> None:
    """A config that began as an algorithm's DEFAULT_CONFIG is an instance of its dict subclass."""
    agent.replace_objects("_deprecated_default_config", lambda stored: stored.entries)


def _leave_execution_plan(agent: Agent, step: Step) -> None:
    for config in agent.holding(_NO_PLAN) if default_of(step.new, _NO_PLAN) is True else ():
        config[_NO_PLAN] = True


def _name_estimators(agent: Agent, step: Step) -> Iterator[Finding]:
    for config in agent.holding(_ESTIMATORS):
        methods = config.part(_ESTIMATORS)
        if methods and config.effective("input_") == "sampler":
            config[_ESTIMATORS] = {}
            why = "they need offline input, and Ray refuses them without it"
            yield change(f"clear {_ESTIMATORS}", why=why, new={})
            continue
        for name in [name for name, method in methods.items() if "type" not in Entries(method)]:
            if name in _USUAL_ESTIMATORS:
                kind = Global.of(f"ray.rllib.offline.estimators.{_USUAL_ESTIMATORS[name]}")
                methods[name] = {**methods.part(name), "type": kind}
                yield change(f"the estimator {name} is {kind.name}")
            else:
                summary = f"the off-policy estimator {name} is no longer reported"
                del methods[name]
                yield loss(summary)


def _shorten_evaluation_config(agent: Agent, step: Step) -> None:
    """Up to 2.1, Ray replaces the overrides by a whole copy, which would undo any later `--set`."""
    copies = {id(config.entries.stored) for config in agent.complete_configs}
    for config in agent.configs:
        if id((own := config.part(EVALUATION)).stored) not in copies:
            continue
        ignored = (*_DERIVED_FOR_EVALUATION, EVALUATION, MULTI_AGENT)
        overrides = differences(own, config.entries, ignored)
        if team := differences(
            own.part(MULTI_AGENT), config.entries.part(MULTI_AGENT), ["policies"]
        ):
            overrides[MULTI_AGENT] = team
        config[EVALUATION] = overrides


def differences(
    own: Mapping[Any, Any], base: Mapping[Any, Any], ignored: Collection[str] = ()
) -> dict[Any, Any]:
    return {
        key: fresh(value)
        for key, value in own.items()
        if key not in ignored and not same(value, base.get(key, ABSENT))
    }


PLAIN_CONFIG = Transform(
    "config-class",
    _make_plain,
    does="store the config as a plain dict",
    harmless=True,
    why="its class of dict is retired",
    covers=["ray.rllib.algorithms.*._deprecated_default_config"],
)
SHORTEN_EVALUATION_CONFIG = Transform(
    "evaluation_config",
    _shorten_evaluation_config,
    does="keep of evaluation_config only what differs",
    harmless=True,
    why="it was stored as a whole second config",
    covers=["evaluation_config", "evaluation_config.*"],
)
LEAVE_EXECUTION_PLAN = Transform(
    _NO_PLAN,
    _leave_execution_plan,
    does="train with training_step",
    why="this algorithm no longer has an execution plan",
    covers=[_NO_PLAN],
)
NAME_ESTIMATORS = Transform(
    _ESTIMATORS,
    _name_estimators,
    does="give each off-policy estimator its class",
    why="Ray took each estimator's type out of the config as it started",
    covers=[_ESTIMATORS, f"{_ESTIMATORS}.*"],
)
