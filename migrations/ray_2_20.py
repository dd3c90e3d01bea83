"""Ray 2.20: rollout workers become env runners, and the new stack counts in a MetricsLogger."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.rules import (
    AddKeys,
    DropKey,
    Migration,
    Refuse,
    RenameKey,
    SetKey,
    Step,
    Transform,
)
from rlckpt.rules.source import DropArgument, MoveName, MoveResult, Removed, RenameMember

from .transforms.loading_faults import ENV_RUNNERS_SKIPPED, RECURRENT_HYBRID_UNTRAINABLE

# Agent steps are now counted for each agent. One entry holds the old total, since Ray adds them up.
_LIFETIME_KEYS = {
    "num_env_steps_sampled": ("num_env_steps_sampled_lifetime",),
    "num_agent_steps_sampled": ("num_agent_steps_sampled_lifetime", "default_agent"),
    "num_env_steps_trained": ("num_env_steps_trained_lifetime",),
    "num_agent_steps_trained": ("num_agent_steps_trained_lifetime", "default_agent"),
}
_SUM = {"reduce": "sum", "window": None, "ema_coeff": None, "reset_on_reduce": False}


def spell_num_workers(agent: Agent, step: Step) -> None:
    for config in agent.complete_configs:
        if config.from_to_dict and "num_env_runners" in config.entries:
            config.entries.move("num_env_runners", "num_workers")


def move_counters(agent: Agent, step: Step) -> None:
    counts = {key: agent.counters.get(old, 0) for old, key in _LIFETIME_KEYS.items()}
    agent.start_metrics({key: {"values": [count], **_SUM} for key, count in counts.items()})
    if step.algorithm != "DreamerV3":  # which still goes by the old counters
        agent.drop_counters()


MIGRATION = Migration(
    RenameKey("num_rollout_workers", to="num_env_runners"),
    RenameKey("num_envs_per_worker", to="num_envs_per_env_runner"),
    RenameKey("evaluation_num_workers", to="evaluation_num_env_runners"),
    RenameKey("validate_workers_after_construction", to="validate_env_runners_after_construction"),
    RenameKey("ignore_worker_failures", to="ignore_env_runner_failures"),
    RenameKey("recreate_failed_workers", to="recreate_failed_env_runners"),
    RenameKey("max_num_worker_restarts", to="max_num_env_runner_restarts"),
    RenameKey("delay_between_worker_restarts_s", to="delay_between_env_runner_restarts_s"),
    RenameKey(
        "num_consecutive_worker_failures_tolerance",
        to="num_consecutive_env_runner_failures_tolerance",
    ),
    RenameKey("worker_health_probe_timeout_s", to="env_runner_health_probe_timeout_s"),
    RenameKey("worker_restore_timeout_s", to="env_runner_restore_timeout_s"),
    Transform(
        "num_workers",
        spell_num_workers,
        does="spell num_env_runners as num_workers in a dict",
        harmless=True,
        why="exploration still reads it by that name",
    ),
    DropKey("auto_wrap_old_gym_envs", why="environments must now follow gymnasium's API"),
    DropKey("disable_env_checking", why="environments are no longer checked"),
    AddKeys("_evaluation_parallel_to_training_wo_thread", why="its default changes nothing"),
    SetKey(
        "_model_config_dict.uses_new_env_runners",
        True,
        why="env runners no longer have the value network, so they must not ask for values",
    ).only("PPO", stack="new"),
    Transform(
        "metrics",
        move_counters,
        does="move the step counters to the metrics logger",
        why="schedules and stopping criteria now read them there",
    ).only(stack="new", kind="algorithm"),
    Refuse(
        "appo-rl-module",
        "Ray 2.20 cannot build APPO with env runners",
        why="its target network no longer matches the encoder that it copies",
        hint="migrate --to 2.21 or later",
    ).only("APPO", stack="new", final=True),
    ENV_RUNNERS_SKIPPED,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    DropArgument("RLlibCallback.__init__", "legacy_callbacks_dict", why="it takes none"),
    MoveName(
        "ray.rllib.evaluation.worker_set.WorkerSet",
        to="ray.rllib.env.env_runner_group.EnvRunnerGroup",
    ),
    RenameMember("AlgorithmConfig.rollouts", to="env_runners"),
    RenameMember("AlgorithmConfig.exploration", to="env_runners"),
    MoveResult(
        "evaluate()/evaluation", to="evaluate()", why="evaluate() no longer wraps its results"
    ),
    MoveResult("timesteps_total", to="num_env_steps_sampled_lifetime", stacks=("new",)),
    MoveResult("num_env_steps_sampled", to="num_env_steps_sampled_lifetime", stacks=("new",)),
    MoveResult("info/learner/*/learner_stats", to="learner_results/*", stacks=("new",)),
    MoveResult("info/learner", to="learner_results", stacks=("new",)),
    Removed(
        ("EnvRunnerGroup.sync_env_runner_states(timeout_s)",),
        "set sync_filters_on_rollout_workers_timeout_s",
    ),
]
