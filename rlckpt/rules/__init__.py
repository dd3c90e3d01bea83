"""The vocabulary of release modules."""

from rlckpt.agent.journal import ABSENT, blocker, change, loss, note, tidy
from rlckpt.rules.experiment import EditExperiment
from rlckpt.rules.keys import (
    DEFAULT,
    DEPRECATED,
    AddKeys,
    AdoptDefault,
    ConvertKey,
    DropKey,
    KeepDefault,
    RenameKey,
    ResetKeys,
    SetKey,
    default_of,
    retire,
)
from rlckpt.rules.rule import Migration, Rule
from rlckpt.rules.running import run
from rlckpt.rules.state import (
    AddFields,
    Advise,
    Harmless,
    Lose,
    MoveClass,
    Refuse,
    RenameFields,
    RenameWeights,
    Transform,
)
from rlckpt.rules.step import Platform, Step, facts_of

__all__ = [
    "ABSENT",
    "DEFAULT",
    "DEPRECATED",
    "AddFields",
    "AddKeys",
    "AdoptDefault",
    "Advise",
    "ConvertKey",
    "DropKey",
    "EditExperiment",
    "Harmless",
    "KeepDefault",
    "Lose",
    "Migration",
    "MoveClass",
    "Platform",
    "Refuse",
    "RenameFields",
    "RenameKey",
    "RenameWeights",
    "ResetKeys",
    "Rule",
    "SetKey",
    "Step",
    "Transform",
    "blocker",
    "change",
    "default_of",
    "facts_of",
    "loss",
    "note",
    "retire",
    "run",
    "tidy",
]
