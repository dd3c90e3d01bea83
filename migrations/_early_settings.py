"""Rules that several of the releases up to 2.3 need, because each stores the setting amiss."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global, mapping, substitute
from rlckpt.rules import Step, Transform, change, default_of, holders, loss, tidy

from ._trial_config import shorten_evaluation_config

_NO_PLAN = "_disable_execution_plan_api"
_ESTIMATORS = "off_policy_estimation_methods"
_USUAL_ESTIMATORS = {
    "is": "importance_sampling.ImportanceSampling",
    "wis": "weighted_importance_sampling.WeightedImportanceSampling",
    "dm": "direct_method.DirectMethod",
    "dr": "doubly_robust.DoublyRobust",
}


def _make_plain(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """A config that began as an algorithm's DEFAULT_CONFIG is an instance of its dict subclass."""
    stored = checkpoint.instances("_deprecated_default_config")
    plain = {id(node): node.entries for _, node in stored}
    for file in dict.fromkeys(file for file, _ in stored):
        document = checkpoint.document(file)
        document.value = substitute(document.value, lambda node: plain.get(id(node), node))
        yield tidy("store the config as a plain dict", file)


def _leave_execution_plan(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in holders(checkpoint, _NO_PLAN):
        if default_of(step.new, _NO_PLAN) is True and not config[_NO_PLAN]:
            config[_NO_PLAN] = True
            yield change("train with training_step", config.file, old=False, new=True)


def _name_estimators(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in holders(checkpoint, _ESTIMATORS):
        methods = mapping(config[_ESTIMATORS])
        if methods and config.effective("input_") == "sampler":
            config[_ESTIMATORS] = {}
            why = "they need offline input, and Ray refuses them without it"
            yield change(f"clear {_ESTIMATORS}", config.file, why=why, old=methods, new={})
            continue
        for name in [name for name, method in methods.items() if "type" not in mapping(method)]:
            if name in _USUAL_ESTIMATORS:
                kind = Global.of(f"ray.rllib.offline.estimators.{_USUAL_ESTIMATORS[name]}")
                methods[name] = {**mapping(methods[name]), "type": kind}
                yield change(f"the estimator {name} is {kind.name}", config.file, new=kind)
            else:
                summary = f"the off-policy estimator {name} is no longer reported"
                yield loss(summary, config.file, old=methods.pop(name))


PLAIN_CONFIG = Transform(
    "config-class",
    _make_plain,
    why="its class of dict is retired",
    covers=["ray.rllib.algorithms.*._deprecated_default_config"],
)
SHORTEN_EVALUATION_CONFIG = Transform(
    "evaluation_config",
    shorten_evaluation_config,
    why="it was stored as a whole second config",
    covers=["evaluation_config", "evaluation_config.*"],
)
LEAVE_EXECUTION_PLAN = Transform(
    _NO_PLAN,
    _leave_execution_plan,
    why="this algorithm no longer has an execution plan",
    covers=[_NO_PLAN],
)
NAME_ESTIMATORS = Transform(
    _ESTIMATORS,
    _name_estimators,
    why="Ray took each estimator's type out of the config as it started",
    covers=[_ESTIMATORS, f"{_ESTIMATORS}.*"],
)
