"""Spaces, both as gym's or gymnasium's objects and as the dicts that Ray serializes them to.

gymnasium's `__setstate__` fills in the attributes that it has added since, such as `start`.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from packaging.version import Version

from rlckpt.agent.spaces import Space
from rlckpt.formats.graph import Global

# gymnasium is a fork of gym, and kept these packages' modules and classes under the same names.
_KEPT_PACKAGES = (
    "gym.spaces.",
    "gym.envs.box2d.",
    "gym.envs.classic_control.",
    "gym.envs.toy_text.",
)

# An environment id that gymnasium refuses: since which version, and what follows it.
_RETIRED_ENVIRONMENTS = {
    "Blackjack-v0": ("0.26", "Blackjack-v1"),
    "CarRacing-v0": ("0.26", "CarRacing-v2"),
    "CarRacing-v1": ("0.26", "CarRacing-v2"),
    "CarRacing-v2": ("1.0", "CarRacing-v3"),
    "CliffWalking-v0": ("1.2", "CliffWalking-v1"),
    "FrozenLake-v0": ("0.26", "FrozenLake-v1"),
    "FrozenLake8x8-v0": ("0.26", "FrozenLake8x8-v1"),
    "LunarLander-v2": ("1.0", "LunarLander-v3"),
    "LunarLanderContinuous-v2": ("1.0", "LunarLanderContinuous-v3"),
    "Pendulum-v0": ("0.26", "Pendulum-v1"),
}
_ATARI = re.compile(r"ALE/.+|[\w-]+(NoFrameskip|Deterministic)-v[04]")


def in_gymnasium(name: Global) -> Global | None:
    is_kept = name.module.startswith(_KEPT_PACKAGES)
    return Global("gymnasium" + name.module.removeprefix("gym"), name.name) if is_kept else None


def is_from_gym(node: Global) -> bool:
    return node.module.partition(".")[0] == "gym"


def sorts_ordered_dicts(gymnasium: Version | None) -> bool:
    return gymnasium is not None and gymnasium.release[:2] == (1, 0)


def is_unsorted(space: Space) -> bool:
    """Whether sorting the keys of a `Dict` in it would change how it is flattened."""
    keys = [*space.parts]
    is_sortable = all(type(key) is str for key in keys)
    return (is_sortable and keys != sorted(keys)) or any(map(is_unsorted, space.parts.values()))


def holds(space: Space, kinds: Collection[str]) -> bool:
    return space.kind in kinds or any(holds(part, kinds) for part in space.parts.values())


def current_environment(name: str, gymnasium: Version) -> str:
    """The id under which `gymnasium` offers the environment `name`."""
    while name in _RETIRED_ENVIRONMENTS and gymnasium >= Version(_RETIRED_ENVIRONMENTS[name][0]):
        name = _RETIRED_ENVIRONMENTS[name][1]
    # gymnasium 1.0 no longer loads plugins, so the id has to name the package that registers it.
    return f"ale_py:{name}" if gymnasium.major and _ATARI.fullmatch(name) else name
