"""Ray 2.51: timings go to Prometheus. Nothing that a checkpoint stores has changed."""

from rlckpt.rules import Migration

MIGRATION = Migration()
