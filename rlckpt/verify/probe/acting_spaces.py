"""Observations as JSON, equal under every Python, numpy and gym."""

from __future__ import annotations

import math
import random
import re
import sys
from collections import OrderedDict
from typing import Any, Callable, Dict, Generator, Iterable, NamedTuple, Tuple

import numpy as np
import ray
import tree

Turns = Iterable[Tuple[Any, float, Any]]
"""Each observation of an episode, with its reward and info. Read one at a time."""
Steps = Generator[Dict[str, Any], None, None]

RELEASE = tuple(int(part) for part in ray.__version__.split(".")[:2])

# Wider bounds are taken to mean "unbounded": values near them would saturate any network.
_WIDE = 1e4
_REACH = 2.0
# Q-functions of continuous actions are asked about this action, in every dimension.
PROBED_ACTION = 0.25
_MASK = re.compile(r"mask|legal|avail|valid", re.IGNORECASE)


class Player(NamedTuple):
    """One policy: the raw space that it observes, and how it answers each turn of an episode."""

    space: Any
    play: Callable[[Turns], Steps]


def kind_of(space: Any) -> str:
    """The class's name in gym and gymnasium alike, also for a user's subclass."""
    known = ("Dict", "Tuple", "Repeated", "Box", "Discrete", "MultiDiscrete", "MultiBinary")
    for base in type(space).__mro__:
        if base.__name__ in known:
            return base.__name__
    raise NotImplementedError(f"cannot make observations for the space {space}")


def draw(space: Any, seed: str, wide: float = _WIDE) -> Any:
    """A member of `space`. Each part is seeded by its name, so that key order plays no role."""
    kind, uniform = kind_of(space), random.Random(seed).random
    if kind == "Dict":
        return {str(key): draw(part, f"{seed}/{key}", wide) for key, part in space.spaces.items()}
    if kind == "Tuple":
        return [draw(part, f"{seed}/{index}", wide) for index, part in enumerate(space.spaces)]
    if kind == "Repeated":
        count = 1 + int(uniform() * space.max_len)
        return [draw(space.child_space, f"{seed}/{index}", wide) for index in range(count)]
    if _is_action_mask(space, seed.rpartition("/")[2]):
        allowed = [int(uniform() * 2) for _ in range(math.prod(space.shape))]
        allowed[int(uniform() * len(allowed))] = 1
        return allowed
    if kind == "Box":
        whole = space.dtype.kind != "f"
        bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist())
        return [_between(low, high, uniform(), whole, wide) for low, high in bounds]
    if kind == "MultiBinary":
        return [int(uniform() * 2) for _ in range(math.prod(space.shape))]
    counts = np.ravel(space.n if kind == "Discrete" else space.nvec)
    drawn = np.array([int(uniform() * count) for count in counts.tolist()])
    return (drawn + np.ravel(getattr(space, "start", 0))).tolist()


def _is_action_mask(space: Any, key: str) -> bool:
    """A model may count on a mask holding only 0 and 1, and on some action being allowed."""
    if not _MASK.search(key):
        return False
    if kind_of(space) == "Box":
        return bool(np.all(space.low == 0) and np.all(space.high == 1))
    return kind_of(space) == "MultiBinary"


def _between(low: float, high: float, fraction: float, whole: bool, wide: float) -> float:
    if low < -wide:
        low = min(high, _REACH) - 2 * _REACH
    if high > wide:
        high = max(low, -_REACH) + 2 * _REACH
    if whole:
        return int(low) + int(fraction * (high - low + 1))
    return min(max(round(low + fraction * (high - low), 4), low), high)


def for_space(space: Any, drawn: Any) -> Any:
    """What `draw` gave, as an environment with this very space would return it."""
    kind = kind_of(space)
    if kind == "Dict":
        parts = space.spaces.items()
        return as_dict(space, {key: for_space(part, drawn[str(key)]) for key, part in parts})
    if kind == "Tuple":
        return tuple(for_space(part, value) for part, value in zip(space.spaces, drawn))
    if kind == "Repeated":
        return [for_space(space.child_space, value) for value in drawn]
    if kind == "Discrete":
        return np.int64(drawn[0])
    return np.array(drawn, space.dtype).reshape(space.shape)


def as_dict(space: Any, parts: dict[Any, Any]) -> dict[Any, Any]:
    """Environments give plain dicts, unless the old stack would sort those into the wrong slots."""
    by_key = (space[key] for key in sorted(space.spaces))
    return parts if _slots(by_key) == _slots(space.spaces.values()) else OrderedDict(parts)


def _slots(spaces: Iterable[Any]) -> list[Any]:
    slots = []
    for space in spaces:
        parts = getattr(space, "spaces", None)
        if parts is None:
            slots.append(space.shape if hasattr(space, "low") else str(space))
        else:
            slots += _slots(parts.values() if isinstance(parts, dict) else parts)
    return slots


def reseed(seed: int) -> None:
    """Noisy layers, sampled latent states and mapping functions draw random numbers."""
    random.seed(seed)
    np.random.seed(seed)
    reseed_torch(seed)


def reseed_torch(seed: int) -> None:
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def numbers(structure: Any) -> list[float]:
    """Every number in a nest of arrays or tensors, with dicts in the order of their keys."""
    leaves = (
        leaf.detach().cpu() if hasattr(leaf, "detach") else leaf for leaf in tree.flatten(structure)
    )
    return [float(number) for leaf in leaves for number in np.asarray(leaf).ravel()]


def action_for_env(action: Any, space: Any, config: Any) -> Any:
    """Unsquash or clip an action, where no connector does it."""
    from ray.rllib.utils.spaces import space_utils

    bounds = space_utils.get_base_struct_from_space(space)
    if config["normalize_actions"]:
        return space_utils.unsquash_action(action, bounds)
    return space_utils.clip_action(action, bounds) if config["clip_actions"] else action
