"""Ray 2.33: a checkpoint of the new stack becomes a tree of components."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, attributes, dig, mapping
from rlckpt.formats.values import show
from rlckpt.rules import (
    AddKeys,
    EditData,
    Harmless,
    Migration,
    MoveClass,
    Step,
    Transform,
    change,
    note,
    tidy,
)

from ._checkpointable import SPECS, build_tree
from ._loading_faults import LEARNER_SKIPPED, OLD_STACK_BC_UNLOADABLE, RECURRENT_HYBRID_UNTRAINABLE
from ._new_stack import keywords, optimizers
from ._rl_modules import (
    DQN_LEARNER_MISSING,
    AddFields,
    advise_own_modules,
    model_configs,
    rename_parts,
    state_dicts,
)

ALGORITHMS = "ray.rllib.algorithms"
APPO_TARGETS = {"old_encoder": "_old_encoder", "old_pi": "_old_pi"}
POLICY_SPEC = ("policy_class", "observation_space", "action_space", "config")


def drop_inference_flag(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file, model in model_configs(checkpoint):
        if "_inference_only" in model:
            yield tidy("drop _inference_only", file, old=model.pop("_inference_only"))


def name_actor_encoder(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file, weights in state_dicts(checkpoint):
        constructor = checkpoint.get(file.removesuffix("module_state.pt") + CONSTRUCTOR)
        config = dig(constructor, "ctor_args_and_kwargs", 0, 0)
        shared = dig(config, "model_config_dict", "vf_share_layers")
        if dig(config, "inference_only") and shared is False:
            yield from rename_parts(file, weights, {"encoder.encoder": "encoder.actor_encoder"})


def detach_appo_targets(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file, weights in state_dicts(checkpoint):
        yield from rename_parts(file, weights, APPO_TARGETS)
        # They came last among the optimizer's parameters, frozen, and so have no moments.
        frozen = sum(name.startswith("_old_") for name in weights)
        module = file.removeprefix(agent.MODULES).partition("/")[0]
        group = dig(optimizers(checkpoint), f"{module}_default_optimizer", "param_groups", 0)
        if frozen and len(mapping(group).get("params", ())) == len(weights):
            del group["params"][-frozen:]
            yield change("take the target networks out of the optimizer", file)


def give_policies_specs(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        if config.owner and isinstance(ids := config.get("policies"), set | list | tuple):
            config["policies"] = {
                each: _policy_spec()
                for each in (sorted(ids, key=str) if isinstance(ids, set) else ids)
            }
            yield tidy("store policies as a dict of PolicySpecs", config.file)


def declare_added_modules(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Do to the config what `Algorithm.add_module` does from this release on."""
    spec = keywords(checkpoint.get(f"learner_group/{CONSTRUCTOR}")).get("module_spec")
    for config in checkpoint.configs:
        policies = mapping(config.get("policies"))
        added = [name for name in mapping(dig(spec, "module_specs")) if name not in policies]
        if config.complete and added:
            policies.update({name: _policy_spec() for name in added})
            config["_rl_module_spec"] = deepcopy(spec)
            yield change(f"add {show(added)} to policies and _rl_module_spec", config.file)
            yield note(
                "agents map to modules as they did when training began",
                why="earlier releases did not save the mapping that add_module was given",
            )


def forget_initial_weights(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for kind in SPECS:
        for file, spec in checkpoint.instances(kind):
            if path := dig(spec, "load_state_path"):
                attributes(spec)["load_state_path"] = None
                yield change("unset load_state_path in _rl_module_spec", file, old=path, new=None)


def _policy_spec() -> Call:
    return Call.instance("ray.rllib.policy.policy.PolicySpec", dict.fromkeys(POLICY_SPEC))


MIGRATION = Migration(
    DQN_LEARNER_MISSING,
    *(
        MoveClass(
            f"{ALGORITHMS}.{module}.{old}{part}", to=f"{ALGORITHMS}.{module}.{old.upper()}{part}"
        )
        for module, old, part in (
            ("impala.impala", "Impala", ""),
            ("impala.impala", "Impala", "Config"),
            ("impala.impala_learner", "Impala", "Learner"),
            ("impala.torch.impala_torch_learner", "Impala", "TorchLearner"),
            ("appo.appo_learner", "Appo", "Learner"),
        )
    ),
    Harmless("ray.rllib.utils.nested_dict.*", why="from 2.23 on it held only batches in flight"),
    AddKeys("learner_config_dict", why="only the user's own learners read it"),
    Transform("policies", give_policies_specs, why="multi_agent() now makes them so"),
    AddFields(
        *SPECS,
        fields={"inference_only": False},
        why="it was a key of the model config",
    ),
    Transform(
        "component-tree", build_tree, why="each component now loads from a folder of its own"
    ).only(stack=("hybrid", "new")),
    Transform(
        "added-modules", declare_added_modules, why="only modules that the config names now load"
    ).only(stack="new"),
    Transform(
        "load_state_path",
        forget_initial_weights,
        why="it names weights in the former layout, which the checkpoint's own replace",
    ),
    EditData("_inference_only", drop_inference_flag, why="specs now carry it"),
    Transform(
        "actor-encoder",
        name_actor_encoder,
        why="a module for inference alone now names its encoder as the learner's does",
    ).only("PPO", "APPO", "IMPALA"),
    Transform("target-networks", detach_appo_targets, why="the learner now adds them").only("APPO"),
    advise_own_modules(
        "compute_values",
        "if your RLModule defines _compute_values, rename it to compute_values",
        why="the learner now calls it by that name",
    ).only("PPO", "APPO", "IMPALA", stack="new"),
    LEARNER_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
