"""The old stack's LSTM that is fed its previous discrete action.

Ray sizes it with gymnasium's `Discrete.n`, a numpy integer, and torch 2.11 takes only an int.
"""

from __future__ import annotations

from typing import Any

from rlckpt.agent.config import Config
from rlckpt.agent.spaces import Space
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import attributes, calls, dig, mapping
from rlckpt.migrations._new_stack import module_ids
from rlckpt.migrations._space_objects import can_build, space_object
from rlckpt.upgrade.libraries.spaces import holds


def can_pin(config: Config, policy_id: str, space: Space) -> bool:
    """Ray adds up a MultiDiscrete's sizes with numpy, whatever they are stored as."""
    is_listed = policy_id in _specs(config)
    holds_objects = config.file.endswith(".pkl")
    return is_listed and holds_objects and can_build(space) and not holds(space, ["MultiDiscrete"])


def pin(config: Config, policy_id: str, space: Space) -> bool:
    """A policy's own space wins over the environment's. Returns whether that took an edit."""
    specs = _specs(config)
    spec = specs[policy_id]
    stored = _discrete_parts(dig(spec, 2) or dig(spec, "action_space"))
    if stored and all(type(part.get("n")) is int for part in stored):
        return False
    plain = space_object(space)
    for part in _discrete_parts(plain):
        part["n"] = scalar(part["n"])
    if attributes(spec):
        attributes(spec)["action_space"] = plain
    else:
        specs[policy_id] = (*spec[:2], plain, *spec[3:])
    config["policies"] = specs
    return True


def _specs(config: Config) -> dict[Any, Any]:
    listed = mapping(config.get("policies")) or dict.fromkeys(module_ids(config))
    return {name: spec or (None,) * 4 for name, spec in listed.items()}


def _discrete_parts(space: Any) -> list[dict[Any, Any]]:
    return [attributes(call) for call in calls(space) if call.path.endswith(".Discrete")]
