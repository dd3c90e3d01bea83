"""Ray 2.6: PPO defaults to RLModules and Learners, and torch.compile arrives."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import attributes, mapping
from rlckpt.formats.values import same
from rlckpt.rules import (
    ABSENT,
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
    default_of,
    holders,
    tidy,
)

from ._gone import EXAMPLES_GONE
from ._hybrid import DEFAULT_STACK_FLIPPED
from ._loading_faults import LEARNER_SKIPPED

_OPTIMIZER_FILE = re.compile(r"(learner/optimizer_state/.+)(\.pt|_hparams\.json|_state\.txt)")
_NO_LONGER_COMMON = ("lr_schedule", "horizon")
_NEW_SPEC_FIELDS = {
    "SingleAgentRLModuleSpec": ("load_state_path",),
    "MultiAgentRLModuleSpec": ("load_state_path", "modules_to_load"),
}


def flatten_multiagent(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        if "multiagent" in config.entries:
            config.entries.update(mapping(config.entries.pop("multiagent")))
            yield tidy("move the multiagent settings to the top of the config", config.file)


def merge_schedules(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for key in ("lr", "entropy_coeff"):
        for config in holders(checkpoint, f"{key}_schedule"):
            if (schedule := config[f"{key}_schedule"]) is not None:
                old = config.get(key, ABSENT)
                config[key], config[f"{key}_schedule"] = schedule, None
                yield change(f"move {key}_schedule to {key}", config.file, old=old, new=schedule)


def drop_unused(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """A value that was set stays, since the user's own subclass may read it."""
    for key in _NO_LONGER_COMMON:
        for config in holders(checkpoint, key):
            is_unset = same(config[key], default_of(step.old, key))
            if is_unset and default_of(step.new, key) is ABSENT:
                yield tidy(f"drop {key}", config.file, name=key, old=config.pop(key))


def uses_retired_encoder(checkpoint: Checkpoint) -> bool:
    """Whether one of Ray's catalogs built a convolutional or a recurrent encoder."""
    indexes = checkpoint.naming("Catalog")
    named = [path for index in indexes for path in index.globals]
    named += [held[key] for index in indexes for held, key in index.names_as_text]
    if not any(name.startswith("ray.") and name.endswith("Catalog") for name in named):
        return False
    dicts = (mapping(node) for index in checkpoint.indexes.values() for node in index.nodes)
    return any(each.get("use_lstm") is True for each in dicts) or any(
        len(array.shape) == 4
        for policy in agent.policies(checkpoint)
        for array in policy.weights.values()
    )


def rename_module_folders(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    old, new = "module_state_path", "module_state_dir"
    for name in list(checkpoint.files):
        *above, folder, base = f"/{name}".split("/")
        if folder == old:
            checkpoint.move(name, "/".join([*above[1:], new, base]))
            yield change(f"rename {old}/ to {new}/", name, old=old, new=new)


def name_optimizers(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for name in list(checkpoint.files):
        if found := _OPTIMIZER_FILE.fullmatch(name):
            new = found.expand(r"\1_default_optimizer\2")
            checkpoint.move(name, new)
            yield change(f"rename {name} to {new}", name, old=name, new=new)


def complete_specs(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for spec_class, fields in _NEW_SPEC_FIELDS.items():
        for file, spec in checkpoint.instances(spec_class):
            attributes(spec).update(dict.fromkeys(fields))
            yield tidy(f"add {', '.join(fields)} to {spec_class}", file)


MIGRATION = Migration(
    Refuse(
        "rl-module-encoder",
        "Ray 2.6 cannot rebuild this RLModule's convolutional or recurrent encoder",
        why="those encoders lost their last dense layer, and have no setting that brings it back",
        hint="keep running it on Ray 2.5",
        when=uses_retired_encoder,
    ).only(stack=("hybrid", "new")),
    EditData("multiagent", flatten_multiagent, why="policies now look for them there"),
    RenameKey("is_atari", to="_is_atari", why="is_atari is now a read-only property"),
    RenameKey("worker_cls", to="env_runner_cls"),
    RenameKey("synchronize_filters", to="update_worker_filter_stats"),
    DropKey("soft_horizon", "no_done_at_end", why="already ignored before"),
    DropKey(
        "vtrace_drop_last_ts",
        why="V-trace now bootstraps from the next observation, and needs no step dropped",
    ),
    Transform(
        "schedules",
        merge_schedules,
        why="a Learner now takes a schedule in place of the fixed value",
    ).only(stack="hybrid"),
    EditData(
        "unused-settings",
        drop_unused,
        why="only the algorithms that read it still have it",
        covers=_NO_LONGER_COMMON,
    ),
    KeepDefault("eager_tracing", why="traced TensorFlow code cannot do all that eager code does"),
    *DEFAULT_STACK_FLIPPED,
    AddKeys(
        "action_mask_key",
        "algorithm_config_overrides_per_module",
        "use_kl_loss",
        "use_worker_filter_stats",
        "torch_compile_learner",
        "torch_compile_learner_dynamo_backend",
        "torch_compile_learner_dynamo_mode",
        "torch_compile_learner_what_to_compile",
        "torch_compile_worker",
        "torch_compile_worker_dynamo_backend",
        "torch_compile_worker_dynamo_mode",
        why="their defaults change nothing",
    ),
    Transform("module_state_dir", rename_module_folders, why="an RLModule now loads from there"),
    Transform("optimizer-names", name_optimizers, why="a module may now have several optimizers"),
    Transform("module-specs", complete_specs, why="a spec may now name a state to start from"),
    Harmless(
        "*.AppoHyperparameters",
        "*.ImpalaHyperparameters",
        "*.GenericOffPolicyTrainer",
        why="a Learner's settings are rebuilt from the config, and the trainer was only a stub",
    ),
    Harmless(
        "ray.tune.sample.*",
        "ray.tune.utils.placement_groups.*",
        why="aliases since 2.0, and a pickle names the module that defines a class",
    ),
    EXAMPLES_GONE,
    LEARNER_SKIPPED,
)
