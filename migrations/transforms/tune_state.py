"""What releases changed in the state of a Tune experiment."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rlckpt.findings import Finding
from rlckpt.rules import change, loss, tidy

if TYPE_CHECKING:
    from rlckpt.agent.experiment import Experiment

CONFIGS = ("RunConfig", "CheckpointConfig", "FailureConfig")

_RETIRED = {
    "SyncConfig": ("upload_dir", "syncer", "sync_on_checkpoint", "sync_artifacts"),
    "CheckpointConfig": ("_checkpoint_keep_all_ranks", "_checkpoint_upload_from_workers"),
    "TuneConfig": ("chdir_to_trial_dir",),
    "RunConfig": ("local_dir",),
}
"""These are dataclasses, so an object that lacks a field has its default."""


def use_storage_contexts(experiment: Experiment) -> Iterator[Finding]:
    if any(each.get("chdir_to_trial_dir") is False for each in experiment.objects("TuneConfig")):
        yield loss(
            "trials will run in their own folders, despite chdir_to_trial_dir=False",
            name="chdir_to_trial_dir",
            why="only an environment variable turns that off now",
            hint="resume it with RAY_CHDIR_TO_TRIAL_DIR=0",
        )
    for name, fields in _RETIRED.items():
        for stored in experiment.objects(name):
            for field in fields:
                stored.pop(field, None)
    yield tidy("drop Tune's options for syncing")
    experiment.move_classes(CONFIGS, "ray.air.config", "ray.train")
    experiment.move_classes(["SyncConfig"], "ray.tune.syncer", "ray.train")
    experiment.convert_to_storage_contexts()
    yield change("give each trial a storage context, and keep its progress apart")


def count_from_last_checkpoint(experiment: Experiment) -> None:
    for storage in experiment.storages_to_edit():
        storage.count_from_last_checkpoint()


def stage_in_session(experiment: Experiment) -> None:
    for storage in experiment.storages_to_edit():
        storage.stage_in_session(experiment.started)
