"""What a script has to do in order to act as one policy does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rlckpt.agent.policy import Policy
from rlckpt.formats.values import name_of

Reward = Literal["needed", "offered", None]
"""Whether `act` takes the previous reward: the network is known to read it, or it may."""


class UnservableError(Exception):
    """No script would give this policy's actions. The message goes on from "the policy X"."""

    def __init__(self, reason: str, hint: str) -> None:
        super().__init__(reason)
        self.hint = hint


@dataclass(frozen=True)
class Serving:
    template: str
    values: dict[str, Any]
    """What the template is filled with."""
    reward: Reward = None
    arguments: str = ""
    """What `Agent` cannot do without."""
    notes: list[str] = field(default_factory=list)
    takes_info: bool = False
    """Whether a connector or a model may read the environment's info."""


def rescaling(config: Mapping[str, Any], policy: Policy) -> str | None:
    """Ray's function that brings an action within its space's bounds."""
    space = policy.action_space
    if space and not any(part.kind == "Box" for part in space.leaves):
        return None
    if config.get("normalize_actions"):
        return "unsquash_action"
    return "clip_action" if config.get("clip_actions") else None


def is_rays_module(module: Policy) -> bool:
    catalog = name_of(module.catalog) or str(module.catalog or "ray.rllib.")
    names = (module.class_name or "", catalog)
    return all(name.startswith("ray.rllib.") and ".examples." not in name for name in names)
