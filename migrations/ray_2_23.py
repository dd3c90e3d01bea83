"""Ray 2.23: resources belong to env runners and learners, not to workers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, dig, mapping, substitute
from rlckpt.rules import EditData, Migration, RenameKey, Step, Transform, tidy

from ._loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
from ._rl_modules import rename_keys

RESOURCES = {
    "num_cpus_for_local_worker": "num_cpus_for_main_process",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_learner_workers": "num_learners",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
}
METRIC_GROUPS = {
    "env_runner_results": "env_runners",
    "evaluation_results": "evaluation",
    "learner_results": "learners",
}


def keep_dict_spellings(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        for old, new in RESOURCES.items():
            if config.from_to_dict and new in config.entries:
                config[old] = config.entries.pop(new)
                yield tidy("keep the former names in configs that are stored as dicts", config.file)


def unwrap_metric_names(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    def plain(node: Any) -> Any:
        wrapped = isinstance(node, Call) and node.path == "ray.rllib.utils.nested_dict.StrKey"
        return node.args[0] if wrapped else node

    for file in dict.fromkeys(file for file, _ in checkpoint.instances("StrKey")):
        substitute(checkpoint.document(file).graph, plain)
        yield tidy("store the names of metrics as plain text", file)


def rename_metric_groups(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    stats = mapping(dig(agent.algorithm_state(checkpoint), "metrics_logger", "stats"))
    names = {key: tuple(METRIC_GROUPS.get(part, part) for part in key) for key in stats}
    if any(old != new for old, new in names.items()):
        rename_keys(stats, names)
        yield tidy("rename the groups of metrics", "algorithm_state.pkl")


MIGRATION = Migration(
    *(RenameKey(old, to=new) for old, new in RESOURCES.items()),
    RenameKey("custom_resources_per_worker", to="custom_resources_per_env_runner"),
    EditData(
        "dict-spellings", keep_dict_spellings, why="policies read them by those names until 2.34"
    ),
    Transform("metric-names", unwrap_metric_names, why="metrics no longer lie in a NestedDict"),
    EditData("metric-groups", rename_metric_groups, why="results have shorter names"),
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
