"""Fit a checkpoint from a cluster into one process, by the rules of `--cpu` and `--set`."""

from __future__ import annotations

from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.releases import Release
from rlckpt.rules import DEPRECATED, Step, holders
from rlckpt.upgrade.overrides import Cpu, Set
from rlckpt.upgrade.plan import run
from rlckpt.upgrade.source import Source

_ACTOR_COUNTS = (
    *("num_env_runners", "num_rollout_workers", "num_learners", "num_learner_workers"),
    *("evaluation_num_env_runners", "evaluation_num_workers", "num_offline_eval_runners"),
    *("num_aggregation_workers", "num_aggregator_actors_per_learner"),
)
_ASYNCHRONOUS = ("APPO", "IMPALA")
LOCAL_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(_ACTOR_COUNTS, 0),
    "remote_worker_envs": False,
    "evaluation_parallel_to_training": False,
    # Nothing may be added to the user's own data or logs.
    "output": None,
    "logger_config": None,
}


def localize(checkpoint: Checkpoint, source: Source, target: Release) -> list[Finding]:
    """Edit the checkpoint in memory, if it needs that to run here."""
    needed = [
        Set(key, value, checked=False)
        for key, value in LOCAL_SETTINGS.items()
        if any(each[key] and each[key] != DEPRECATED for each in holders(checkpoint, key))
    ]
    refuses_local_learner = target.minor in ("2.41", "2.42") and source.algorithm in _ASYNCHRONOUS
    if refuses_local_learner and agent.stack(checkpoint) == "new":
        needed.append(Set("_validate_config", False, checked=False))
    if any(rule.name == "num_env_runners" for rule in needed):
        _give_connectors_to_the_local_runner(checkpoint)
    own = source.platform
    return run([Cpu(), *needed], checkpoint, Step(own.release, own.release, own, own, None))


def _give_connectors_to_the_local_runner(checkpoint: Checkpoint) -> None:
    """With only remote runners, Ray saves connectors where a local runner would not look."""
    if checkpoint.glob("env_runner/*"):
        return
    for name in checkpoint.glob("env_to_module_connector/*") + checkpoint.glob(
        "module_to_env_connector/*"
    ):
        checkpoint.move(name, f"env_runner/{name}")
        checkpoint["env_runner/state.pkl"] = {}
