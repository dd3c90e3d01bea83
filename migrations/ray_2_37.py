"""Ray 2.37: MARWIL estimates advantages in a connector."""

from rlckpt.formats.values import name_of
from rlckpt.rules import ConvertKey, Harmless, Migration
from rlckpt.rules.source import AddBase, AddFlags

from .transforms.loading_faults import LEARNER_SKIPPED, RECURRENT_HYBRID_UNTRAINABLE

PRELEARNER = "ray.rllib.algorithms.marwil.marwil_offline_prelearner.MARWILOfflinePreLearner"

MIGRATION = Migration(
    ConvertKey(
        "prelearner_class",
        lambda old: None if name_of(old) == PRELEARNER else old,
        why="a learner connector now does the work of MARWILOfflinePreLearner",
    ),
    Harmless(PRELEARNER, why="only prelearner_class named it"),
    Harmless(
        "new-stack", why="CQL fails to build only with its default actor_lr, which no agent has"
    ).only("CQL"),
    LEARNER_SKIPPED,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    AddFlags(("--num-envs-per-env-runner",)),
    AddBase(
        "RLModule",
        "compute_values",
        "ray.rllib.core.rl_module.apis.ValueFunctionAPI",
        why="only such modules are now asked for values",
    ),
]
