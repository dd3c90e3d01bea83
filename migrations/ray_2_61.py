"""Ray 2.61: learners may skip an update together."""

from rlckpt.rules import AddKeys, Migration

MIGRATION = Migration(
    AddKeys("never_skip_update", why="it concerns only empty batches"),
)
