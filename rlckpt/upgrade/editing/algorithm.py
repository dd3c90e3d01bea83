"""`--algorithm PPO`: the same policy, trained on by another algorithm."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import runners, succession
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.secrets import display
from rlckpt.agent.settings import Settings
from rlckpt.findings import Finding
from rlckpt.formats.by_value import view
from rlckpt.formats.graph import Global
from rlckpt.formats.values import name_of, same
from rlckpt.releases import Algorithm
from rlckpt.rules import Step, Transform, blocker, change, facts_of, loss, note, tidy
from rlckpt.upgrade.editing.critic import give_critics
from rlckpt.upgrade.editing.policies import is_trained
from rlckpt.upgrade.edits import SUCCESSOR
from rlckpt.upgrade.python import is_rays

_PPO = "ray.rllib.algorithms.ppo."
_POLICIES = {
    "torch": "ppo_torch_policy.PPOTorchPolicy",
    "tf": "ppo_tf_policy.PPOTF1Policy",
    "tf2": "ppo_tf_policy.PPOTF2Policy",
}
_THEIR_POLICY = re.compile(r"(A3C|PG|MARWIL)(Torch|TF[12]?)Policy")
_MINIBATCH = ("minibatch_size", "sgd_minibatch_size")
# Every algorithm has these, and they say how it goes through its data.
_PPOS_WAY = (
    *("num_epochs", "shuffle_batch_per_epoch", "minibatch_size", "rollout_fragment_length"),
    *("sample_async", "_is_online", "off_policy_estimation_methods", "_learner_hps"),
)
_WHY = f"asked for with --algorithm {SUCCESSOR}"


def _require_environment(agent: Agent, step: Step) -> Iterator[Finding]:
    if agent.kind == "algorithm" and not agent.setting("env"):
        yield blocker("it has no environment", hint="name one: --set env=CartPole-v1")


def _change_settings(agent: Agent, step: Step) -> Iterator[Finding]:
    old, new = step.old, facts_of(step.after, SUCCESSOR)
    if agent.setting("input_", "sampler") != "sampler":
        why = "PPO learns from what it samples in the environment"
        yield loss("its recorded data is no longer read", name="offline-data", why=why)
    for key in sorted(old.defaults.keys() - new.defaults.keys()):
        for config in agent.holding(key):
            value = config.pop(key)
            if key.startswith("_") or same(value, old.defaults[key]):
                yield tidy(f"drop {key}", name=key)
            else:
                summary = f"{key}={display(key, value, 40)} has no effect any more"
                yield loss(summary, name=key, why=f"PPO lacks this setting of {old.name}'s")
    reading = [key for key, group in old.groups.items() if group == "offline_data"]
    for config in agent.complete_configs:
        config.fill(sorted(new.defaults.keys() - old.defaults.keys()), new.default)
        for key in (*_PPOS_WAY, "input_", *reading):
            if key in config and new.has(key) and not key.startswith("output"):
                config[key] = new.default(key)
        _fit_batches(config, new)
    yield change(f"take PPO's defaults for what {old.name} had no setting, or used otherwise")
    if agent.kind == "algorithm" and (size := _batch_size(agent.config or {})):
        yield note(
            f"PPO goes on with batches of {size} steps, and with {old.name}'s learning rate",
            why=f"its own defaults are {new.defaults['train_batch_size']} and {new.defaults['lr']}",
            hint="change them with --set",
        )


def _fit_batches(config: Settings, ppo: Algorithm) -> None:
    """As `PPOConfig.validate` demands."""
    for key in _MINIBATCH:
        if isinstance(config.get(key), int) and (size := _batch_size(config)):
            config[key] = min(config[key], size)
    if config.get("use_gae") is False:
        config["batch_mode"] = "complete_episodes"


def _batch_size(config: Mapping[str, Any]) -> Any:
    keys = ("_train_batch_size_per_learner", "train_batch_size_per_learner", "train_batch_size")
    return next(filter(None, map(config.get, keys)), None)


def _change_classes(agent: Agent, step: Step) -> Iterator[Finding]:
    ppo = facts_of(step.after, SUCCESSOR)
    if own := _users_own(agent.algorithm_class):
        summary = f"what {own} adds to {step.algorithm} is left behind"
        yield loss(summary, name="algorithm_class", why="the checkpoint now names PPO itself")
    succession.store_algorithm(agent, ppo.path, ppo.config_path)
    if (learner := agent.learner_group.child("learner")).exists and agent.config:
        learner.set_class(Global.of(f"{_PPO}torch.ppo_torch_learner.PPOTorchLearner"))
        runners.give_connectors_to_local_runner(agent, agent.config)
        succession.count_steps_as_sampled(agent)
    yield change(f"go on as PPO, and not as {step.algorithm}")
    for policy in agent.worker_policies:
        yield from _change_policy(agent, policy)
    for config in agent.holding("_learner_class"):
        if own := _users_own(config["_learner_class"]):
            config["_learner_class"] = None
            yield loss(f"PPO's learner takes the place of {own}", name="learner_class")
    if step.algorithm in ("PG", "BC") and agent.worker_policies:
        why = f"{step.algorithm} never trained it; a custom model must have a value_function"
        yield note("the critic starts untrained", name="untrained-critic", why=why)


def _change_policy(agent: Agent, policy: WorkerPolicy) -> Iterator[Finding]:
    """A scripted or frozen policy of another class stays as it is."""
    own = _users_own(policy.stored_class)
    learns = bool(own and policy.weights and is_trained(agent, policy.id))
    if not (learns or (not own and _THEIR_POLICY.search(policy.class_name or ""))):
        return
    successor = Global.of(_PPO + _POLICIES.get(agent.framework, _POLICIES["tf2"]))
    policy.set_class(successor.name if isinstance(policy.stored_class, str) else successor)
    succession.forget_policy_class(agent, policy.id)
    if own:
        why = "its loss is not PPO's"
        yield loss(f"{successor.name} takes the place of {own}", name="policy_class", why=why)
    yield change(f"each policy becomes a {successor.name}")
    if agent.framework != "torch" and policy.tensorflow_optimizer:
        policy.drop_optimizers()
        why = "TensorFlow's state fits only the loss that it was built for"
        yield loss("the optimizer starts afresh", name="optimizer", why=why)


def _users_own(stored: Any) -> str | None:
    """The name of a class that is not Ray's. Tune's wrapper is as much Ray's as what it wraps."""
    while (code := view(stored)) and is_rays(code):
        stored = next(iter(getattr(code, "bases", ())), None)
    name = stored if isinstance(stored, str) else name_of(stored)
    is_rays_name = name and (name.startswith("ray.") or ("." not in name and not view(stored)))
    return None if is_rays_name else name


# For a step whose algorithm is still the former one.
RULES = (
    Transform("algorithm", _change_settings, does="give it PPO's settings", why=_WHY),
    Transform("algorithm", _change_classes, does="name PPO's classes", why=_WHY),
    Transform("critic", give_critics, does="add a critic", why="BC has none").only(
        "BC", stack="new"
    ),
)
ENVIRONMENT = Transform(
    "env", _require_environment, does="ask for an environment", why="PPO samples from one"
)
