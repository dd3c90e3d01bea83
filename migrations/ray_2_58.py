"""Ray 2.58: the old stack's PPO heeds `use_kl_loss`."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.rules import Migration, Step, Transform, change


def _skip_kl_loss(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        if config.effective("kl_coeff") == 0 and config.effective("use_kl_loss") is not False:
            config["use_kl_loss"] = False
            yield change("set use_kl_loss to False", config.file, old=True, new=False)


def _keep_kl_loss(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        if config.effective("use_kl_loss") is False and config.effective("kl_coeff"):
            config["use_kl_loss"] = True
            yield change("set use_kl_loss to True", config.file, old=False, new=True)


MIGRATION = Migration(
    Transform(
        "use_kl_loss",
        _skip_kl_loss,
        why="kl_coeff=0 no longer skips the divergence, "
        "and an infinite one would make the loss NaN",
    ).only("PPO", stack="old"),
    Transform(
        "use_kl_loss", _keep_kl_loss, why="kl_coeff alone decided, so it trained with that loss"
    ).only("PPO", stack="old"),
)
