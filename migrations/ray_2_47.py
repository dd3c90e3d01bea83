"""Ray 2.47: a setting, and no longer the input, decides whether environment runners start."""

from __future__ import annotations

from rlckpt.rules import AddKeys, Migration, MoveClass
from rlckpt.rules.source import CallSetting, RenameArgument, RenameMember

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


SOURCE = [
    RenameMember("MetricsLogger.merge_and_log_n_dicts", to="aggregate"),
    RenameArgument("MetricsLogger.log_dict", "stats_dict", to="value_dict"),
    CallSetting(
        "_env_to_module_connector",
        "(env spaces device)",
        why="it is now called with the spaces and the device too",
    ),
]
