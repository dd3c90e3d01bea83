"""Play seeded episodes greedily in the agent's own environment."""

from __future__ import annotations

import copy
import random
import zlib
from collections import defaultdict, deque
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Callable, Iterator

import numpy as np
import tree

from . import acting, snapshot, stand_ins
from .acting_spaces import RELEASE, Steps, Turns, numbers, reseed
from .arrival import load_fully
from .failures import NotRunError
from .onnx_session import OnnxSession
from .stored import DEFAULT, Stored

# A greedy agent may never end an episode that has no time limit.
LONGEST = 10_000
_SOLO = "agent"


def play(stored: Stored, request: dict[str, Any]) -> dict[str, Any]:
    """With `onnx`, an interpreter and a file, that file plays in the place of its policy.

    `earlier` are the original's episodes, whose hand-written opponents' moves are played again.
    """
    if stored.kind != "algorithm":
        raise NotRunError(f"a {stored.kind} alone has no environment")
    if "env" in request["forced"]:
        hint = "give its code with --source or --import"
        return {"not_run": "its environment cannot be made here", "hint": hint, "lacks_code": True}
    # Some releases would step a fresh environment to check it, and others would not.
    stand_ins.force({"disable_env_checking": True}, stored.algorithm_class)
    held = snapshot.of_stored(stored)
    algorithm = load_fully(stored, held)
    runner = acting.local_runner(algorithm)
    arena = _Arena(_runner_with_env(algorithm))
    with ExitStack() as stack:
        onnx = request.get("onnx") and stack.enter_context(OnnxSession(*request["onnx"]))

        def policy_for(agent: Any, episode: Any) -> Any:
            if not arena.is_multi_agent:
                return DEFAULT
            with arena.own_randomness():
                return acting.policy_of(agent, episode, algorithm, runner)

        def seat_for(agent: Any, episode: Any) -> _Seat:
            policy = policy_for(agent, episode)
            space = _action_space(algorithm, policy)
            play = acting.players(algorithm, runner, [[agent, [policy]]])[policy].play
            if onnx and onnx.metadata["policy"] == str(policy):
                play = partial(_play_exported, onnx, agent, space)
            has_weights = any(piece.startswith(f"weights/{policy}/") for piece in held)
            return _Seat(str(policy), play, space, has_weights)

        earlier = request["earlier"] or [{}] * request["episodes"]
        return {"episodes": [_episode(arena, *each, seat_for) for each in enumerate(earlier)]}


def _episode(
    arena: _Arena, seed: int, earlier: dict[str, Any], seat_for: Callable[[Any, Any], _Seat]
) -> dict[str, Any]:
    """Each policy's return, and for each step its actions and a digest of its inputs."""
    episode = acting.blank_episode(seed)
    seats: dict[Any, _Seat] = {}
    returns: dict[str, float] = defaultdict(float)
    digests: list[int] = []
    chosen: list[dict[str, list[float]]] = []
    moves: list[dict[str, list[float]]] = []
    script: Iterator[tuple[int | None, dict[str, list[float]]]]
    script = zip(earlier.get("observations", ()), earlier.get("moves", ()))
    observations, ended = arena.reset(seed), False
    with ExitStack() as stack:

        def seat_of(agent: Any) -> _Seat:
            if agent not in seats:
                seats[agent] = stack.enter_context(closing(seat_for(agent, episode)))
            return seats[agent]

        while not ended and len(chosen) < LONGEST:
            agents = sorted(observations, key=str)
            digests.append(_digest([(observations[it], seat_of(it).reward) for it in agents]))
            actions = {
                it: seats[it].act(observations[it], arena.infos.get(it, {})) for it in agents
            }
            learned = [agent for agent in agents if seats[agent].has_network]
            chosen.append({f"{it}/{seats[it].policy}": numbers(actions[it]) for it in learned})
            # A hand-written opponent may draw at random, and no seed makes two stacks draw alike.
            others = [agent for agent in agents if not seats[agent].has_weights]
            digest, made = next(script, (None, {}))
            for agent in others if digest == digests[-1] else ():
                if str(agent) in made:
                    actions[agent] = _as_action(seats[agent].space, iter(made[str(agent)]))
            moves.append({str(agent): numbers(actions[agent]) for agent in others})
            observations, rewards, ended = arena.step(actions)
            for agent, reward in rewards.items():
                seat_of(agent).reward += float(reward)
                returns[seat_of(agent).policy] += float(reward)
    steps = {"observations": digests, "actions": chosen, "moves": moves}
    return {"returns": returns, "ended": ended, **steps}


class _Seat:
    """One agent in one episode. Its player is handed each turn as it comes."""

    def __init__(
        self, policy: str, play: Callable[[Turns], Steps], space: Any, has_weights: bool
    ) -> None:
        self.policy, self.space, self.has_weights = policy, space, has_weights
        self.reward = 0.0  # since its last turn
        self.has_network = False
        self._turns: deque[tuple[Any, float, Any]] = deque()
        self._steps = play(iter(self._turns.popleft, None))

    def act(self, observation: Any, info: Any) -> Any:
        # An environment may write its next observation into the same array.
        self._turns.append((copy.deepcopy(observation), self.reward, info))
        self.reward = 0.0
        answers = next(self._steps)
        action = answers.pop("actions")
        self.has_network = any(answer is not None for answer in answers.values())
        return action

    def close(self) -> None:
        self._steps.close()


class _Arena:
    """A fresh environment of any API, which takes and gives everything by agent."""

    def __init__(self, runner: Any) -> None:
        from ray.rllib.env.multi_agent_env import MultiAgentEnv

        reseed(0)
        self._randomness = _random_state()
        self._env = _fresh_env(runner)
        self.infos: dict[Any, Any] = {}
        if not (hasattr(self._env, "step") and hasattr(self._env, "reset")):
            raise NotRunError(f"a {type(self._env).__name__} cannot be played step by step")
        self._bare = getattr(self._env, "unwrapped", self._env)
        self.is_multi_agent = isinstance(self._bare, MultiAgentEnv)

    @contextmanager
    def own_randomness(self) -> Iterator[None]:
        """Keep the environment's draws from the global generators apart from the agents'."""
        of_agents = _random_state()
        _set_random_state(self._randomness)
        yield
        self._randomness = _random_state()
        _set_random_state(of_agents)

    def reset(self, seed: int) -> dict[Any, Any]:
        reseed(seed)
        self._randomness = _random_state()
        space: Any = getattr(self._bare, "observation_space", None)
        if hasattr(space, "seed"):  # Some environments draw from it, and no reset seeds it.
            space.seed(seed)
        with self.own_randomness():
            if RELEASE >= (2, 3):
                observations, self.infos = map(self._by_agent, self._env.reset(seed=seed))
                return observations
            self.infos = {}
            if hasattr(self._env, "seed"):
                self._env.seed(seed)
            return self._by_agent(self._env.reset())

    def step(self, actions: dict[Any, Any]) -> tuple[dict[Any, Any], dict[Any, Any], bool]:
        """The observations of the agents that act next, the rewards, and whether it is over."""
        with self.own_randomness():
            step = self._env.step(actions if self.is_multi_agent else actions[_SOLO])
        # gym tells of one kind of ending, and gymnasium of two.
        observations, rewards, *endings, self.infos = map(self._by_agent, step)
        done = {agent for ending in endings for agent in ending if ending[agent]}
        acting_next = {agent: seen for agent, seen in observations.items() if agent not in done}
        return acting_next, rewards, ("__all__" if self.is_multi_agent else _SOLO) in done

    def _by_agent(self, value: Any) -> dict[Any, Any]:
        return dict(value) if self.is_multi_agent else {_SOLO: value}


def _random_state() -> Any:
    return random.getstate(), np.random.get_state()


def _set_random_state(state: Any) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])


def _runner_with_env(algorithm: Any) -> Any:
    """An agent that learns offline meets its environment only in evaluation."""
    runners = [acting.local_runner(algorithm), acting.local_runner(algorithm, evaluation=True)]
    if algorithm.config["input"] != "sampler":
        runners.reverse()
    for runner in runners:
        if getattr(runner, "env", None) is not None:
            return runner
    raise NotRunError("it has no environment")


def _fresh_env(runner: Any) -> Any:
    """One copy, wrapped as for training, and made anew now that the generators are seeded."""
    if hasattr(runner, "policy_map"):
        if hasattr(runner.env, "close"):
            runner.env.close()
        return runner.make_sub_env_fn(0)
    if hasattr(runner, "make_env"):
        runner.make_env()
    if not hasattr(runner.env, "num_envs"):
        return runner.env
    copies = getattr(getattr(runner.env, "unwrapped", runner.env), "envs", None)
    if not copies:
        raise NotRunError("its environments are vectorized, so none can be played alone")
    return copies[0]


def _digest(observations: Any) -> int:
    arrays = (np.ascontiguousarray(leaf, np.float32) for leaf in tree.flatten(observations))
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))


def _action_space(algorithm: Any, policy: Any) -> Any:
    holder = snapshot.policies_of(algorithm).get(policy) or snapshot.modules_of(algorithm)[policy]
    return holder.action_space if hasattr(holder, "action_space") else holder.config.action_space


def _play_exported(session: OnnxSession, agent: Any, space: Any, turns: Turns) -> Steps:
    for step in session.play(((_as_json(seen), reward) for seen, reward, _ in turns), agent):
        yield {**step, "actions": _as_action(space, iter(step["actions"]))}


def _as_json(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {str(key): _as_json(part) for key, part in observation.items()}
    if isinstance(observation, (tuple, list)):
        return [_as_json(part) for part in observation]
    return np.asarray(observation).tolist()


def _as_action(space: Any, flat: Iterator[float]) -> Any:
    parts = getattr(space, "spaces", None)
    if isinstance(parts, dict):
        return {key: _as_action(parts[key], flat) for key in sorted(parts)}
    if parts is not None:
        return tuple(_as_action(part, flat) for part in parts)
    values = [next(flat) for _ in range(int(np.prod(space.shape)))]
    return np.array(values, space.dtype).reshape(space.shape)[()]
