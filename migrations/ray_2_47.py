"""Ray 2.47: a setting says whether an algorithm samples, where its input used to."""

from rlckpt.rules import AddKeys, Migration, SetKey

from ._component_tree import is_offline

MIGRATION = Migration(
    SetKey(
        "_is_online",
        lambda config: not is_offline(config),
        why="it now decides whether environment runners start",
    ).only(stack="new"),
    AddKeys("_is_online", why="the old stack always starts its workers"),
)
