"""Ray 2.50: gradients are no longer logged by default."""

from rlckpt.rules import KeepDefault, Migration

MIGRATION = Migration(
    KeepDefault("log_gradients", why="the agent reports the same metrics"),
)
