"""Ray 2.58: the old stack's PPO heeds `use_kl_loss`."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.rules import Migration, Step, Transform, change

from ._kl_loss import SKIP_KL_LOSS


def _keep_kl_loss(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """With a coefficient of zero the term is nothing either way."""
    for config in checkpoint.configs:
        if config.effective("use_kl_loss") is False and config.effective("kl_coeff"):
            config["use_kl_loss"] = True
            yield change("set use_kl_loss to True", config.file, old=False, new=True)


MIGRATION = Migration(
    SKIP_KL_LOSS,
    Transform(
        "use_kl_loss", _keep_kl_loss, why="kl_coeff alone decided, so it trained with that loss"
    ).only("PPO", stack="old"),
)
