"""Ray 2.44: learners get one `update` method. Nothing that a checkpoint stores has changed."""

from rlckpt.rules import Migration

MIGRATION = Migration()
