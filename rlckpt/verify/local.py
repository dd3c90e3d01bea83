"""Fit a checkpoint from a cluster into one process, by the rules of `--cpu` and `--set`."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.settings import DICT_SPELLINGS
from rlckpt.findings import Finding
from rlckpt.releases import Release
from rlckpt.rules import DEPRECATED, Rule, Step, Transform, run
from rlckpt.upgrade.overrides import CPU, Set
from rlckpt.upgrade.source import Source

_ACTOR_COUNTS = (
    *("num_env_runners", "num_rollout_workers", "num_learners", "num_learner_workers"),
    *("evaluation_num_env_runners", "evaluation_num_workers", "num_offline_eval_runners"),
    *("num_aggregation_workers", "num_aggregator_actors_per_learner"),
)
_ASYNCHRONOUS = ("APPO", "IMPALA")
_LOCAL_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(_ACTOR_COUNTS, 0),
    "remote_worker_envs": False,
    "evaluation_parallel_to_training": False,
    # Nothing may be added to the user's own data or logs.
    "output": None,
    "logger_config": None,
}
FORCED_SETTINGS = {
    **_LOCAL_SETTINGS,
    **{DICT_SPELLINGS.get(key, key): value for key, value in _LOCAL_SETTINGS.items()},
    "num_gpus": 0,
    "num_gpus_per_learner": 0,
}
"""For the algorithm that --config builds, which no scratch copy reaches."""
_SEES_A_GPU = {
    "torch": "import torch; assert torch.cuda.is_available()",
    "tf": "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')",
}


def leave_gpus(agent: Agent, source: Source) -> list[Finding]:
    """Edit the agent in memory, if it needs a GPU."""
    return _apply([CPU], agent, source)


def leave_cluster(agent: Agent, source: Source, target: Release) -> list[Finding]:
    """Edit the agent in memory, if it needs other processes."""
    needed = {
        key: value
        for key, value in _LOCAL_SETTINGS.items()
        if any(each[key] and each[key] != DEPRECATED for each in agent.holding(key))
    }
    refuses_local_learner = target.minor in ("2.41", "2.42") and source.algorithm in _ASYNCHRONOUS
    if refuses_local_learner and "num_learners" in needed and agent.stack == "new":
        needed["_validate_config"] = False
    must_be_told_to_sample = target.minor in ("2.2", "2.3") and source.algorithm in _ASYNCHRONOUS
    if must_be_told_to_sample and "num_rollout_workers" in needed:
        needed["create_env_on_local_worker"] = True
    if source.algorithm == "A3C":  # It refuses to sample in a thread without remote workers.
        needed["sample_async"] = False
    rules = [Set(key, value, checked=False) for key, value in needed.items()]
    return _apply(rules, agent, source)


def leave_first_machine(agent: Agent, source: Source) -> list[Finding]:
    """The original has only to answer, so it can do without files that stayed where it trained."""
    forget = Transform(
        "load_state_path",
        lambda agent, step: agent.forget_initial_weights(),
        does="unset load_state_path",
        why="the checkpoint's weights replace those",
    )
    return _apply([forget], agent, source)


def sees_a_gpu(interpreter: Path, framework: str) -> bool:
    """The probe hides them from itself, so another process has to look."""
    command = [str(interpreter), "-c", _SEES_A_GPU["torch" if framework == "torch" else "tf"]]
    # With -c, Python imports from the current folder, which may be a stranger's checkpoint.
    return not subprocess.run(command, capture_output=True, cwd=interpreter.parent).returncode


def _apply(rules: Iterable[Rule], agent: Agent, source: Source) -> list[Finding]:
    own = source.platform
    return run(rules, agent, Step(own.release, own.release, own, own, None))
