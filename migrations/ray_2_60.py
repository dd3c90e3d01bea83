"""Ray 2.60: fixes to DQN and replay buffers. Nothing that a checkpoint stores has changed."""

from rlckpt.rules import Migration

MIGRATION = Migration()
