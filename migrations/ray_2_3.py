"""Ray 2.3: gymnasium replaces gym, and connectors are on by default.

The library steps turn gym's spaces into gymnasium's.
"""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.secrets import display
from rlckpt.agent.stock_environments import is_stock_environment
from rlckpt.findings import Finding
from rlckpt.rules import (
    AddKeys,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    MoveClass,
    Refuse,
    Step,
    Transform,
    note,
)
from rlckpt.rules.source import CallSetting, OldEnvironments

from .transforms import atari, complex_input, early_replay
from .transforms.early_settings import NAME_ESTIMATORS

_NATIVE_MODELS = "model._use_default_native_models"


def _note_environment(agent: Agent, step: Step) -> Iterator[Finding]:
    env = agent.setting("env")
    if agent.kind == "algorithm" and env and not is_stock_environment(env):
        yield note(
            f"the environment {display('env', env, 60)} must now follow gymnasium's API",
            hint="have reset() take a seed and return (obs, info), and step() return five values",
        )


def _has_native_keras_model(agent: Agent) -> bool:
    return agent.framework != "torch" and any(
        config.get(_NATIVE_MODELS) is True for config in agent.configs
    )


MIGRATION = Migration(
    Refuse(
        "native-keras-model",
        "this agent uses Ray's native Keras models",
        why="Ray 2.3 removed them",
        hint="migrate --to 2.2, the last release that runs it",
        when=_has_native_keras_model,
        covers=["ray.rllib.models.tf.*.Keras_*"],
    ),
    Transform(
        "gym-api",
        _note_environment,
        does="say that the environment must follow gymnasium's API",
        why="gymnasium replaces gym",
    ),
    Transform(
        "atari",
        atari.keep_wrappers,
        does="give an Atari game the id and options that play it as before",
        why="Ray now wraps only ALE/ games, and skips frames where env_config's frameskip is 1",
    ),
    KeepDefault("enable_connectors", why="connectors change how observations reach the policy"),
    DropKey(
        "horizon",
        why="the environment now ends its own episodes",
        neutral=(None,),
        hint="wrap the environment in gymnasium's TimeLimit",
    ),
    DropKey(
        "soft_horizon",
        "no_done_at_end",
        why="the environment now says whether an episode was terminated or truncated",
        neutral=(False,),
        hint="have step() return truncated=True where it returned done=True",
    ),
    DropKey("policy_map_cache", why="idle policies now wait in the object store, not on disk"),
    DropKey(_NATIVE_MODELS, why="it chose between two TensorFlow models, of which one is left"),
    DropKey("replay_ratio", why="now derived from replay_proportion"),
    KeepDefault("simple_optimizer", why="QMix now asks for it"),
    NAME_ESTIMATORS,
    AddKeys(
        "auto_wrap_old_gym_envs",
        "checkpoint_trainable_policies_only",
        "is_atari",
        "policy_states_are_swappable",
        "worker_health_probe_timeout_s",
        "worker_restore_timeout_s",
        why="new options, whose defaults do as before",
    ),
    AddKeys(
        "_enable_rl_module_api",
        "_enable_rl_trainer_api",
        "_rl_trainer_hps",
        "num_cpus_per_trainer_worker",
        "num_gpus_per_trainer_worker",
        "num_trainer_workers",
        "rl_module_class",
        "rl_trainer_class",
        why="the first form of the new API stack, which is off",
    ),
    # State
    Transform(
        "input-branches",
        complex_input.group_branches,
        does="also name each input branch by its group",
        why="ComplexInputNetwork now keeps its branches in groups",
    ),
    Transform(
        "dones",
        early_replay.split_dones,
        does="replayed dones become terminateds",
        why="a sample batch now refuses dones",
    ),
    MoveClass("ray.rllib.contrib.random_agent", to="ray.rllib.algorithms.random_agent"),
    Harmless(
        "ray.rllib.algorithms.algorithm_config._NotProvided",
        "ray.rllib.utils.framework._ModuleStub",
        why="stand-ins for a missing argument or library, which are never stored",
    ),
)


SOURCE = [
    OldEnvironments(
        why="gymnasium replaces gym",
        hint="an environment's reset now returns (obs, info), "
        "and its step (obs, reward, terminated, truncated, info)",
        gone=(
            ("gym.wrappers*.Monitor", "use RecordVideo or RecordEpisodeStatistics"),
            ("gym.envs.classic_control.rendering", "copy it from gym 0.21, or draw with pygame"),
            ("gym*.GoalEnv", "take it from gymnasium_robotics"),
        ),
    ),
    CallSetting(
        "policy_mapping_fn",
        "(agent_id episode * worker **)",
        why="it is now called with the episode and the worker, and with nothing less",
    ),
]
