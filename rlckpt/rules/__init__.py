"""The vocabulary of release modules."""

from rlckpt.rules.keys import (
    DEFAULT,
    DEPRECATED,
    AddKeys,
    AdoptDefault,
    ConvertKey,
    DropKey,
    KeepDefault,
    RenameKey,
    SetKey,
    default_of,
    holders,
    lacking,
    retire,
)
from rlckpt.rules.rule import ABSENT, Migration, Rule, blocker, change, loss, note, tidy
from rlckpt.rules.state import EditData, Harmless, MoveClass, MoveFile, Refuse, Transform
from rlckpt.rules.step import Platform, Step, facts_of

__all__ = [
    "ABSENT",
    "DEFAULT",
    "DEPRECATED",
    "AddKeys",
    "AdoptDefault",
    "ConvertKey",
    "DropKey",
    "EditData",
    "Harmless",
    "KeepDefault",
    "Migration",
    "MoveClass",
    "MoveFile",
    "Platform",
    "Refuse",
    "RenameKey",
    "Rule",
    "SetKey",
    "Step",
    "Transform",
    "blocker",
    "change",
    "default_of",
    "facts_of",
    "holders",
    "lacking",
    "loss",
    "note",
    "retire",
    "tidy",
]
