"""Ray 2.61: learners may skip an update together."""

from rlckpt.rules import AddFields, AddKeys, Migration

MIGRATION = Migration(
    AddKeys("never_skip_update", why="it concerns only empty batches"),
    AddFields(
        "_CheckpointManager",
        {"_checkpoints_missing_score_logged": set()},
        why="Tune now warns once of each checkpoint that has no score",
    ).only(kind="experiment"),
)
