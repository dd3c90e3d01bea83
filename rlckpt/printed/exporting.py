"""Which kind of script serves a policy, and the command that writes it."""

from __future__ import annotations

import shlex

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.policies import Module, WorkerPolicy
from rlckpt.agent.policy import Policy
from rlckpt.printed.serving import Serving, UnservableError
from rlckpt.printed.serving_module import module_serving
from rlckpt.printed.serving_policy import policy_serving
from rlckpt.releases import Release
from rlckpt.store.storage import Location


def serving(agent: Agent, policy: Policy, algorithm: str | None, release: Release) -> Serving:
    if isinstance(policy, WorkerPolicy):
        return policy_serving(agent, policy, algorithm, release)
    assert isinstance(policy, Module)
    return module_serving(agent, policy, algorithm, release)


def export_command(
    agent: Agent, folder: Location, algorithm: str | None, release: Release
) -> str | None:
    """For the first policy that a script can serve, once the agent lies in `folder`."""
    for policy in agent.policies:
        try:
            serving(agent, policy, algorithm, release)
        except UnservableError:
            continue
        choice = ["--policy", policy.id] * (len(agent.policies) > 1)
        return shlex.join(["rlckpt", "export", str(folder), *choice, "-o", "served.py"])
    return None
