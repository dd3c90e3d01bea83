"""The environments that gym and gymnasium register themselves. Any other id is the user's."""

import re
from collections.abc import Mapping
from typing import Any

from rlckpt.agent.entries import Entries

_STOCK = re.compile(
    r"(Acrobot|Ant|BipedalWalker(Hardcore)?|Blackjack|CarRacing|CartPole|CliffWalking(Slippery)?"
    r"|FrozenLake(8x8)?|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted(Double)?Pendulum"
    r"|(LunarLander|MountainCar)(Continuous)?|Pendulum|Pusher|Reacher|Swimmer|Taxi|Walker2d"
    r"|(ale_py:)?(ALE/[\w-]+|[\w-]+(NoFrameskip|Deterministic))|(phys2d|tabular)/\w+"
    r"|GymV2\dEnvironment)-v\d+"
)


def is_stock_environment(env: object) -> bool:
    return isinstance(env, str) and bool(_STOCK.fullmatch(env))


def is_seen_in_colour(env: object, env_config: object) -> bool:
    """Ray wraps only a game whose observations have three axes: not its RAM, nor grey frames."""
    default = "ram" if "-ram" in str(env) else "rgb"
    return Entries(env_config).get("obs_type", default) not in ("ram", "grayscale")


def is_atari(config: Mapping[str, Any]) -> bool:
    """Whether Ray's Atari wrappers are around the environment."""
    env = config.get("env")
    # Ray 2.3 added this key, and from then on wraps a game only by an ALE/ id.
    is_early = "is_atari" not in config and "_is_atari" not in config
    named_so = isinstance(env, str) and ("ALE/" in env or (is_early and "NoFrameskip" in env))
    return (
        bool(config.get("_is_atari") or named_so)
        and config.get("preprocessor_pref", "deepmind") == "deepmind"
        and is_seen_in_colour(env, config.get("env_config"))
    )
