"""An environment with a checkpoint's spaces, whose observations and rewards are random."""

from __future__ import annotations

import importlib
import itertools
import random
from types import CodeType, SimpleNamespace
from typing import Any, Callable, Iterator

from . import acting
from .acting_spaces import draw, for_space, kind_of
from .failures import MissingCodeError
from .settings import entries
from .snapshot import RELEASE
from .stored import DEFAULT, Stored, constructor_arguments

_USES_GYM = RELEASE < (2, 3)
gym: Any = importlib.import_module("gym" if _USES_GYM else "gymnasium")
_EPISODE_LENGTH = 20
# Many environments declare wide bounds and return scaled values. On large ones, a sound policy's
# deviation falls to zero or overflows, and Ray raises.
_WIDEST_BOUND = 10


def make_stand_in(stored: Stored, known_agents: list[Any]) -> Callable[[Any], Any]:
    """An environment creator. `known_agents` are ids that the real environment may have."""
    names, raw = list(stored.policies or stored.modules), _connector_spaces(stored)
    if not names:
        raise MissingCodeError("the environment cannot be imported, and no spaces are stored")
    if names == [DEFAULT]:
        spaces = raw or _policy_spaces(stored)[DEFAULT]
        return lambda config: Solo(*spaces)
    if raw and kind_of(raw[0]) == kind_of(raw[1]) == "Dict":
        seats = {agent: (raw[0][agent], raw[1][agent]) for agent in raw[0].spaces}
    else:
        by_policy, agents = _policy_spaces(stored), _find_agents(stored, names, known_agents)
        seats = {agent: by_policy[policy] for agent, policy in agents.items()}
    return lambda config: _team_class()(seats)


def _policy_spaces(stored: Stored) -> dict[str, tuple[Any, Any]]:
    found = stored.policy_spaces()
    if not found and stored.module_root:
        from .routes import load_modules

        for name, module in load_modules(stored).items():
            holder = module if hasattr(module, "observation_space") else module.config
            found[name] = holder.observation_space, holder.action_space
    return found


def _connector_spaces(stored: Stored) -> tuple[Any, Any] | None:
    """The spaces before any connector has reshaped them, where the checkpoint has them."""
    folder = stored.pipelines.get("env_to_module_connector")
    arguments = constructor_arguments(folder) if folder else {}
    observations = arguments.get("input_observation_space", arguments.get(0))
    actions = arguments.get("input_action_space", arguments.get(1))
    return None if observations is None or actions is None else (observations, actions)


def _find_agents(stored: Stored, policies: list[str], known: list[Any]) -> dict[Any, str]:
    """Agent ids that the stored mapping function accepts, each with its policy."""
    settings = stored.config if isinstance(stored.config, dict) else entries(stored.config)
    mapping = stored.worker.get("policy_mapping_fn") or settings.get("policy_mapping_fn")
    mapping = mapping or settings["multiagent"]["policy_mapping_fn"]
    subject = SimpleNamespace(config=SimpleNamespace(policy_mapping_fn=mapping))
    runner = SimpleNamespace(policy_map={}, policy_mapping_fn=mapping) if stored.policies else None
    words = [*policies, *_strings_in(mapping), "agent", "player"]
    numbers = range(max(len(policies), 2))
    numbered = [f"{word}{gap}{n}" for gap in ("_", "") for word in words for n in numbers]
    best: dict[Any, str] = {}
    for candidates in (known, words + numbered, list(numbers)):
        found: dict[Any, str] = {}
        for agent in candidates:
            chosen = set(acting.policies_of(agent, subject, runner))
            if chosen <= set(policies) and (candidates is known or chosen - set(found.values())):
                found[agent] = min(chosen - set(found.values()) or chosen)
        best = max(best, found, key=lambda seats: len(set(seats.values())))
    if not best:
        raise MissingCodeError("the environment cannot be imported, and its agents are unknown")
    return best


def _strings_in(value: Any, depth: int = 4) -> Iterator[str]:
    """The text that a function holds, among which its agents' names usually are."""
    parts: Any = ()
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list, tuple, set, frozenset)):
        parts = sorted(value, key=str)
    elif isinstance(value, CodeType):
        parts = value.co_consts
    elif hasattr(value, "__code__"):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        parts = [value.__code__, *cells, *used]
    for part in parts if depth else ():
        yield from _strings_in(part, depth - 1)


class Solo(gym.Env):  # type: ignore[misc]
    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.draws = itertools.count()
        self.rewards = random.Random(0)
        self.steps = 0

    def observe(self) -> Any:
        drawn = draw(self.observation_space, str(next(self.draws)), _WIDEST_BOUND)
        return for_space(self.observation_space, drawn)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self.steps = 0
        return self.observe() if _USES_GYM else (self.observe(), {})

    def step(self, action: Any) -> Any:
        self.steps += 1
        step = self.observe(), self.rewards.random(), self.steps >= _EPISODE_LENGTH
        return (*step, {}) if _USES_GYM else (*step, False, {})


def _team_class() -> Any:
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class Team(MultiAgentEnv):  # type: ignore[misc]
        _spaces_in_preferred_format = True
        _obs_space_in_preferred_format = _action_space_in_preferred_format = True

        def __init__(self, seats: dict[Any, tuple[Any, Any]]) -> None:
            self.members = {agent: Solo(*spaces) for agent, spaces in seats.items()}
            self._agent_ids = set(seats)
            self.agents = self.possible_agents = list(seats)
            self.observation_space, self.action_space = (
                gym.spaces.Dict(dict(zip(seats, spaces))) for spaces in zip(*seats.values())
            )
            super().__init__()

        def reset(self, *, seed: Any = None, options: Any = None) -> Any:
            starts = {agent: member.reset() for agent, member in self.members.items()}
            return starts if _USES_GYM else _by_field(starts)

        def step(self, actions: dict[Any, Any]) -> Any:
            fields = _by_field({agent: env.step(None) for agent, env in self.members.items()})
            for ended in fields[2:-1]:
                ended["__all__"] = all(ended.values())
            return fields

    return Team


def _by_field(results: dict[Any, Any]) -> tuple[dict[Any, Any], ...]:
    return tuple(dict(zip(results, field)) for field in zip(*results.values()))
