"""Ray 2.2: an algorithm's config is an object, and is validated more strictly."""

from __future__ import annotations

import math
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call
from rlckpt.formats.values import same
from rlckpt.rules import (
    DEPRECATED,
    AddKeys,
    ConvertKey,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    MoveClass,
    Step,
    Transform,
    change,
)
from rlckpt.rules.source import Removed, RenameArgument

from .transforms import early_replay
from .transforms.early_settings import NAME_ESTIMATORS, PLAIN_CONFIG, SHORTEN_EVALUATION_CONFIG

_FRAGMENT = "rollout_fragment_length"
_BATCH_TOLERANCE = 0.1


def _make_config_object(agent: Agent, step: Step) -> None:
    if agent.kind != "algorithm" or (config := agent.config) is None or config.owner:
        return
    fields = {key: step.new.default(key) for key in step.new.defaults}
    fields |= {**config, "algo_class": agent.algorithm_class, "_is_frozen": True}
    agent.store_config(Call.instance(step.new.config_path or step.after.base.config_path, fields))
    agent.worker.setdefault("is_policy_to_train", None)


def _drop_stubs(agent: Agent, step: Step) -> None:
    retired = sorted(step.new.defaults.keys() - step.new.dict_keys)
    for config in agent.configs:
        for key in () if config.owner else retired:
            if same(config.entries.get(key), DEPRECATED):
                del config.entries[key]


def _fit_batch(agent: Agent, step: Step) -> Iterator[Finding]:
    """Whole rounds of fragments made the batch, so it was larger than `train_batch_size` said."""
    for config in agent.complete_configs:
        keys = ("train_batch_size", _FRAGMENT, "num_envs_per_worker", "num_rollout_workers")
        batch, fragment, envs, workers = (config.get(key) for key in keys)
        if not (isinstance(batch, int) and isinstance(fragment, int) and batch > 0 < fragment):
            continue
        per_round = fragment * (envs or 1) * (workers or 1)
        collected = math.ceil(batch / per_round) * per_round
        if collected - batch > _BATCH_TOLERANCE * batch:
            # PPO shortened its fragments instead.
            key, new = (_FRAGMENT, "auto") if step.algorithm == "PPO" else (keys[0], collected)
            config[key] = new
            yield change(f"{key} becomes {new}", name=key)


def _fit_n_step(agent: Agent, step: Step) -> Iterator[Finding]:
    for config in agent.complete_configs:
        fragment, steps = config.get(_FRAGMENT), config.get("n_step")
        if isinstance(fragment, int) and isinstance(steps, int) and fragment < steps:
            config[_FRAGMENT] = steps
            yield change(f"{_FRAGMENT} becomes {steps}")


MIGRATION = Migration(
    PLAIN_CONFIG,
    SHORTEN_EVALUATION_CONFIG,
    ConvertKey(
        "framework_str",
        lambda name: "tf2" if name == "tfe" else name,
        why="tfe was another name for eager TensorFlow",
    ),
    DropKey(
        "collect_metrics_timeout",
        "metrics_smoothing_episodes",
        "min_iter_time_s",
        "min_sample_timesteps_per_reporting",
        "min_time_s_per_reporting",
        "min_train_timesteps_per_reporting",
        "prioritized_replay_alpha",
        "prioritized_replay_beta",
        "prioritized_replay_eps",
        "Q_model",
        "policy_model",
        why="Ray copied it to its new name as it started",
    ),
    NAME_ESTIMATORS,
    KeepDefault(
        "num_rollout_workers",
        _FRAGMENT,
        "simple_optimizer",
        "train_batch_size",
        "_tf_policy_handles_more_than_one_loss",
        why="the default changed",
    ),
    Transform(
        "batch-size",
        _fit_batch,
        does="state the batch size that was collected",
        why="Ray now refuses a batch that it cannot collect",
    ).only("PPO", "PG", "A2C"),
    Transform(
        _FRAGMENT,
        _fit_n_step,
        does="make fragments as long as n_step",
        why="Ray now refuses fragments shorter than n_step",
    ),
    AddKeys(
        "max_requests_in_flight_per_sampler_worker",
        "offline_sampling",
        "tf_single_threaded",
        "worker_cls",
        why="new options, whose defaults do as before",
    ),
    Transform(
        "config-object",
        _make_config_object,
        does="store the config as an object",
        harmless=True,
        why="an algorithm now holds an AlgorithmConfig",
        covers=["_is_frozen", "num_workers"],
    ),
    Transform(
        "retired-keys",
        _drop_stubs,
        does="drop retired keys from the config's dict copies",
        harmless=True,
        why="to_dict now leaves them out",
    ),
    Transform(
        "replay",
        early_replay.count_gradient_updates,
        does="give each replayed batch a num_grad_updates",
        why="sampling now reads it",
    ),
    MoveClass(
        "ray.rllib.offline.estimators.feature_importance", to="ray.rllib.offline.feature_importance"
    ),
    Harmless(
        "policies",
        "policies.default_policy",
        "policy_mapping_fn",
        why="a stored config lists its policies, and no mapping function still means the default",
    ),
    Harmless(
        "ray.rllib.algorithms.impala.impala.BroadcastUpdateLearnerWeights",
        "ray.rllib.execution.*",
        why="steps of execution plans, which saved only their counters",
    ),
)


SOURCE = [
    Removed(
        (
            "Algorithm.on_worker_failures",
            "Algorithm.try_recover_*",
            "Algorithm.validate_framework",
            "*.add_policy(workers)",
            "EnvRunnerGroup.*_failed_workers",
            "EnvRunnerGroup.add_policy_to_workers",
        ),
        "it was part of Ray's own workings; do without it",
    ),
    RenameArgument("EnvRunnerGroup", "policy_class", to="default_policy_class"),
    RenameArgument("EnvRunnerGroup", "trainer_config", to="config"),
    Removed(
        ("EnvRunnerGroup.foreach_worker_with_index",), "read worker.worker_index in your function"
    ),
]
