"""Ray 2.41: default RLModules get new names, and checkpoints a form that msgpack can hold."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import components, labels
from rlckpt.findings import Finding
from rlckpt.formats.values import same
from rlckpt.rules import (
    AddFields,
    AddKeys,
    DropKey,
    Harmless,
    Migration,
    MoveClass,
    Refuse,
    RenameKey,
    RenameWeights,
    ResetKeys,
    Step,
    Transform,
    tidy,
)
from rlckpt.rules.source import Removed, RenameMember, UnsetSetting

from .transforms import counters, dueling
from .transforms.rl_modules import has_refused_learner

_ALGORITHMS = "ray.rllib.algorithms"
_PER_LEARNER = "_train_batch_size_per_learner"
_WOULD_WIN = "the size per learner, which the old stack ignored, would now win"
_RUNNERS_MAPPING = "agent_to_module_mapping_fn"
_BC_LAYERS = {"encoder": "_encoder", "pi": "_pi_head"}
_RENAMED = {
    "appo.appo_rl_module.APPORLModule": "appo.default_appo_rl_module.DefaultAPPORLModule",
    "appo.torch.appo_torch_rl_module.APPOTorchRLModule": (
        "appo.torch.default_appo_torch_rl_module.DefaultAPPOTorchRLModule"
    ),
    "bc.torch.bc_torch_rl_module.BCTorchRLModule": (
        "bc.torch.default_bc_torch_rl_module.DefaultBCTorchRLModule"
    ),
    "cql.torch.cql_torch_rl_module.CQLTorchRLModule": (
        "cql.torch.default_cql_torch_rl_module.DefaultCQLTorchRLModule"
    ),
    "dqn.dqn_rainbow_catalog.DQNRainbowCatalog": "dqn.dqn_catalog.DQNCatalog",
    "dqn.dqn_rainbow_learner.DQNRainbowLearner": "dqn.dqn_learner.DQNLearner",
    "dqn.dqn_rainbow_rl_module.DQNRainbowRLModule": "dqn.default_dqn_rl_module.DefaultDQNRLModule",
    "dqn.torch.dqn_rainbow_torch_learner.DQNRainbowTorchLearner": (
        "dqn.torch.dqn_torch_learner.DQNTorchLearner"
    ),
    "dqn.torch.dqn_rainbow_torch_rl_module.DQNRainbowTorchRLModule": (
        "dqn.torch.default_dqn_torch_rl_module.DefaultDQNTorchRLModule"
    ),
    "marwil.marwil_catalog.MARWILCatalog": "ppo.ppo_catalog.PPOCatalog",
    "ppo.ppo_rl_module.PPORLModule": "ppo.default_ppo_rl_module.DefaultPPORLModule",
    "ppo.torch.ppo_torch_rl_module.PPOTorchRLModule": (
        "ppo.torch.default_ppo_torch_rl_module.DefaultPPOTorchRLModule"
    ),
    "sac.sac_rl_module.SACRLModule": "sac.default_sac_rl_module.DefaultSACRLModule",
    "sac.torch.sac_torch_rl_module.SACTorchRLModule": (
        "sac.torch.default_sac_torch_rl_module.DefaultSACTorchRLModule"
    ),
}
_EXAMPLES = "ray.rllib.examples"
_MOVED_EXAMPLES = {
    f"envs.classes.{module}": f"envs.classes.multi_agent.{module}"
    for module in (
        "bandit_envs_discrete",
        "bandit_envs_recommender_system",
        "pettingzoo_chess",
        "pettingzoo_connect4",
        "two_step_game",
    )
} | {
    "learners.classes.custom_loss_fn_learner": "learners.classes.custom_ppo_loss_fn_learner",
    "learners.classes.vpg_learner": "learners.classes.vpg_torch_learner",
    "rl_modules.classes.vpg_rlm": "rl_modules.classes.vpg_torch_rlm",
}


def _is_tensorflow(agent: Agent) -> bool:
    classes = [module.class_name or "" for module in agent.policies]
    dreamer = any("DreamerV3" in name for name in classes)
    needs_default = agent.kind == "algorithm" or any(n.startswith("ray.") for n in classes)
    return agent.framework != "torch" and needs_default and not dreamer


def _has_noisy_layers(agent: Agent) -> bool:
    return any(
        "DQNRainbow" in (module.class_name or "") and module.model_config.get("noisy")
        for module in agent.policies
    )


def _keep_old_stack_batch(agent: Agent, step: Step) -> None:
    """SAC has a default per learner, so leaving the key out would not do."""
    for config in agent.configs:
        if config.complete or _PER_LEARNER in config:
            config[_PER_LEARNER] = None


def _label_optimizers(agent: Agent, step: Step) -> None:
    agent.label_optimizers()


def _keep_runners_mapping(agent: Agent, step: Step) -> None:
    """League play changes the mapping on the env runners alone, and only their state had it."""
    latest, first = agent.runner.state.get(_RUNNERS_MAPPING), agent.setting("policy_mapping_fn")
    if latest is None or same(latest, first):
        return
    for config in agent.complete_configs:
        if same(config.get("policy_mapping_fn"), first):
            config["policy_mapping_fn"] = copy.deepcopy(latest)


def _drop_unread_state(agent: Agent, step: Step) -> Iterator[Finding]:
    for key in ("_multi_rl_module_spec", _RUNNERS_MAPPING):
        components.drop_from_states(agent, key)
        yield tidy(f"drop {key}, which the config also holds")
    labels.describe_as_2_1(agent)
    yield tidy("describe it as checkpoint version 2.1")


def _allow_any_learner(agent: Agent, step: Step) -> None:
    for config in filter(has_refused_learner, agent.complete_configs):
        config["_validate_config"] = False


MIGRATION = Migration(
    Refuse(
        "tensorflow-rl-module",
        "this agent uses TensorFlow on the new API stack",
        why="Ray 2.41 removed TensorFlow's default RLModules",
        hint="migrate --to 2.40, the last release that runs it",
        when=_is_tensorflow,
        covers=[f"{_ALGORITHMS}.{name}.tf.*" for name in ("ppo", "appo", "impala", "bc")],
    ).only(stack="new"),
    Refuse(
        "noisy-dqn",
        "this DQN has noisy layers",
        why="Ray 2.41 removed them from the new API stack",
        hint="migrate --to 2.40, the last release that runs it",
        when=_has_noisy_layers,
        covers=[f"{_ALGORITHMS}.dqn.*noisy*"],
    ).only(stack="new"),
    # Settings
    RenameKey(
        "train_batch_size_per_learner",
        to=_PER_LEARNER,
        why="now a property, which infers it from train_batch_size while it is None",
    ),
    Transform(
        "train_batch_size",
        _keep_old_stack_batch,
        does="set _train_batch_size_per_learner to None, so that train_batch_size stays in force",
        why=_WOULD_WIN,
    ).only(stack="old"),
    DropKey(
        "env_task_fn",
        why="curricula are now written as callbacks",
        neutral=(None,),
        hint="move the curriculum into an on_train_result callback",
    ),
    DropKey(
        "num_aggregation_workers",
        "max_requests_in_flight_per_aggregator_worker",
        why="they only spread the work of batching, which learners now do",
    ),
    DropKey(
        "_run_training_always_in_thread",
        "_evaluation_parallel_to_training_wo_thread",
        why="switches for debugging Ray's threads",
    ),
    ResetKeys("lr_schedule", why="the new stack ignored it, and now refuses it").only(stack="new"),
    AddKeys(
        "gym_env_vectorize_mode",
        "episodes_to_numpy",
        "num_aggregator_actors_per_learner",
        "max_requests_in_flight_per_aggregator_actor",
        "offline_data_class",
        "output_write_remaining_data",
        "burn_in_len",
        "_validate_config",
        "_use_msgpack_checkpoints",
        why="new options, whose defaults do as before",
    ),
    AddKeys(
        "callbacks_on_algorithm_init",
        "callbacks_on_checkpoint_loaded",
        "callbacks_on_env_runners_recreated",
        "callbacks_on_environment_created",
        "callbacks_on_episode_created",
        "callbacks_on_episode_end",
        "callbacks_on_episode_start",
        "callbacks_on_episode_step",
        "callbacks_on_evaluate_end",
        "callbacks_on_evaluate_start",
        "callbacks_on_sample_end",
        "callbacks_on_train_result",
        why="callbacks may now be plain functions",
    ),
    Transform(
        "local-learner",
        _allow_any_learner,
        does="turn off validation until Ray 2.43",
        why="Ray 2.41 and 2.42 refuse a local CPU learner or a lone remote GPU one, which work",
    ).only("IMPALA", "APPO", stack="new"),
    # State
    Transform(
        "dueling-atoms",
        dueling.centre_advantages,
        does="centre the advantages in the last layer's weights",
        why="Ray no longer centres them over the actions, so the Q-values would change",
    ).only(stack="new"),
    RenameWeights(
        "bc-layers",
        _BC_LAYERS,
        of="bc_torch_rl_module.BCTorchRLModule",
        why="Ray would skip weights under the old names",
    ).only(stack="new"),
    MoveClass(
        f"{_ALGORITHMS}.callbacks.DefaultCallbacks",
        to="ray.rllib.callbacks.callbacks.RLlibCallback",
    ),
    *(
        MoveClass(f"{_ALGORITHMS}.{old}", to=f"{_ALGORITHMS}.{new}")
        for old, new in _RENAMED.items()
    ),
    Transform(
        "policy_mapping_fn",
        _keep_runners_mapping,
        does="take policy_mapping_fn from the env runners",
        why="Ray now restores it from the config alone",
    ).only(stack="new"),
    Transform(
        "state",
        _drop_unread_state,
        does="drop from the state what the config also holds",
        why="state must now fit msgpack",
    ).only(stack="new"),
    Transform(
        "weights-file",
        lambda agent, step: components.name_weights_as_pickles(agent),
        does="give the file of each module's weights a pickle's ending",
        why="Ray now looks for this name",
    ).only(stack="new"),
    Transform(
        "optimizers",
        _label_optimizers,
        does="label each optimizer with its module",
        why="Ray now reads the label",
    ).only(stack="new"),
    Transform(
        "metrics",
        counters.join_keys,
        does="key the metrics by text",
        harmless=True,
        why="state must now fit msgpack",
    ).only(stack="new"),
    *(
        MoveClass(f"{_EXAMPLES}.{old}", to=f"{_EXAMPLES}.{new}")
        for old, new in _MOVED_EXAMPLES.items()
    ),
    Harmless(
        f"{_ALGORITHMS}.impala.impala.Aggregat*",
        f"{_ALGORITHMS}.impala.impala_learner._GPULoaderThread",
        "ray.rllib.common.*",
        "ray.rllib.evaluate.*",
        why="actors, threads and the command line, which no checkpoint names",
    ),
    Harmless(
        f"{_ALGORITHMS}.callbacks.RE3UpdateCallbacks",
        "ray.rllib.env.apis.task_settable_env.TaskSettableEnv",
        f"{_EXAMPLES}.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
    MoveClass(
        f"{_ALGORITHMS}.callbacks.MemoryTrackingCallbacks",
        to="ray.rllib.callbacks.callbacks.MemoryTrackingCallbacks",
    ),
    Harmless("callbacks_class", why="the default class only moved"),
    AddFields("OptunaSearch", {"_storage": None}, why="a study may be stored").only(
        kind="experiment"
    ),
)


SOURCE = [
    UnsetSetting(_PER_LEARNER, over="train_batch_size", why=_WOULD_WIN, stacks=("old",)),
    RenameMember("AlgorithmConfig.is_multi_agent()", to="is_multi_agent"),
    RenameMember("EnvRunnerGroup.foreach_worker", to="foreach_env_runner"),
    RenameMember("EnvRunnerGroup.foreach_worker_async", to="foreach_env_runner_async"),
    RenameMember("EnvRunnerGroup.probe_unhealthy_workers", to="probe_unhealthy_env_runners"),
    RenameMember("*Episode.finalize", to="to_numpy"),
    RenameMember("*Episode.is_finalized", to="is_numpy"),
    Removed(
        ("EnvRunnerGroup.remote_workers",), "call foreach_env_runner(..., local_env_runner=False)"
    ),
    Removed(
        ("ray.rllib.env.apis.task_settable_env.*",),
        "derive from gymnasium.Env, and set the task in on_train_result",
    ),
]
