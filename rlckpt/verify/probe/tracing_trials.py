"""Episodes of varied observations, with the real policy's answers to them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from .acting_spaces import Player, numbers, reseed
from .failures import one_line
from .tracing_steps import UntraceableError, is_a, leaves, name_for, nest

# How a Box is filled. Masks are Boxes too, and so need values at the bounds.
_STYLES = ("corners", "even", "mostly low", "mostly high", "wide", "narrow", "mixed", "mixed")
_EPISODES, _STEPS = 16, 16
_WIDE = 1e4  # Wider bounds are taken to mean "unbounded".


class Trials:
    def __init__(self, player: Player) -> None:
        self._player, self._leaves = player, leaves(player.space)
        self._random = np.random.RandomState(0)

    def examples(self) -> list[dict[str, Any]]:
        """Batches of one observation, by the names of the inputs."""
        return [self._observations(style, 1) for style in _STYLES]

    def record(self, file: Path, memory: int) -> None:
        """Arrays of episodes by steps. An episode is longer than the policy's `memory`."""
        steps, episodes, errors = _STEPS + min(memory, 128), [], []
        for number in range(_EPISODES):
            episode = self._observations(_STYLES[number % len(_STYLES)], steps)
            episode["reward"] = np.array([0, *self._random.normal(0, 2, steps - 1)], np.float32)
            try:
                episodes.append({**episode, **self._answers(episode)})
            except Exception as error:  # A model may reject what its environment never shows.
                errors.append(error)
        if len(episodes) < 2:
            raise UntraceableError(f"fails on observations from its space: {one_line(errors[0])}")
        arrays: Any = {name: np.stack([each[name] for each in episodes]) for name in episodes[0]}
        np.savez(file, **arrays)

    def _answers(self, episode: dict[str, Any]) -> dict[str, Any]:
        reseed(0)
        turns = (
            (self._observation(episode, step), float(reward))
            for step, reward in enumerate(episode["reward"])
        )
        played = list(self._player.play(turns))
        answers = {"action": np.array([numbers(step["actions"]) for step in played])}
        # The new stack's DQN reveals its distribution's inputs as Q-values alone.
        for quantity in ("q_values", "distribution_inputs"):
            if played[0].get(quantity) is not None:
                answers["distribution_inputs"] = np.array([numbers(x[quantity]) for x in played])
        return answers

    def _observation(self, episode: dict[str, Any], step: int) -> Any:
        parts = {path: episode[name_for("obs", path)][step].copy() for path, _ in self._leaves}
        return nest(self._player.space, parts)

    def _observations(self, style: str, steps: int) -> dict[str, Any]:
        return {
            name_for("obs", path): np.stack([self._draw(space, style) for _ in range(steps)])
            for path, space in self._leaves
        }

    def _draw(self, space: Any, style: str) -> Any:
        if not is_a(space, "Box"):
            space.seed(int(self._random.randint(2**31)))
            return np.asarray(space.sample(), space.dtype)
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
