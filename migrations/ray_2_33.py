"""Ray 2.33: a checkpoint of the new stack becomes a tree of components."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from copy import deepcopy

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import learner_folder
from rlckpt.agent.layouts.components import Tree
from rlckpt.agent.layouts.configs import SPEC_FIELDS
from rlckpt.agent.pipeline import PIPELINES
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call
from rlckpt.formats.values import show
from rlckpt.rules import (
    AddFields,
    AddKeys,
    Advise,
    Harmless,
    Lose,
    Migration,
    MoveClass,
    RenameWeights,
    Step,
    Transform,
    change,
    note,
)
from rlckpt.rules.source import Removed, RenameArgument, RenameMember

from .transforms.loading_faults import (
    LEARNER_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
from .transforms.rl_modules import DQN_LEARNER_MISSING, advise_own_modules

ALGORITHMS = "ray.rllib.algorithms"
APPO_TARGETS = {"old_encoder": "_old_encoder", "old_pi": "_old_pi"}


def build_tree(agent: Agent, step: Step) -> Iterable[Finding]:
    tree = Tree(str(step.before), step.before.commit)
    return learner_folder.build_tree(agent, tree) if agent.kind in ("algorithm", "module") else ()


def drop_inference_flag(agent: Agent, step: Step) -> None:
    for model in agent.model_configs:
        model.pop("_inference_only", None)


def name_actor_encoder(agent: Agent, step: Step) -> None:
    for module in agent.modules:
        if (
            module.arguments.get("inference_only")
            and module.model_config.get("vf_share_layers") is False
        ):
            module.rename_weights({"encoder.encoder": "encoder.actor_encoder"})


def detach_appo_targets(agent: Agent, step: Step) -> None:
    """They came last among the optimizer's parameters, frozen, and so have no moments."""
    for module in agent.modules:
        frozen = sum(name.startswith("_old_") for name in module.tensors)
        for optimizer in module.optimizers:
            if frozen and len(optimizer.parameters) == len(module.tensors):
                optimizer.set_parameters(optimizer.parameters[:-frozen])


def give_policies_specs(agent: Agent, step: Step) -> None:
    for config in agent.configs:
        if config.owner and isinstance(ids := config.get("policies"), set | list | tuple):
            ordered = sorted(ids, key=str) if isinstance(ids, set) else ids
            config["policies"] = {each: _policy_spec() for each in ordered}


def declare_added_modules(agent: Agent, step: Step) -> Iterator[Finding]:
    """Do to the config what `Algorithm.add_module` does from this release on."""
    spec = agent.learner_group.keywords.get("module_spec")
    for config in agent.complete_configs:
        policies = config.part("policies")
        if added := [name for name in Entries(spec).part("module_specs") if name not in policies]:
            policies.update({name: _policy_spec() for name in added})
            config["_rl_module_spec"] = deepcopy(spec)
            yield change(f"add {show(added)} to policies and _rl_module_spec")
            yield note(
                "agents map to modules as they did when training began",
                why="earlier releases did not save the mapping that add_module was given",
            )


def _policy_spec() -> Call:
    return Call.instance("ray.rllib.policy.policy.PolicySpec", dict.fromkeys(SPEC_FIELDS))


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
    Transform(
        "policies",
        give_policies_specs,
        does="store policies as a dict of PolicySpecs",
        harmless=True,
        why="multi_agent() now makes them so",
    ),
    *(
        AddFields(spec, {"inference_only": False}, why="it was a key of the model config")
        for spec in learner_folder.SPECS
    ),
    Lose(
        "replay-buffer",
        "the replay buffer starts empty",
        why="the new API stack no longer stores or restores one",
        when=lambda agent: agent.replay_buffer.exists,
    ).only(stack="new"),
    Advise(
        "connector-state",
        "your connectors start afresh, and so does any filter among them",
        why="earlier releases did not save their state",
        when=lambda agent: any(agent.setting(kind.factory) for kind in PIPELINES),
    ).only(stack="new"),
    Transform(
        "component-tree",
        build_tree,
        does="rewrite the state as a tree of components",
        why="each component now loads from a folder of its own",
    ).only(stack=("hybrid", "new")),
    Transform(
        "added-modules",
        declare_added_modules,
        does="name added modules in the config",
        why="only modules that the config names now load",
    ).only(stack="new"),
    Transform(
        "_inference_only",
        drop_inference_flag,
        does="drop _inference_only",
        harmless=True,
        why="specs now carry it",
    ).only(stack=("hybrid", "new")),
    Transform(
        "actor-encoder",
        name_actor_encoder,
        does="rename the weights of encoder.encoder to encoder.actor_encoder",
        why="a module for inference alone now names its encoder as the learner's does",
    ).only("PPO", "APPO", "IMPALA"),
    RenameWeights("target-networks", APPO_TARGETS, why="the learner now adds them").only("APPO"),
    Transform(
        "target-networks",
        detach_appo_targets,
        does="take the target networks out of the optimizer",
        why="the learner now adds them",
    ).only("APPO"),
    advise_own_modules(
        "compute_values",
        "if your RLModule defines _compute_values, rename it to compute_values",
        why="the learner now calls it by that name",
    ).only("PPO", "APPO", "IMPALA", stack="new"),
    LEARNER_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    RenameArgument("Algorithm.from_checkpoint", "checkpoint", to="path"),
    RenameArgument("RLModule.from_checkpoint", "checkpoint_dir_path", to="path"),
    RenameMember("RLModule._compute_values", to="compute_values"),
    RenameMember("RLModule.save_to_checkpoint", to="save_to_path"),
    RenameArgument("RLModule.set_state", "state_dict", to="state"),
    Removed(
        ("RLModule.????_state", "Learner.????_state"), "call save_to_path or restore_from_path"
    ),
    Removed(
        ("Learner.?et_*_state", "Learner.get_state(*)", "Algorithm.add_module(module_state)"),
        "call get_state(components=) and set_state",
    ),
    Removed(("RLModule.inference_only",), "read config.inference_only"),
]
