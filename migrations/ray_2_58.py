"""Ray 2.58: the old stack's PPO heeds `use_kl_loss`."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.rules import Migration, Step, Transform


def _skip_kl_loss(agent: Agent, step: Step) -> None:
    for config in agent.configs:
        if config.effective("kl_coeff") == 0 and config.effective("use_kl_loss") is not False:
            config["use_kl_loss"] = False


def _keep_kl_loss(agent: Agent, step: Step) -> None:
    for config in agent.configs:
        if config.effective("use_kl_loss") is False and config.effective("kl_coeff"):
            config["use_kl_loss"] = True


MIGRATION = Migration(
    Transform(
        "use_kl_loss",
        _skip_kl_loss,
        does="set use_kl_loss to False",
        why="kl_coeff=0 no longer skips the divergence, "
        "and an infinite one would make the loss NaN",
    ).only("PPO", stack="old"),
    Transform(
        "use_kl_loss",
        _keep_kl_loss,
        does="set use_kl_loss to True",
        why="kl_coeff alone decided, so it trained with that loss",
    ).only("PPO", stack="old"),
)
