"""Whether the environment has one agent or several. The new stack has a runner for each."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.settings import DEFAULT_POLICY
from rlckpt.agent.stock_environments import is_stock_environment
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.by_value import StoredClass, view
from rlckpt.formats.graph import Global
from rlckpt.rules import note

SHARED_POLICY = "shared_policy"
_ONLY_AGENT = "agent0"
"""The old stack's id for the agent of a single-agent environment."""
_FOR_SEVERAL = ("MultiAgentEnv", "PettingZooEnv", "ParallelPettingZooEnv", "OpenSpielEnv")


def is_multi_agent(agent: Agent) -> bool:
    return not has_default_policy(agent) or shares_default_policy(agent)


def has_default_policy(agent: Agent) -> bool:
    return [policy.id for policy in agent.policies] == [DEFAULT_POLICY]


def shares_default_policy(agent: Agent) -> bool:
    """Agents that take turns count no more steps than their environment does."""
    if not has_default_policy(agent):
        return False
    agents, envs = (agent.counters.get(f"num_{x}_steps_sampled") or 0 for x in ("agent", "env"))
    others = _agents_met(agent) - {_ONLY_AGENT}
    return bool(
        scalar(agents) > scalar(envs) > 0 or others or _is_for_several(agent.setting("env"))
    )


def doubts(agent: Agent) -> Iterator[Finding]:
    env = agent.setting("env")
    if env and not (is_multi_agent(agent) or is_stock_environment(env) or _agents_met(agent)):
        yield note(
            "it is converted for a single-agent environment",
            name="single-agent",
            why="nothing in the checkpoint shows several agents",
            hint=f"if they take turns in a MultiAgentEnv, add --rename-policy "
            f"{DEFAULT_POLICY}={SHARED_POLICY} --accept single-agent",
        )


def _agents_met(agent: Agent) -> set[object]:
    return {each for policy in agent.worker_policies for each in policy.agents_under_way}


def _is_for_several(env: object) -> bool:
    if isinstance(stored := view(env), StoredClass):
        return any(map(_is_for_several, stored.bases))
    return isinstance(env, Global) and env.module.startswith("ray.") and env.name in _FOR_SEVERAL
