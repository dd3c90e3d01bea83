"""Ray 2.41: default RLModules get new names, and checkpoints a form that msgpack can hold."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import dig, mapping
from rlckpt.formats.values import same
from rlckpt.rules import (
    AddKeys,
    DropKey,
    EditData,
    Harmless,
    Migration,
    MoveClass,
    MoveFile,
    Refuse,
    RenameKey,
    Step,
    Transform,
    blocker,
    change,
    tidy,
)

from . import _counters, _dueling
from . import _new_stack as tree
from ._parameter_numbers import WRAP_NUMBERS
from ._reset import ResetKeys

_ALGORITHMS = "ray.rllib.algorithms"
_PER_LEARNER = "_train_batch_size_per_learner"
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


def _is_tensorflow(checkpoint: Checkpoint) -> bool:
    classes = [module.class_name or "" for module in agent.policies(checkpoint)]
    dreamer = any("DreamerV3" in name for name in classes)
    needs_default = checkpoint.kind == "algorithm" or any(n.startswith("ray.") for n in classes)
    return agent.framework(checkpoint) != "torch" and needs_default and not dreamer


def _has_noisy_layers(checkpoint: Checkpoint) -> bool:
    return any(
        "DQNRainbow" in (module.class_name or "")
        and tree.settings_in(tree.module_keywords(checkpoint, module).get("model_config")).get(
            "noisy"
        )
        for module in agent.policies(checkpoint)
    )


def _keep_old_stack_batch(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """SAC has a default per learner, so leaving the key out would not do."""
    for config in checkpoint.configs:
        old = config.get(_PER_LEARNER)
        if old is not None or (config.complete and _PER_LEARNER not in config):
            config[_PER_LEARNER] = None
            summary = f"set {_PER_LEARNER} to None, so that train_batch_size stays in force"
            yield change(summary, config.file, old=old, new=None)


def _rename_bc_layers(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for module in agent.policies(checkpoint):
        if (module.class_name or "").endswith("bc_torch_rl_module.BCTorchRLModule"):
            weights = mapping(module.stored_weights)
            for name in list(weights):
                top, dot, rest = str(name).partition(".")
                weights[_BC_LAYERS.get(top, top) + dot + rest] = weights.pop(name)
            yield change("rename the layers encoder and pi to _encoder and _pi_head", module.file)


def _label_optimizers(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    # An optimizer's name begins with its module's, and one module's may begin with another's.
    ids = sorted((module.id for module in agent.policies(checkpoint)), key=len, reverse=True)
    optimizers = tree.optimizers(checkpoint)
    for name, state in optimizers.items():
        owner = next((each for each in ids if str(name).startswith(f"{each}_")), "__all_modules__")
        optimizers[name] = {"module_id": owner, "state": state}
    if optimizers:
        yield change("label each optimizer with its module", f"{tree.LEARNER_STATE}.pkl")


def _keep_runners_mapping(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """League play changes the mapping on the env runners alone, and only their state had it."""
    latest = dig(checkpoint.state(tree.RUNNER_STATE), _RUNNERS_MAPPING)
    first = checkpoint.config and checkpoint.config.get("policy_mapping_fn")
    if latest is None or same(latest, first):
        return
    for config in checkpoint.configs:
        if config.complete and same(config.get("policy_mapping_fn"), first):
            config["policy_mapping_fn"] = copy.deepcopy(latest)
            yield change("take policy_mapping_fn from the env runners", config.file)


def _drop_unread_state(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file in checkpoint.glob("*state.pkl"):
        if file not in checkpoint.documents:
            continue
        for key in ("_multi_rl_module_spec", _RUNNERS_MAPPING):
            if mapping(checkpoint[file]).pop(key, None) is not None:
                yield tidy(f"drop {key}, which the config also holds", file)
    for file in checkpoint.documents:
        described = mapping(checkpoint[file]) if file.endswith(".json") else {}
        if "class_and_ctor_args_file" in described and "state_file" in described:
            described["state_file"] = str(described["state_file"]).partition(".")[0]
            described["checkpoint_version"] = "2.1"
            yield tidy("describe it as checkpoint version 2.1", file)


def _refuse_offline(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    config = checkpoint.config
    if config and tree.is_offline(config) and "_is_online" not in step.new.defaults:
        yield blocker(
            f"Ray {step.after.minor} cannot restore an algorithm that learns offline",
            hint="migrate --to 2.47 or later",
        )


def _allow_any_learner(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        if config.complete and tree.has_refused_learner(config):
            config["_validate_config"] = False
            yield change("turn off validation until Ray 2.43", config.file, new=False)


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
        why="the size per learner, which the old stack ignored, would now win",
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
        why="Ray 2.41 and 2.42 refuse a local CPU learner or a lone remote GPU one, which work",
    ).only("IMPALA", "APPO", stack="new"),
    # State
    Transform(
        "dueling-atoms",
        _dueling.centre_advantages,
        why="Ray no longer centres them over the actions, so the Q-values would change",
    ).only(stack="new"),
    Transform("bc-layers", _rename_bc_layers, why="Ray would skip weights under the old names"),
    MoveClass(
        f"{_ALGORITHMS}.callbacks.DefaultCallbacks",
        to="ray.rllib.callbacks.callbacks.RLlibCallback",
    ),
    *(
        MoveClass(f"{_ALGORITHMS}.{old}", to=f"{_ALGORITHMS}.{new}")
        for old, new in _RENAMED.items()
    ),
    Transform(
        "policy_mapping_fn", _keep_runners_mapping, why="Ray now restores it from the config alone"
    ).only(stack="new"),
    EditData("state", _drop_unread_state, why="state must now fit msgpack").only(stack="new"),
    MoveFile("module_state.pt", to="module_state.pkl", why="Ray now looks for this name").only(
        stack="new"
    ),
    EditData("optimizers", _label_optimizers, why="Ray now reads the label").only(stack="new"),
    EditData("metrics", _counters.join_keys, why="state must now fit msgpack").only(stack="new"),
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
)

STANDING = Migration(
    WRAP_NUMBERS,
    _counters.DOUBLE_COUNT,
    Transform(
        "offline-restore",
        _refuse_offline,
        why="Ray 2.41 to 2.46 give it no environment runners, yet send weights to them",
    ).only(stack="new"),
)
