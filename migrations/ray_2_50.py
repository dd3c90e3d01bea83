"""Ray 2.50: gradients are no longer logged by default."""

from rlckpt.rules import Harmless, KeepDefault, Migration

MIGRATION = Migration(
    KeepDefault("log_gradients", why="the agent reports the same metrics"),
    Harmless(
        "ray.rllib.env.policy_server_input.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
)
