"""Ray 2.40: every algorithm defaults to the new API stack, and components keep the counters."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.rules import (
    AddKeys,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    RenameKey,
    ResetKeys,
    Step,
    Transform,
    change,
    default_of,
)
from rlckpt.rules.source import AddFlags, MoveResult

from .transforms import counters, pipelines

_INTERVAL = "target_network_update_freq"


def _keep_appo_pace(agent: Agent, step: Step) -> Iterator[Finding]:
    """Each batch is learned from once, and the target network follows as often as before."""
    for config in agent.configs:
        if config.complete:
            config["circular_buffer_iterations_per_batch"] = 1
            yield change("learn from each batch once")
        old = config.get(_INTERVAL)
        batch = config.effective("train_batch_size_per_learner")
        batch = batch or config.effective("train_batch_size")
        if isinstance(old, int | float) and isinstance(batch, int) and batch > 0:
            batches = default_of(step.new, "circular_buffer_num_batches")
            config[_INTERVAL] = new = old / (batch * batches)
            summary = f"{_INTERVAL} of {old} steps becomes {new:.3g} buffers"
            yield change(summary, name=_INTERVAL)


MIGRATION = Migration(
    KeepDefault(
        "enable_rl_module_and_learner",
        "enable_env_runner_and_connector_v2",
        "exploration_config",
        why="an agent stays on the API stack that it trained on",
    ),
    Harmless("exploration_config.type", why="kept with the rest of exploration_config"),
    RenameKey("_AlgorithmConfig__prior_exploration_config", to="_prior_exploration_config"),
    KeepDefault(
        "max_requests_in_flight_per_env_runner",
        "train_batch_size_per_learner",
        _INTERVAL,
        why="it shapes what the agent learns from",
    ),
    AddKeys(
        "max_requests_in_flight_per_learner",
        "target_worker_clipping",
        "circular_buffer_num_batches",
        "circular_buffer_iterations_per_batch",
        why="new limits for asynchronous learning",
    ),
    DropKey("max_sample_requests_in_flight_per_worker", why="nothing read it"),
    DropKey("use_critic", why="V-trace, which APPO requires, always has a critic").only("APPO"),
    Transform(
        "appo-pace",
        _keep_appo_pace,
        does="keep APPO's pace of learning",
        why="APPO now learns from a circular buffer, and counts in whole buffers",
    ).only("APPO", stack="new"),
    ResetKeys("lambda_", why="it was ignored, and now scales the discount").only(
        "APPO", stack="new"
    ),
    ResetKeys(
        "minibatch_buffer_size",
        "replay_proportion",
        "num_multi_gpu_tower_stacks",
        "learner_queue_size",
        why="the circular buffer replaces these queues, and Ray refuses other values",
    ).only("APPO", stack="new"),
    Transform(
        "counters",
        counters.move_under_components,
        does="move the lifetime counters under env_runners and learners",
        why="schedules now read them there, and would otherwise restart",
    ).only(stack="new"),
    Transform(
        "connector-options",
        pipelines.complete_arguments,
        does="record the options of Ray's connectors",
        why="a pipeline that is loaded on its own is now rebuilt from them",
    ).only(stack="new"),
)

SOURCE = [
    AddFlags(("--num-learners", "--num-gpus-per-learner")),
    *(
        MoveResult(
            key, to=f"{place}/{key}", why="each component now keeps its own count", stacks=("new",)
        )
        for key, place in {
            "num_episodes_lifetime": "env_runners",
            "num_agent_steps_sampled_lifetime": "env_runners",
            "num_env_steps_trained_lifetime": "learners/__all_modules__",
        }.items()
    ),
]
