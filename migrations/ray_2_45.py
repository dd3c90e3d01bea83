"""Ray 2.45: the local environment runner becomes optional, and so does its environment."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.agent.settings import Settings
from rlckpt.rules import AddKeys, Migration, SetKey, Step, Transform

_LOCAL_ENV = "create_env_on_local_worker"


def _had_local_env(config: Settings) -> bool:
    return bool(config.get(_LOCAL_ENV) or not config.get("num_env_runners"))


def _keep_local_env(agent: Agent, step: Step) -> None:
    for config in agent.configs:
        is_given_env = config.get("_env_to_module_connector") or config.get(
            "_module_to_env_connector"
        )
        if config.complete and is_given_env and not _had_local_env(config):
            config[_LOCAL_ENV] = True


MIGRATION = Migration(
    SetKey(
        "create_local_env_runner",
        _had_local_env,
        why="on the old stack it now decides whether the main process has an environment",
    ).only(stack="old"),
    Transform(
        _LOCAL_ENV,
        _keep_local_env,
        does="set create_env_on_local_worker to True",
        why="your connector functions would otherwise be given None for an environment",
    ).only(stack="new"),
    SetKey(
        "merge_env_runner_states",
        lambda config: "training_only" if config.get("use_worker_filter_stats", True) else False,
        why="it takes over from use_worker_filter_stats",
    ).only(stack="new"),
    SetKey(
        "broadcast_env_runner_states",
        lambda config: config.get("update_worker_filter_stats", True),
        why="it takes over from update_worker_filter_stats",
    ).only(stack="new"),
    AddKeys(
        "create_local_env_runner",
        "merge_env_runner_states",
        "broadcast_env_runner_states",
        "evaluation_auto_duration_max_env_steps_per_sample",
        "evaluation_auto_duration_min_env_steps_per_sample",
        "ignore_final_observation",
        "_env_runners_only",
        "_skip_learners",
        why="new options, at their defaults",
    ),
)
