"""What a config has to say of a policy, for Ray to build it as it was."""

from __future__ import annotations

from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import grafting, roster
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.policy import Policy
from rlckpt.agent.space_objects import can_build, space_object
from rlckpt.formats.graph import Call, find
from rlckpt.releases import Algorithm, Release
from rlckpt.rules import Step, Transform

SCALING = ("normalize_actions", "clip_actions")
# What an old-stack policy reads for itself, beside its algorithm's training settings.
_OF_A_POLICY = (
    *("model", "exploration_config", "observation_filter", "clip_rewards", *SCALING),
    *("preprocessor_pref", "_disable_preprocessor_api", "_disable_action_flattening"),
)
# Settings for training that an algorithm reads once, for all its policies.
_OF_ALL = ("batch", "epoch", "sgd_iter", "replay", "buffer", "learner", "queue", "flight", "model")
_GYMNASIUM = (2, 3)


def own_settings(agent: Agent, policy: Policy, facts: Algorithm) -> dict[str, Any]:
    """Those that go along with a policy."""
    if (config := policy.config or agent.config) is None:
        return {}
    training = {"gamma", "lr"} | {key for key, group in facts.groups.items() if group == "training"}
    keys = {k for k in training if not k.startswith("_") and not any(word in k for word in _OF_ALL)}
    if isinstance(policy, WorkerPolicy):
        keys |= {*_OF_A_POLICY, *(key for key in training if key.endswith("model_config"))}
        return {key: config[key] for key in sorted(keys) if key in config}
    overrides = config.part(roster.OVERRIDES, policy.id)
    return {key: overrides.get(key, config[key]) for key in sorted(keys) if key in config}


def spec_of(policy: Policy, release: Release) -> tuple[Any, Any, Any]:
    """Its class and spaces. For None, Ray takes the algorithm's class, and an agent's spaces."""
    if not isinstance(policy, WorkerPolicy):
        return None, policy.stored_space("observation_space"), policy.stored_space("action_space")
    kind = None if isinstance(policy.stored_class, str) else policy.stored_class
    spaces = policy.observation_space, policy.action_space
    if not all(map(can_build, spaces)):
        return kind, None, None
    observations, actions = map(space_object, spaces)
    for name in find(observations, actions).globals if release.version.release < _GYMNASIUM else ():
        name.module = name.module.replace("gymnasium.", "gym.")
    return kind, observations, actions


def _state_spaces(agent: Agent, step: Step) -> None:
    spaces = {policy.id: spec_of(policy, step.after)[1:] for policy in agent.policies}
    # Up to Ray 2.32, a module's are only described, in JSON.
    objects = {name: pair for name, pair in spaces.items() if {*map(type, pair)} == {Call}}
    grafting.state_spaces(agent, objects)


STATE_SPACES = Transform(
    "policy-spaces",
    _state_spaces,
    does="state each policy's spaces in the config",
    why="Ray would take them from the agents that the mapping gives it, and there may be none now",
).only(kind="algorithm")
