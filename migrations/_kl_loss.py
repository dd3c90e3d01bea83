"""Up to Ray 2.57, the old stack's PPO left the KL divergence out where `kl_coeff` was zero."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.rules import Step, Transform, change


def _skip_kl_loss(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        if config.effective("kl_coeff") == 0 and config.effective("use_kl_loss") is not False:
            config["use_kl_loss"] = False
            yield change("set use_kl_loss to False", config.file, old=True, new=False)


SKIP_KL_LOSS = Transform(
    "use_kl_loss",
    _skip_kl_loss,
    why="kl_coeff=0 no longer skips the divergence, and an infinite one would make the loss NaN",
).only("PPO", stack="old")
