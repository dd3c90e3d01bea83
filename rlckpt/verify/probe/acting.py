"""Ask a live agent what it would do, in a form that compares across releases and stacks.

The answers are JSON:

    {"policies": {policy: {"observations": [...], "rewards": [...],
                           "answers": {quantity: [numbers at each step]}}},
     "agents": [[agent, [its policy in each of a few episodes]]]}

The quantities are `actions` (greedy, as the environment gets them), and those of
`distribution_inputs`, `values` and `q_values` that the agent has. A policy that answers at random
has none. One that raised has a `failure` as well.
"""

from __future__ import annotations

import random
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from . import acting_modules, acting_policies
from .acting_spaces import RELEASE, Player, draw, for_space, numbers, reseed
from .failures import describe

STEPS = 16
EPISODES = 6
# Tried when the environment does not list its agents. A refusal is an answer too.
USUAL_AGENTS = (0, 1, 2, "agent_0", "agent_1", "player_0", "player_1")


def answers(
    subject: Any, questions: dict[str, Any] | None = None, *, go_on: bool = False
) -> dict[str, Any]:
    """Play one episode with each policy of an Algorithm, a Policy or an RLModule.

    `questions` are the answers of another agent, whose observations are then used again.
    With `go_on`, a policy that raises does not keep the others from playing.
    """
    runner = local_runner(subject)
    agents: list[Any] = []
    if _is_multi_agent(subject) or (runner and questions and questions.get("agents")):
        asked = [agent for agent, _ in questions["agents"]] if questions else _agents_of(runner)
        agents = [[agent, policies_of(agent, subject, runner)] for agent in map(_agent_id, asked)]
    earlier = questions["policies"] if questions else {}
    # A policy from another checkpoint plays as the agent that it was there, if there is one such.
    known = [agent for agent, _ in agents]
    homes = ((_agent_id((asked or {}).get("agent")), name) for name, asked in earlier.items())
    seats = [[agent, [name]] for agent, name in homes if agent in known]
    played = {}
    for name, player in players(subject, runner, seats + agents).items():
        try:
            played[str(name)] = _play(player, str(name), earlier.get(str(name)))
        except Exception as error:
            if not go_on:
                raise
            played[str(name)] = {"answers": {}, "failure": describe(error)}
    return {"policies": played, "agents": agents}


def local_runner(subject: Any, *, evaluation: bool = False) -> Any:
    name, former = "env_runner_group", "workers"
    if evaluation:
        name, former = "eval_env_runner_group", "evaluation_workers"
    # The former name still exists in later releases, but raises.
    group = vars(subject).get(name) or vars(subject).get(former)
    if group is None:
        return None
    return group.local_env_runner if hasattr(group, "local_env_runner") else group.local_worker()


def players(subject: Any, runner: Any, agents: list[Any]) -> dict[Any, Player]:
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


def _play(player: Player, name: str, earlier: dict[str, Any] | None) -> dict[str, Any]:
    episode = earlier if earlier and "observations" in earlier else _episode(name, player)
    given = _answers_to(player, episode)
    # With no network, it may act at random. No seed makes two releases or stacks draw alike.
    if given.keys() == {"actions"} and given != _answers_to(player, episode, seed=1):
        given = {}
    return {
        "observations": episode["observations"],
        "rewards": episode["rewards"],
        "answers": given,
    }


def _answers_to(
    player: Player, episode: dict[str, Any], seed: int = 0
) -> dict[str, list[list[float]]]:
    reseed(seed)
    observations = [for_space(player.space, drawn) for drawn in episode["observations"]]
    given: dict[str, list[list[float]]] = {}
    with _any_deviation():
        for step in player.play((*turn, {}) for turn in zip(observations, episode["rewards"])):
            for quantity, value in step.items():
                if value is not None:
                    given.setdefault(quantity, []).append(numbers(value))
    return given


def _any_deviation() -> Any:
    """A made-up observation may round a deviation to 0, which has no bearing on a greedy action."""
    torch = sys.modules.get("torch")
    if torch is None:
        return nullcontext()
    checks = torch.distributions.Normal.arg_constraints
    return mock.patch.dict(checks, scale=torch.distributions.constraints.real)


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
    """The agent's policy in each of a few episodes."""
    policies = []
    for number in range(EPISODES):
        reseed(number)
        try:
            policies.append(str(policy_of(agent, blank_episode(number), algorithm, runner)))
        except Exception as error:
            policies.append(f"raises {type(error).__name__}")
    return policies


def blank_episode(number: int) -> Any:
    """As much of an episode as mapping functions look at."""
    return SimpleNamespace(
        episode_id=number, id_=_EpisodeId(number), env_id=0, user_data={}, custom_data={}
    )


def policy_of(agent: Any, episode: Any, algorithm: Any, runner: Any) -> Any:
    """Call the mapping function with the arguments that this stack gives it."""
    old_stack = hasattr(runner, "policy_map")
    # League play changes the runners' mapping, and not the algorithm's.
    mapping = (runner if old_stack else (runner or algorithm).config).policy_mapping_fn
    keywords = {"worker": runner} if old_stack else {}
    try:
        return mapping(agent, episode, **keywords)
    except TypeError:
        if RELEASE >= (2, 3):
            raise
        return mapping(agent)  # The first signature, which early releases fall back on.
