"""Ray 2.0: trainers in `agents` become algorithms, and replay settings move into one dict."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global
from rlckpt.releases import Release, algorithm_name
from rlckpt.rules import (
    AddKeys,
    ConvertKey,
    DropKey,
    Harmless,
    KeepDefault,
    Lose,
    Migration,
    MoveClass,
    RenameKey,
    SetKey,
    Step,
    Transform,
    change,
)
from rlckpt.rules.source import MoveName, MoveSetting, Removed, RenameArgument, RenameMember

from .transforms import early_files, early_replay
from .transforms.early_replay import BUFFER, MOVED_SETTINGS
from .transforms.early_settings import LEAVE_EXECUTION_PLAN, SHORTEN_EVALUATION_CONFIG
from .transforms.tf_targets import ADD_EAGER_TARGETS, DROP_TARGETS_IN_2_0

_OLD_PACKAGES = re.compile(r"ray\.rllib\.(agents|contrib)\.")


def _move_to_algorithms(agent: Agent, step: Step) -> Iterator[Finding]:
    for old, new in agent.rename(lambda name: _new_home(name, step.after)):
        yield change(f"{old} becomes {new}")


def _new_home(old: Global, release: Release) -> Global | None:
    if not _OLD_PACKAGES.match(old.path):
        return None
    if old.name.endswith("Trainer") and algorithm_name(old.name) in release.algorithms:
        return Global.of(release.algorithms[algorithm_name(old.name)].path)
    module = _OLD_PACKAGES.sub("ray.rllib.algorithms.", old.module)
    if release.has(module, old.name):
        return Global(module, old.name)
    homes = [Global(*each) for each in release.classes if each[1] == old.name]
    return homes[0] if len(homes) == 1 else None


def _has_planned_counters(agent: Agent) -> bool:
    return bool(agent.setting("_disable_execution_plan_api") and agent.execution_plan)


MIGRATION = Migration(
    # Files
    Transform(
        "config",
        early_files.gather_config,
        does="keep the whole config with the state",
        why="the worker's state now holds the config",
    ),
    Transform(
        "tune-metadata",
        early_files.move_metadata,
        does="give Tune's metadata the name that restore looks for",
        why="restore looks for this name",
    ),
    SHORTEN_EVALUATION_CONFIG,
    Transform(
        "algorithms",
        _move_to_algorithms,
        does="move each class from agents to algorithms",
        why="the package agents is now called algorithms",
        covers=[
            "ray.rllib.agents.*",
            "ray.rllib.contrib.*",
            "callbacks_class",
            "*_model.custom_model",
            "*_config.type",
        ],
    ),
    # An iteration's length. Of two names for one setting, the older one won in Ray 1.13.
    RenameKey("min_time_s_per_reporting", to="min_time_s_per_iteration"),
    RenameKey("min_iter_time_s", to="min_time_s_per_iteration"),
    *(
        RenameKey(old, to=new, convert=lambda steps: steps or 0)
        for old, new in (
            ("min_train_timesteps_per_reporting", "min_train_timesteps_per_iteration"),
            ("min_sample_timesteps_per_reporting", "min_sample_timesteps_per_iteration"),
            ("timesteps_per_iteration", "min_sample_timesteps_per_iteration"),
        )
    ),
    RenameKey("metrics_smoothing_episodes", to="metrics_num_episodes_for_smoothing"),
    RenameKey("collect_metrics_timeout", to="metrics_episode_collection_timeout_s"),
    RenameKey("evaluation_num_episodes", to="evaluation_duration"),
    ConvertKey("evaluation_interval", lambda every: every or None, why="0 no longer means never"),
    DropKey(
        "record_env",
        "monitor",
        why="Ray no longer records videos",
        neutral=(False, None),
        hint="wrap the environment in gym's RecordVideo",
    ),
    DropKey("input_evaluation", why="it only chose which off-policy estimates were reported"),
    SetKey("off_policy_estimation_methods", {}, why="estimates now need an evaluation run"),
    LEAVE_EXECUTION_PLAN,
    Lose(
        "step-count",
        "the step counters restart at 0, and schedules with them",
        why="without an execution plan, this release restores none",
        hint="migrate --to 2.1 or later",
        when=_has_planned_counters,
    ).only(final=True),
    Transform(
        "replay_buffer_config",
        early_replay.nest_settings,
        does="move the buffer's settings to replay_buffer_config",
        why="the buffer's settings now live in replay_buffer_config",
        covers=[
            *early_replay.MOVED_SETTINGS,
            "prioritized_replay",
            "replay_batch_size",
            "replay_buffer_config",
            "replay_buffer_config.*",
        ],
    ),
    Transform(
        "replay",
        early_replay.add_step_column,
        does="give each replayed batch the column t",
        why="every new batch has that column",
    ),
    DROP_TARGETS_IN_2_0,
    ADD_EAGER_TARGETS,
    RenameKey("Q_model", to="q_model_config"),
    RenameKey("policy_model", to="policy_model_config"),
    RenameKey(
        "max_sample_requests_in_flight_per_worker", to="max_requests_in_flight_per_sampler_worker"
    ),
    SetKey(
        "replay_ratio",
        lambda config: 1 / share if (share := config["replay_proportion"]) > 0 else 0.0,
        why="it is derived from replay_proportion",
    ).only("IMPALA", "APPO", "AlphaStar"),
    RenameKey("grad_norm_clipping", to="grad_clip").only("QMix"),
    RenameKey("discount", to="gamma").only("Dreamer"),
    RenameKey("sample_wait_timeout", to="timeout_s_sampler_manager").only("AlphaStar"),
    RenameKey("learn_wait_timeout", to="timeout_s_learner_manager").only("AlphaStar"),
    DropKey("return_proc_mode", why="Ray 1.13 ran only with its default").only("ES"),
    KeepDefault(
        "clip_rewards",
        "eval_prob",
        "lr",
        "metrics_episode_collection_timeout_s",
        "num_workers",
        "smooth_target_policy",
        "target_network_update_freq",
        "train_batch_size",
        "training_intensity",
        why="the defaults changed as config objects replaced the dicts",
    ),
    AddKeys(
        "enable_async_evaluation",
        "enable_connectors",
        "enable_tf1_exec_eagerly",
        "evaluation_sample_timeout_s",
        "logger_creator",
        "num_consecutive_worker_failures_tolerance",
        "restart_failed_sub_environments",
        "sampler_perf_stats_ema_coef",
        "sync_filters_on_rollout_workers_timeout_s",
        "validate_workers_after_construction",
        "max_requests_in_flight_per_aggregator_worker",
        "timeout_s_aggregator_manager",
        "timeout_s_sampler_manager",
        "max_requests_in_flight_per_learner_worker",
        "max_requests_in_flight_per_replay_worker",
        "timeout_s_replay_manager",
        "_set_off_policy_estimation_methods",
        "adam_epsilon",
        "in_evaluation",
        "lr_schedule",
        "replay_sequence_length",
        "simple_optimizer",
        "store_buffer_in_checkpoints",
        "vf_share_layers",
        why="new options, whose defaults do as before",
    ),
    Harmless("trainer_class", why="to_dict left it out, so no checkpoint holds it"),
    Harmless("model.*", why="its default is shorter now, and a stored model keeps its keys").only(
        "QMix"
    ),
    Harmless(
        "exploration_config.*_epsilon",
        "exploration_config.epsilon_timesteps",
        why="the exploration still takes the stored values",
    ).only("ApexDQN"),
    MoveClass("ray.tune.sample", to="ray.tune.search.sample"),
    MoveClass(
        "ray.rllib.utils.replay_buffers.reservoir_buffer.ReservoirBuffer",
        to="ray.rllib.utils.replay_buffers.reservoir_replay_buffer.ReservoirReplayBuffer",
    ),
    Harmless(
        "ray.rllib.env.utils.VideoMonitor",
        "ray.rllib.evaluation.*",
        "ray.rllib.execution.buffers.*",
        "ray.rllib.policy.*_policy.*Schedule",
        "ray.rllib.policy.eager_tf_policy.OptimizerWrapper",
        "ray.rllib.utils.exploration.random_encoder.MovingMeanStd",
        "ray.rllib.utils.framework.*Stub",
        "ray.rllib.utils.replay_buffers.simple_replay_buffer.*",
        "ray.rllib.utils.tf_run_builder.*",
        why="parts of a running trainer, which its state does not hold",
    ),
    Harmless("ray.rllib.examples.*", why="scripts, whose classes are stored by value"),
)

_TRAINERS = "trainers are now called algorithms"

SOURCE = [
    MoveName("ray.rllib.agents", to="ray.rllib.algorithms", why=_TRAINERS),
    MoveName("ray.rllib.algorithms.trainer", to="ray.rllib.algorithms.algorithm", why=_TRAINERS),
    MoveName(
        "ray.rllib.algorithms.trainer_config",
        to="ray.rllib.algorithms.algorithm_config",
        why=_TRAINERS,
    ),
    MoveName("Trainer", to="Algorithm", why=_TRAINERS),
    MoveName("TrainerConfig", to="AlgorithmConfig", why=_TRAINERS),
    *(
        MoveName(f"{name}Trainer", to=name, why=_TRAINERS)
        for name in (
            "A2C",
            "A3C",
            "APPO",
            "ARS",
            "BC",
            "CQL",
            "DDPG",
            "DQN",
            "ES",
            "Impala",
            "MARWIL",
            "PG",
            "PPO",
            "SAC",
            "SimpleQ",
            "TD3",
        )
    ),
    MoveName("ray.tune.suggest", to="ray.tune.search"),
    RenameArgument("RLlibCallback.on_train_result", "trainer", to="algorithm"),
    RenameMember("RLlibCallback.on_trainer_init", to="on_algorithm_init"),
    RenameArgument("RLlibCallback.on_algorithm_init", "trainer", to="algorithm"),
    RenameMember("Algorithm.compute_action", to="compute_single_action"),
    *(
        MoveSetting(
            old, to=f"{BUFFER}.{new}", why="the buffer's settings now live in replay_buffer_config"
        )
        for old, new in MOVED_SETTINGS.items()
    ),
    Removed(
        (
            "Algorithm.__init__(remote_checkpoint_dir)",
            "Algorithm.__init__(sync_function_tpl)",
            "Algorithm.env_creator",
            "Algorithm.step_attempt",
            "Policy.view_requirements",
        ),
        "it was part of Ray's own workings; do without it",
    ),
    Removed(("Algorithm.evaluate(episodes_left_fn)",), "set evaluation_duration"),
]
