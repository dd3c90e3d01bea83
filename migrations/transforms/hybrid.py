"""The hybrid stack. It ends in 2.31 for IMPALA and APPO, in 2.35 for BC, and in 2.38 for all."""

from rlckpt.rules import Harmless, KeepDefault, Refuse


def refuse_hybrid(*algorithms: str, last: str) -> Refuse:
    return Refuse(
        "hybrid-stack",
        "this release cannot run the agent on the hybrid API stack",
        why="it pairs RLModules only with env runners, no longer with RolloutWorkers",
        hint=f"migrate --to {last}, or convert it with --stack new",
    ).only(*algorithms, stack="hybrid")


DEFAULT_STACK_FLIPPED = (
    KeepDefault(
        "_enable_rl_module_api",
        "_enable_learner_api",
        why="an RLModule cannot load the weights of the old stack's models",
    ),
    Harmless(
        "exploration_config.type",
        "_AlgorithmConfig__prior_exploration_config",
        why="these defaults follow the API stack, and every config stores its own",
    ),
)
"""PPO took to this stack by default in Ray 2.6, and went back in 2.8."""


EXPLORATION_STAYS = Harmless(
    "exploration_config.*",
    "_AlgorithmConfig__prior_exploration_config",
    why="their defaults follow the default API stack, and the stored values replace them",
)
