"""Names that Ray removed with no successor. Every plan refuses a checkpoint that needs one."""

from rlckpt.rules import Harmless

LEFT_IN_2_9 = (
    *("a2c", "a3c", "alpha_star", "alpha_zero", "apex_ddpg", "apex_dqn", "ars", "bandit", "crr"),
    *("ddpg", "ddppo", "dreamer", "dt", "es", "leela_chess_zero", "maddpg", "maml", "mbmpo"),
    *("qmix", "r2d2", "slateq", "td3"),
)
"""The algorithms that went to rllib_contrib. Stubs of them stayed until 2.11."""

EXAMPLES_GONE = Harmless(
    "ray.rllib.examples.*",
    why="example code, which no algorithm needs; --replace binds it to the user's own copy",
)


def packages_gone(*packages: str) -> Harmless:
    return Harmless(
        *(f"ray.rllib.algorithms.{package}.*" for package in packages),
        why="parts of algorithms that Ray dropped, whose agents are refused by name",
    )
