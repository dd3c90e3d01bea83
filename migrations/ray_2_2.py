"""Ray 2.2: an algorithm's config is an object, and is validated more strictly."""

from __future__ import annotations

import math
from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import DICT_SPELLINGS
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, mapping
from rlckpt.formats.values import same
from rlckpt.rules import (
    DEPRECATED,
    AddKeys,
    ConvertKey,
    DropKey,
    EditData,
    Harmless,
    KeepDefault,
    Migration,
    MoveClass,
    Step,
    Transform,
    change,
    tidy,
)

from . import _early_replay
from ._early_settings import NAME_ESTIMATORS, PLAIN_CONFIG, SHORTEN_EVALUATION_CONFIG

_FRAGMENT = "rollout_fragment_length"
_BATCH_TOLERANCE = 0.1


def _make_config_object(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    state = agent.algorithm_state(checkpoint)
    if not isinstance(stored := state.get("config"), dict):
        return
    names = {spelling: name for name, spelling in DICT_SPELLINGS.items()}
    flat = {**stored, **mapping(stored.get("multiagent"))}
    fields = {key: step.new.default(key) for key in step.new.defaults}
    fields |= {names.get(key, key): value for key, value in flat.items() if key != "multiagent"}
    fields |= {"algo_class": state["algorithm_class"], "_is_frozen": True}
    state["config"] = Call.instance(step.new.config_path or step.after.base.config_path, fields)
    state["worker"].setdefault("is_policy_to_train", None)
    yield tidy("store the config as an object", "algorithm_state.pkl")


def _drop_stubs(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        if config.owner:
            continue
        for key in step.new.defaults.keys() - step.new.dict_keys:
            if same(config.entries.get(key), DEPRECATED):
                del config.entries[key]
                yield tidy("drop retired keys from the config's dict copies", config.file)


def _fit_batch(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Whole rounds of fragments made the batch, so it was larger than `train_batch_size` said."""
    for config in (each for each in checkpoint.configs if each.complete):
        keys = ("train_batch_size", _FRAGMENT, "num_envs_per_worker", "num_rollout_workers")
        batch, fragment, envs, workers = (config.get(key) for key in keys)
        if not (isinstance(batch, int) and isinstance(fragment, int) and batch > 0 < fragment):
            continue
        per_round = fragment * (envs or 1) * (workers or 1)
        collected = math.ceil(batch / per_round) * per_round
        if collected - batch > _BATCH_TOLERANCE * batch:
            # PPO shortened its fragments instead.
            key, new = (_FRAGMENT, "auto") if step.algorithm == "PPO" else (keys[0], collected)
            old, config[key] = config[key], new
            yield change(f"{key} becomes {new}", config.file, name=key, old=old, new=new)


def _fit_n_step(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in (each for each in checkpoint.configs if each.complete):
        fragment, steps = config.get(_FRAGMENT), config.get("n_step")
        if isinstance(fragment, int) and isinstance(steps, int) and fragment < steps:
            config[_FRAGMENT] = steps
            yield change(f"{_FRAGMENT} becomes {steps}", config.file, old=fragment, new=steps)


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
    Transform("batch-size", _fit_batch, why="Ray now refuses a batch that it cannot collect").only(
        "PPO", "PG", "A2C"
    ),
    Transform(_FRAGMENT, _fit_n_step, why="Ray now refuses fragments shorter than n_step"),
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
        why="an algorithm now holds an AlgorithmConfig",
        covers=["_is_frozen", "num_workers"],
    ),
    EditData("retired-keys", _drop_stubs, why="to_dict now leaves them out"),
    Transform("replay", _early_replay.count_gradient_updates, why="sampling now reads it"),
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
