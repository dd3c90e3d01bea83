"""Ray 2.4: torch is the default, trainers become learners, and checkpoints reach version 1.1."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import labels
from rlckpt.agent.layouts.configs import MULTI_AGENT
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global
from rlckpt.formats.values import fresh, same
from rlckpt.rules import (
    ABSENT,
    AddKeys,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    Refuse,
    RenameKey,
    Step,
    Transform,
    change,
)
from rlckpt.rules.source import DefaultsAsDict, MoveName, Removed, RenameArgument

from .transforms.early_settings import PLAIN_CONFIG

_MAPPING = "policy_mapping_fn"
_CALLBACKS = "ray.rllib.algorithms.callbacks"


def _list_policies_once(agent: Agent, step: Step) -> None:
    for config in agent.configs:
        nested = config.entries.part(MULTI_AGENT)
        if "policies" in nested and "policies" in config.entries:
            nested["policies"] = config.entries.pop("policies")


def _name_default_mapping(agent: Agent, step: Step) -> None:
    for holder in (*agent.complete_configs, agent.worker):
        if holder.get(_MAPPING, ABSENT) is None:
            holder[_MAPPING] = step.new.default(_MAPPING)


def _combine_callbacks(agent: Agent, step: Step) -> None:
    def combined(stored: Call) -> Call:
        if stored.path != f"{_CALLBACKS}.MultiCallbacks":
            return stored
        classes = Entries(stored).get("_callback_class_list")
        return Call(Global(_CALLBACKS, "make_multi_callbacks"), (classes,))

    agent.replace_objects("MultiCallbacks", combined)


def _ignore_model(agent: Agent, step: Step) -> Iterator[Finding]:
    defaults = step.old.default("model")
    for config in agent.configs:
        for key, value in config.part("model").items():
            if key not in defaults or same(value, defaults[key]) or key.startswith("_"):
                continue
            for network in ("policy_model_config", "q_model_config"):
                if key not in (own := {**Entries(config.effective(network))}):
                    config[network] = own | {key: fresh(defaults[key])}
                    summary = f"keep model.{key} from reaching SAC's networks"
                    yield change(summary, name=f"model.{key}")


def _describe_format(agent: Agent, step: Step) -> None:
    labels.describe_as_1_1(agent)


def _has_custom_preprocessor(agent: Agent) -> bool:
    return any(config.get("model.custom_preprocessor") for config in agent.configs)


MIGRATION = Migration(
    Refuse(
        "early-rl-module",
        "this agent uses Ray 2.3's experimental RLModules",
        why="Ray 2.4 rebuilt them, with other layers",
        hint="stay on Ray 2.3, or run rlckpt export -o weights.safetensors",
        covers=[
            "ray.rllib.algorithms.ppo.*ModuleConfig",
            "ray.rllib.core.rl_module.encoder*",
            "ray.rllib.core.rl_trainer.*",
            "ray.rllib.core.testing.*",
            "ray.rllib.models.specs.*",
        ],
    ).only(stack="hybrid"),
    Refuse(
        "custom-preprocessor",
        "this agent's observations pass through a custom preprocessor",
        why="Ray 2.4 removed them",
        hint="under the Ray that saved it, move the preprocessor into an ObservationWrapper, "
        "restore, and save again",
        when=_has_custom_preprocessor,
    ),
    PLAIN_CONFIG,
    Transform(
        "policies",
        _list_policies_once,
        does="list the policies only under multiagent",
        harmless=True,
        why="Ray 2.3 stored them twice",
    ),
    KeepDefault("framework_str", why="the weights belong to one framework"),
    RenameKey("num_trainer_workers", to="num_learner_workers"),
    RenameKey("num_cpus_per_trainer_worker", to="num_cpus_per_learner_worker"),
    RenameKey("num_gpus_per_trainer_worker", to="num_gpus_per_learner_worker"),
    RenameKey("_enable_rl_trainer_api", to="_enable_learner_api"),
    DropKey(
        "_rl_trainer_hps",
        "rl_module_class",
        "rl_trainer_class",
        why="only the new API stack read it, which this agent does not use",
    ),
    AddKeys(
        "_learner_hps",
        "_validate_exploration_conf_and_rl_modules",
        "learner_class",
        "local_gpu_idx",
        "minibatch_size",
        "model.encoder_latent_dim",
        "rl_module_spec",
        "target_update_frequency",
        why="only the new API stack reads them",
    ),
    AddKeys(
        "delay_between_worker_restarts_s",
        "max_num_worker_restarts",
        "tau",
        why="new options, whose defaults do as before",
    ),
    Transform(
        _MAPPING,
        _name_default_mapping,
        does="name the default policy_mapping_fn",
        harmless=True,
        why="it now has a name",
        covers=[_MAPPING],
    ),
    Transform(
        "multi-callbacks",
        _combine_callbacks,
        does="MultiCallbacks becomes make_multi_callbacks",
        why="MultiCallbacks is now an empty shell",
    ),
    Transform(
        "sac-model",
        _ignore_model,
        does="keep model from reaching SAC's networks",
        why="they now start from `model`, which they ignored before",
    ).only("SAC", "CQL"),
    Transform(
        "checkpoint_version",
        _describe_format,
        does="describe it as checkpoint version 1.1",
        harmless=True,
        why="the label now names the state file",
    ),
    Harmless("exploration_config.type", why="a stored config names its own exploration"),
    Harmless(
        "ray.rllib.agents.*",
        why="aliases: a pickle of Ray 2.3 names each class where it is defined",
    ),
)


SOURCE = [
    Removed(("AlgorithmConfig.rollouts(ignore_worker_failures)",), "set it as an attribute"),
    DefaultsAsDict("ray.rllib.*DEFAULT_CONFIG", why="config objects replace those dicts"),
    MoveName(
        "ray.rllib.algorithms.registry.get_algorithm_class",
        to="ray.tune.registry.get_trainable_cls",
    ),
    MoveName(
        "MultiCallbacks", to="make_multi_callbacks", why="MultiCallbacks is now an empty shell"
    ),
    Removed(
        (
            "*.*trainer_runner*",
            "AlgorithmConfig.get_default_rl_*_class",
            "*RLModuleSpec.*model_config*",
            "MultiRLModuleSpec.*module_class*",
            "RLModule.*serialize",
            "RLModule.from_model_config",
            "RLModule.*_distributed",
        ),
        "the first RLModules were rebuilt; write it anew",
    ),
    RenameArgument("EnvRunnerGroup.sync_weights", "from_worker", to="from_worker_or_trainer"),
]
