"""The old stack's LSTM that is fed its previous discrete action.

Ray sizes it with gymnasium's `Discrete.n`, a numpy integer, and torch 2.11 takes only an int.
"""

from __future__ import annotations

from typing import Any

from rlckpt.agent.layouts.configs import spec_field
from rlckpt.agent.settings import Settings
from rlckpt.agent.space_objects import can_build, space_object
from rlckpt.agent.spaces import Space
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call, calls
from rlckpt.upgrade.libraries.spaces import holds


def can_pin(config: Settings, policy_id: str, space: Space) -> bool:
    """Ray adds up a MultiDiscrete's sizes with numpy, whatever they are stored as."""
    return (
        policy_id in config.policy_ids and can_build(space) and not holds(space, ["MultiDiscrete"])
    )


def pin(config: Settings, policy_id: str, space: Space) -> None:
    """A policy's own space wins over the environment's."""
    listed = config.part("policies")
    specs = {name: listed.get(name) or (None,) * 4 for name in config.policy_ids}
    spec = specs[policy_id]
    stored = _discrete_parts(spec_field(spec, "action_space"))
    if stored and all(type(part.get("n")) is int for part in stored):
        return
    plain = space_object(space)
    for part in _discrete_parts(plain):
        part["n"] = scalar(part["n"])
    if isinstance(spec, Call):
        listed.part(policy_id)["action_space"] = plain
    else:
        config["policies"] = specs | {policy_id: (*spec[:2], plain, *spec[3:])}


def _discrete_parts(space: Any) -> list[dict[Any, Any]]:
    return [call.state for call in calls(space) if call.path.endswith(".Discrete")]
