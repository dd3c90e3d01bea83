"""Ray 2.47: a setting, and no longer the input, decides whether environment runners start."""

from __future__ import annotations

from rlckpt.rules import AddKeys, Migration, MoveClass

_EXAMPLES = "ray.rllib.examples"


MIGRATION = Migration(
    AddKeys("_is_online", why="it is False for the algorithms that learn offline"),
    *(
        MoveClass(f"{_EXAMPLES}.learners.{module}", to=f"{_EXAMPLES}.algorithms.{module}")
        for module in (
            "classes.maml_lr_differentiable_learner",
            "classes.maml_lr_differentiable_rlm",
            "classes.maml_lr_meta_learner",
        )
    ),
)
