"""Episodes of varied observations, with the real policy's answers to them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from .acting_spaces import Player, numbers, reseed
from .failures import one_line
from .onnx_server import part_of
from .tracing_steps import UntraceableError, is_a, joined, leaves, name_for, parts_of

# How a Box is filled. Masks are Boxes too, and so need values at the bounds.
_STYLES = ("corners", "even", "mostly low", "mostly high", "wide", "narrow", "mixed", "mixed")
_EPISODES, _STEPS = 16, 16
_WIDE = 1e4  # Wider bounds are taken to mean "unbounded".


class Trials:
    def __init__(self, players: list[Player]) -> None:
        """A player for each agent that has the policy."""
        self._players, self.space = players, players[0].space
        self._random = np.random.RandomState(0)

    def examples(self) -> list[dict[str, Any]]:
        """Batches of one observation, by the names of the inputs."""
        return [self._inputs([self._draw(self.space, style)]) for style in _STYLES]

    def record(self, file: Path, memory: int) -> None:
        """Arrays of episodes by steps. An episode is longer than the policy's `memory`."""
        steps, episodes, errors = _STEPS + min(memory, 128), [], []
        for number in range(_EPISODES):
            style, agent = _STYLES[number % len(_STYLES)], self._random.choice(len(self._players))
            seen = [self._draw(self.space, style) for _ in range(steps)]
            rewards = np.array([0, *self._random.normal(0, 2, steps - 1)], np.float32)
            given = {**self._inputs(seen), "reward": rewards, "agent": np.full(steps, agent, "i8")}
            try:
                episodes.append({**given, **_answers(self._players[agent], seen, rewards)})
            except Exception as error:  # A model may reject what its environment never shows.
                errors.append(error)
        if len(episodes) < 2:
            raise UntraceableError(f"fails on observations from its space: {one_line(errors[0])}")
        arrays: Any = {name: np.stack([each[name] for each in episodes]) for name in episodes[0]}
        np.savez(file, **arrays)

    def _inputs(self, seen: list[Any]) -> dict[str, Any]:
        return {
            name_for("obs", path): np.array(
                [part_of(x, path, leaf.shape) for x in seen], leaf.dtype
            )
            for path, leaf in leaves(self.space)
        }

    def _draw(self, space: Any, style: str) -> Any:
        parts = parts_of(space)
        if parts is not None:
            return joined(space, {key: self._draw(part, style) for key, part in parts.items()})
        if is_a(space, "Repeated"):
            count = self._random.randint(style != "mostly low", space.max_len + 1)
            return [self._draw(space.child_space, style) for _ in range(count)]
        if not is_a(space, "Box"):
            space.seed(int(self._random.randint(2**31)))
            return np.asarray(space.sample(), space.dtype)[()]
        if style == "mixed":
            style = self._random.choice(_STYLES[:-2])
        reach = {"wide": 100.0, "narrow": 0.05}.get(style, 2.0)
        low, high = space.low.astype(float), space.high.astype(float)
        low = np.where(low < -_WIDE, np.minimum(high, reach) - 2 * reach, low)
        high = np.where(high > _WIDE, np.maximum(low, -reach) + 2 * reach, high)
        fraction = np.array(self._random.random_sample(space.shape))
        share = {"corners": 0.5, "mostly low": 0.1, "mostly high": 0.9}.get(style)
        if share:  # A mask always leaves one choice.
            fraction = (fraction < share) | (fraction == fraction.min())
        drawn = low + fraction * (high - low)
        return np.asarray(drawn if space.dtype.kind == "f" else np.round(drawn), space.dtype)


def _answers(player: Player, observations: list[Any], rewards: Any) -> dict[str, Any]:
    reseed(0)
    played = list(player.play((*turn, {}) for turn in zip(observations, rewards.tolist())))
    answers = {"action": np.array([numbers(step["actions"]) for step in played])}
    # The new stack's DQN reveals its distribution's inputs as Q-values alone.
    for quantity in ("q_values", "distribution_inputs"):
        if played[0].get(quantity) is not None:
            answers["distribution_inputs"] = np.array([numbers(x[quantity]) for x in played])
    return answers
