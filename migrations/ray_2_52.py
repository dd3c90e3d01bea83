"""Ray 2.52: gymnasium's own names for vector environments, and flattening for learners too."""

from rlckpt.rules import ConvertKey, Migration, MoveClass

MIGRATION = Migration(
    ConvertKey(
        "gym_env_vectorize_mode",
        lambda mode: mode.lower() if isinstance(mode, str) else mode,
        why="Ray now takes the enum's values, and no longer its names",
    ),
    MoveClass(
        "ray.rllib.connectors.env_to_module.flatten_observations.FlattenObservations",
        to="ray.rllib.connectors.common.flatten_observations.FlattenObservations",
        why="the old name is no longer a class",
    ),
)
