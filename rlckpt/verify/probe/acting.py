"""Ask a live agent what it would do, in a form that compares across releases and stacks.

The answers are JSON:

    {"policies": {policy: {"observations": [...], "rewards": [...],
                           "answers": {quantity: [numbers at each step]}}},
     "agents": [[agent, [its policy in each of a few episodes]]]}

The quantities are `actions` (greedy, as the environment gets them), and those of
`distribution_inputs`, `values` and `q_values` that the agent has.
"""

from __future__ import annotations

import random
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import acting_modules, acting_policies
from .acting_spaces import RELEASE, Player, draw, for_space, numbers, reseed

STEPS = 16
EPISODES = 6
# Tried when the environment does not list its agents. A refusal is an answer too.
USUAL_AGENTS = (0, 1, 2, "agent_0", "agent_1", "player_0", "player_1")


def answers(subject: Any, questions: dict[str, Any] | None = None) -> dict[str, Any]:
    """Play one episode with each policy of an Algorithm, a Policy or an RLModule.

    `questions` are the answers of another agent, whose observations are then used again.
    """
    runner = local_runner(subject)
    agents: list[Any] = []
    if _is_multi_agent(subject):
        asked = [agent for agent, _ in questions["agents"]] if questions else _agents_of(runner)
        agents = [[agent, policies_of(agent, subject, runner)] for agent in map(_agent_id, asked)]
    earlier = questions["policies"] if questions else {}
    return {
        "policies": {
            str(name): _play(player, earlier.get(str(name)) or _episode(str(name), player))
            for name, player in _players(subject, runner, agents).items()
        },
        "agents": agents,
    }


def local_runner(subject: Any) -> Any:
    # The former name still exists in later releases, but raises.
    attributes = vars(subject)
    group = attributes.get("env_runner_group") or attributes.get("workers")
    if group is None:
        return None
    return group.local_env_runner if hasattr(group, "local_env_runner") else group.local_worker()


def _players(subject: Any, runner: Any, agents: list[Any]) -> dict[Any, Player]:
    if hasattr(subject, "forward_inference"):
        return acting_modules.bare_players(subject)
    if hasattr(subject, "compute_actions_from_input_dict"):
        return {"default_policy": acting_policies.player(subject)}
    if hasattr(runner, "policy_map"):
        return {
            name: acting_policies.player(runner.policy_map[name], runner, name)
            for name in list(runner.policy_map.keys())
        }
    return acting_modules.players(subject, runner, agents)


def _episode(name: str, player: Player) -> dict[str, Any]:
    # Clipping leaves these rewards as they are.
    rewards = random.Random(name)
    return {
        "observations": [draw(player.space, f"{name}/{step}") for step in range(STEPS)],
        "rewards": [0.0] + [float(int(rewards.random() * 3) - 1) for _ in range(STEPS - 1)],
    }


def _play(player: Player, episode: dict[str, Any]) -> dict[str, Any]:
    reseed(0)
    observations = [for_space(player.space, drawn) for drawn in episode["observations"]]
    given: dict[str, list[list[float]]] = {}
    for step in player.play(observations, episode["rewards"]):
        for quantity, value in step.items():
            if value is not None:
                given.setdefault(quantity, []).append(numbers(value))
    return {
        "observations": episode["observations"],
        "rewards": episode["rewards"],
        "answers": given,
    }


def _is_multi_agent(subject: Any) -> bool:
    if not hasattr(subject, "training_iteration"):
        return False
    config = subject.config
    policies = config["multiagent"]["policies"] if isinstance(config, dict) else config.policies
    return bool(set(policies) - {"default_policy"})


def _agents_of(runner: Any) -> list[Any]:
    env = acting_modules.plain_env(runner)
    listed = getattr(env, "possible_agents", None) or getattr(env, "_agent_ids", None)
    return sorted(map(_agent_id, listed or USUAL_AGENTS), key=str)


def _agent_id(agent: Any) -> Any:
    """An id that JSON can hold, and that is the same again once it has been through JSON."""
    if isinstance(agent, (list, tuple)):
        return tuple(map(_agent_id, agent))
    return agent.item() if isinstance(agent, np.generic) else agent


class _EpisodeId(str):
    """Self-play functions hash the id, and the hash of a str differs in every process."""

    def __hash__(self) -> int:
        return int(self)


def policies_of(agent: Any, algorithm: Any, runner: Any) -> list[str]:
    """Call the mapping function with the arguments that this stack gives it."""
    old_stack = hasattr(runner, "policy_map")
    # League play changes the runners' mapping, and not the algorithm's.
    mapping = (runner if old_stack else (runner or algorithm).config).policy_mapping_fn
    keywords = {"worker": runner} if old_stack else {}
    policies = []
    for number in range(EPISODES):
        reseed(number)
        episode = SimpleNamespace(
            episode_id=number, id_=_EpisodeId(number), env_id=0, user_data={}, custom_data={}
        )
        try:
            policies.append(str(_call_mapping(mapping, agent, episode, keywords)))
        except Exception as error:
            policies.append(f"raises {type(error).__name__}")
    return policies


def _call_mapping(mapping: Any, agent: Any, episode: Any, keywords: dict[str, Any]) -> Any:
    try:
        return mapping(agent, episode, **keywords)
    except TypeError:
        if RELEASE >= (2, 3):
            raise
        return mapping(agent)  # The first signature, which early releases fall back on.
