"""Ray 2.23: resources belong to env runners and learners, not to workers."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.rules import Migration, RenameKey, Step, Transform
from rlckpt.rules.source import AddFlags, MoveResult

from .transforms.loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
from .transforms.resources import RESOURCES

METRIC_GROUPS = {
    "env_runner_results": "env_runners",
    "evaluation_results": "evaluation",
    "learner_results": "learners",
}


def keep_dict_spellings(agent: Agent, step: Step) -> None:
    for config in agent.configs:
        for old, new in RESOURCES.items():
            if config.from_to_dict and new in config.entries:
                config[old] = config.entries.pop(new)


def unwrap_metric_names(agent: Agent, step: Step) -> None:
    agent.replace_objects("StrKey", lambda stored: stored.args[0])


def rename_metric_groups(agent: Agent, step: Step) -> None:
    metrics = agent.metrics
    metrics.rename({key: tuple(METRIC_GROUPS.get(part, part) for part in key) for key in metrics})


MIGRATION = Migration(
    *(RenameKey(old, to=new) for old, new in RESOURCES.items()),
    RenameKey("custom_resources_per_worker", to="custom_resources_per_env_runner"),
    Transform(
        "dict-spellings",
        keep_dict_spellings,
        does="keep the former names in configs that are stored as dicts",
        harmless=True,
        why="policies read them by those names until 2.34",
    ),
    Transform(
        "metric-names",
        unwrap_metric_names,
        does="store the names of metrics as plain text",
        harmless=True,
        why="metrics no longer lie in a NestedDict",
    ),
    Transform(
        "metric-groups",
        rename_metric_groups,
        does="rename the groups of metrics",
        harmless=True,
        why="results have shorter names",
    ),
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    AddFlags(("--env",)),
    MoveResult("sampler_results", to="env_runners"),
    MoveResult("env_runner_results", to="env_runners"),
    MoveResult("evaluation_results", to="evaluation"),
    MoveResult("learner_results", to="learners"),
    *(
        MoveResult(key, to=f"env_runners/{key}")
        for key in (
            "episode_reward_mean",
            "episode_reward_min",
            "episode_reward_max",
            "episode_len_mean",
            "policy_reward_mean",
            "policy_reward_min",
            "policy_reward_max",
            "custom_metrics",
            "hist_stats",
            "episodes_this_iter",
            "episodes_timesteps_total",
            "sampler_perf",
            "num_faulty_episodes",
            "connector_metrics",
            "episode_media",
        )
    ),
    *(
        MoveResult(f"env_runners/episode_reward_{end}", to=f"env_runners/episode_return_{end}")
        for end in ("mean", "min", "max")
    ),
    MoveResult("episodes_total", to=None, why="Tune no longer sees the episodes that it summed"),
    MoveResult(
        "env_runners/policy_reward_mean",
        to="env_runners/module_episode_returns_mean",
        stacks=("new",),
    ),
    MoveResult("env_runners/episodes_this_iter", to="env_runners/num_episodes", stacks=("new",)),
    *(
        MoveResult(
            f"env_runners/{key}",
            to=None,
            why="the new API stack reports it no more",
            stacks=("new",),
        )
        for key in (
            "hist_stats",
            "custom_metrics",
            "policy_reward_min",
            "policy_reward_max",
            "sampler_perf",
        )
    ),
]
