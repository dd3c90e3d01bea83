"""The hybrid stack ends in 2.31 for IMPALA and APPO, in 2.35 for BC, and in 2.38 for all."""

from rlckpt.rules import Refuse


def refuse_hybrid(*algorithms: str, last: str) -> Refuse:
    return Refuse(
        "hybrid-stack",
        "this release cannot run the agent on the hybrid API stack",
        why="it pairs RLModules only with env runners, no longer with RolloutWorkers",
        hint=f"migrate --to {last}, or convert it with --stack new",
    ).only(*algorithms, stack="hybrid")
