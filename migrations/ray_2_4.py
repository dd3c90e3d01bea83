"""Ray 2.4: torch is the default, trainers become learners, and checkpoints reach version 1.1."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global, dig, mapping
from rlckpt.formats.values import fresh, same
from rlckpt.rules import (
    AddKeys,
    DropKey,
    EditData,
    Harmless,
    KeepDefault,
    Migration,
    Refuse,
    RenameKey,
    Step,
    Transform,
    change,
    tidy,
)

from ._early_settings import PLAIN_CONFIG
from ._msgpack import LOADABLE_MSGPACK
from ._runner_gpus import ONE_GPU_PER_RUNNER
from ._single_file import format_version

_MAPPING = "policy_mapping_fn"
_LABEL = "rllib_checkpoint.json"


def _list_policies_once(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        nested = mapping(config.entries.get("multiagent"))
        if "policies" in nested and "policies" in config.entries:
            nested["policies"] = config.entries.pop("policies")
            yield tidy("list the policies only under multiagent", config.file)


def _name_default_mapping(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    complete = [(config.file, config) for config in checkpoint.configs if config.complete]
    worker = mapping(agent.algorithm_state(checkpoint).get("worker"))
    for file, holder in (*complete, ("algorithm_state.pkl", worker)):
        if _MAPPING in holder and holder[_MAPPING] is None:
            holder[_MAPPING] = step.new.default(_MAPPING)
            yield tidy("name the default policy_mapping_fn", file)


def _combine_callbacks(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    combine = Global("ray.rllib.algorithms.callbacks", "make_multi_callbacks")
    for file, stored in checkpoint.instances("MultiCallbacks"):
        if stored.path == f"{combine.module}.MultiCallbacks":
            classes = dig(stored, "_callback_class_list")
            stored.func, stored.args, stored.new, stored.state = combine, (classes,), False, None
            yield change("MultiCallbacks becomes make_multi_callbacks", file)


def _ignore_model(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    defaults = step.old.default("model")
    for config in checkpoint.configs:
        for key, value in mapping(config.get("model")).items():
            if key not in defaults or same(value, defaults[key]) or key.startswith("_"):
                continue
            for network in ("policy_model_config", "q_model_config"):
                if key not in (own := mapping(config.effective(network))):
                    config[network] = own | {key: fresh(defaults[key])}
                    summary = f"keep model.{key} from reaching SAC's networks"
                    yield change(summary, config.file, name=f"model.{key}", new=defaults[key])


def _describe_format(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for label in checkpoint.glob(f"*{_LABEL}"):
        folder = label.removesuffix(_LABEL)
        is_policy = folder + "policy_state.pkl" in checkpoint
        file = "policy_state.pkl" if is_policy else "algorithm_state.pkl"
        if label not in checkpoint.documents or folder + file not in checkpoint:
            continue
        checkpoint[folder + file]["checkpoint_version"] = format_version("1.1")
        checkpoint[label].update(checkpoint_version="1.1", format="cloudpickle", state_file=file)
        if not is_policy:
            checkpoint[label]["policy_ids"] = [policy.id for policy in agent.policies(checkpoint)]
        yield tidy("describe it as checkpoint version 1.1", label, folder + file)


def _has_custom_preprocessor(checkpoint: Checkpoint) -> bool:
    return any(config.get("model.custom_preprocessor") for config in checkpoint.configs)


STANDING = Migration(LOADABLE_MSGPACK, ONE_GPU_PER_RUNNER)

MIGRATION = Migration(
    Refuse(
        "early-rl-module",
        "this agent uses Ray 2.3's experimental RLModules",
        why="Ray 2.4 rebuilt them, with other layers",
        hint="stay on Ray 2.3, or take the weights out with rlckpt export",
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
    EditData("policies", _list_policies_once, why="Ray 2.3 stored them twice"),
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
    Transform(_MAPPING, _name_default_mapping, why="it now has a name", covers=[_MAPPING]),
    Transform("multi-callbacks", _combine_callbacks, why="MultiCallbacks is now an empty shell"),
    Transform(
        "sac-model",
        _ignore_model,
        why="they now start from `model`, which they ignored before",
    ).only("SAC", "CQL"),
    EditData("checkpoint_version", _describe_format, why="the label now names the state file"),
    Harmless("exploration_config.type", why="a stored config names its own exploration"),
    Harmless(
        "ray.rllib.agents.*",
        why="aliases: a pickle of Ray 2.3 names each class where it is defined",
    ),
)
