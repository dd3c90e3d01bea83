"""Ray 2.23: resources belong to env runners and learners, not to workers."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.rules import Migration, RenameKey, Step, Transform, tidy

from ._loading_faults import ENV_RUNNERS_SKIPPED, OLD_STACK_BC_UNLOADABLE
from ._metric_keys import PLAIN_METRIC_KEYS

RESOURCES = {
    "num_cpus_for_local_worker": "num_cpus_for_main_process",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_learner_workers": "num_learners",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
}


def keep_dict_spellings(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        for old, new in RESOURCES.items():
            if config.from_to_dict and new in config.entries:
                config[old] = config.entries.pop(new)
                yield tidy("keep the former names in configs that are stored as dicts", config.file)


MIGRATION = Migration(
    *(RenameKey(old, to=new) for old, new in RESOURCES.items()),
    RenameKey("custom_resources_per_worker", to="custom_resources_per_env_runner"),
    Transform(
        "dict-spellings", keep_dict_spellings, why="policies read them by those names until 2.34"
    ),
    PLAIN_METRIC_KEYS,
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
)
