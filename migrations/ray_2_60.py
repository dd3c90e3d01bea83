"""Ray 2.60: fixes to DQN and replay buffers. Nothing that a checkpoint stores has changed."""

from rlckpt.rules import Harmless, Migration

MIGRATION = Migration(
    Harmless("ray.tune.search.sample.np_random_generator", why="a stand-in for numpy before 1.17"),
)
