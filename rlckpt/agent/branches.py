"""The policies whose torch network has a branch for each part of a composite observation."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.policies import WorkerPolicy

_CUSTOM_MODELS = [
    f"{key}.custom_model" for key in ("model", "policy_model_config", "q_model_config")
]


def has_custom_model(policy: WorkerPolicy) -> bool:
    return any(map(policy.overrides.get, _CUSTOM_MODELS))


def branched_policies(agent: Agent) -> Iterator[tuple[WorkerPolicy, bool]]:
    """The torch policies with such a network, and whether a model of theirs is a custom one."""
    if agent.framework != "torch":
        return
    for policy in agent.worker_policies:
        if any("post_fc_stack." in str(name) for name in policy.tensors):
            yield policy, has_custom_model(policy)


def with_unsaved_branches(agent: Agent) -> Iterator[WorkerPolicy]:
    """For an agent that Ray 2.0 or earlier saved."""
    for policy, custom in branched_policies(agent):
        space = policy.observation_space
        if not custom and space and any(len(part.shape) != 3 for part in space.leaves):
            yield policy
