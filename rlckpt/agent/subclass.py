"""Subclasses that hold settings and no code, so that they load on every Python."""

from __future__ import annotations

import hashlib
from typing import Any

from rlckpt.formats.graph import Call, Global
from rlckpt.formats.values import show

_IDENTITY_WIDTH = 100_000


def subclass(base: Any, name: str, module: str, metaclass: Any, **members: Any) -> Call:
    """A class by value, as Ray's cloudpickle would store it."""
    members = {"__module__": module, **members}
    # cloudpickle makes one class of all copies that carry the same id.
    described = show((base, name, metaclass, members), _IDENTITY_WIDTH)
    identity = hashlib.sha256(described.encode()).hexdigest()[:32]
    make = Global("ray.cloudpickle.cloudpickle", "_make_skeleton_class")
    return Call(make, (metaclass, name, (base,), members, identity, None))
