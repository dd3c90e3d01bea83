"""Ray 2.56: custom resources for learners and for the main process."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import mapping
from rlckpt.formats.values import show
from rlckpt.rules import AddKeys, Migration, Step, Transform, holders, loss

_KEY = "custom_resources_per_learner"
_OWN_SETTINGS = {"CPU": "num_cpus_per_learner", "GPU": "num_gpus_per_learner"}


def _drop_reserved_resources(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in holders(checkpoint, _KEY):
        resources = mapping(config[_KEY])
        old = dict(resources)
        for resource, setting in _OWN_SETTINGS.items():
            if resource in resources:
                amount = show(resources.pop(resource))
                yield loss(
                    f"{_KEY}={show(old, 60)} names {resource}, which belongs in {setting}",
                    config.file,
                    old=old,
                    hint=f"--accept {_KEY} --set {setting}={amount}",
                )


MIGRATION = Migration(
    AddKeys(
        _KEY,
        "custom_resources_for_main_process",
        "evaluation_unhealthy_workers_timeout_s",
        "evaluation_error_after_n_consecutive_skips",
        why="new options, whose defaults do as before",
    ),
)

STANDING = Migration(
    Transform(
        _KEY, _drop_reserved_resources, why='config.learners() rejects the keys "CPU" and "GPU"'
    ),
)
