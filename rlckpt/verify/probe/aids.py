"""What the probe does for a checkpoint that a plain load would not. None of it goes unreported."""

from __future__ import annotations

import os
import sys
import typing

# What the user's own load has to bring, since this job brought it. A fork does one job.
needed: list[str] = []
# What this Ray cannot do with the agent, and the probe did in its place.
defects: list[str] = []
# A reference is an original or a control. It may be helped in ways that are denied to the
# checkpoint on trial.
is_reference = False
# An original acts through its learner's network, since the migrated agent is meant to.
acts_as_learned = False


def treat_as_reference() -> None:
    global is_reference
    is_reference = True
    # Ray 2.11 to 2.32 put numpy arrays in torch's files, which `torch.load` refuses from 2.6 on.
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    _take_earlier_pickles()


def _take_earlier_pickles() -> None:
    """The gym and the Python here may be later ones, which read attributes that those lack."""
    gym = sys.modules.get("gym")
    if gym:  # 0.22, in the place of 0.21
        gym.spaces.Box.low_repr = gym.spaces.Box.high_repr = "..."

    def unset(reference: typing.Any, name: str) -> None:
        if name not in ("__forward_module__", "__forward_is_class__"):  # Python 3.9.8 added them.
            raise AttributeError(name)

    typing.ForwardRef.__getattr__ = unset  # type: ignore[attr-defined]
