"""Environments. Copies of a stored class merge on loading, so all that varies is in the config."""

from __future__ import annotations

from typing import Any


class WrappedGame:
    """An Atari game, as the old stack wrapped it. Ray takes a class here, but no function."""

    def __new__(cls, config: Any) -> Any:
        import gymnasium
        from ray.rllib.env.wrappers.atari_wrappers import wrap_deepmind

        options = dict(config)
        name, dim, stacks = (options.pop(key) for key in ("game", "dim", "framestack"))
        game = gymnasium.make(name, **options)
        return wrap_deepmind(game, dim, stacks is True, options.get("frameskip") == 1)
