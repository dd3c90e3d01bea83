"""Ray 2.50: gradients are no longer logged by default."""

from rlckpt.rules import Harmless, KeepDefault, Migration
from rlckpt.rules.source import MoveName, Removed

MIGRATION = Migration(
    KeepDefault("log_gradients", why="the agent reports the same metrics"),
    Harmless(
        "ray.rllib.env.policy_server_input.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
)


SOURCE = [
    MoveName("ray.rllib.utils.deprecation", to="ray._common.deprecation"),
    Removed(
        ("EnvRunnerGroup.foreach_*_with_id",),
        "call foreach_env_runner, and read worker_index in your function",
    ),
]
