"""Learners and modules as Ray 2.5 to 2.32 save them, and their way into a tree of components."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.journal import blocker
from rlckpt.agent.layouts import optimizers
from rlckpt.agent.layouts.algorithm import SAMPLED
from rlckpt.agent.layouts.components import Component, Tree, default_runner
from rlckpt.agent.layouts.policies import MODULE_METADATA
from rlckpt.agent.pipeline import PIPELINES
from rlckpt.agent.settings import DEFAULT_POLICY, Settings
from rlckpt.agent.space_objects import can_build, space_object
from rlckpt.agent.spaces import read_space
from rlckpt.agent.torch_archives import unpacked, unpacked_weights
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global, dig, mapping
from rlckpt.formats.values import fresh, name_of

SPECS = ("SingleAgentRLModuleSpec", "MultiAgentRLModuleSpec")

_SINGLE = "ray.rllib.core.rl_module.rl_module"
_OPTIMIZER_FILE = re.compile(r"(learner/optimizer_state/.+)(\.pt|_hparams\.json|_state\.txt)")
_MULTI = "ray.rllib.core.rl_module.marl_module"
_OLD_MODULES = "learner/module_state/"
_SPACES = ("observation_space", "action_space")
_STAY = "migrate --to 2.32"


def name_state_folders(agent: Agent) -> None:
    """As from Ray 2.6 on."""
    for name in [*agent.raw.files]:
        *above, folder, base = f"/{name}".split("/")
        if folder == "module_state_path":
            agent.raw.move(name, "/".join([*above[1:], "module_state_dir", base]))


def name_optimizers(agent: Agent) -> None:
    """As from Ray 2.6 on."""
    for name in [*agent.raw.files]:
        if found := _OPTIMIZER_FILE.fullmatch(name):
            agent.raw.move(name, found.expand(r"\1_default_optimizer\2"))


def remove(agent: Agent) -> None:
    Component(agent.raw, "learner/").remove()


def build_tree(agent: Agent, tree: Tree) -> Iterator[Finding]:
    old_root = "" if agent.kind == "module" else _OLD_MODULES
    if obstacles := [*_obstacles(agent.raw, old_root)]:
        yield from obstacles
        return
    rewrite = _Rewrite(agent, tree)
    if agent.config is None:
        rewrite.module("", "")
    elif agent.stack == "hybrid":
        rewrite.learner(agent.config, "learner/")
    else:
        rewrite.algorithm(agent.config)
    tree.replace(agent.raw, [*_old_files(agent.raw, old_root)])


def _old_files(checkpoint: Checkpoint, old_root: str) -> Iterator[str]:
    for name in checkpoint.files:
        in_module = name.rpartition("/")[2] == MODULE_METADATA or "/module_state_dir/" in f"/{name}"
        in_learner = name == "learner/learner_state.json" or name.startswith(optimizers.FOLDER)
        if (in_module and name.startswith(old_root)) or (old_root and in_learner):
            yield name


def _obstacles(checkpoint: Checkpoint, old_root: str) -> Iterator[Finding]:
    if old_root + MODULE_METADATA not in checkpoint:
        yield blocker(
            f"the checkpoint lacks {old_root}{MODULE_METADATA}, and so its networks",
            hint="copy the whole folder again; a conversion to msgpack leaves the learner out",
        )
    for name in _old_files(checkpoint, old_root):
        if name.endswith(MODULE_METADATA):
            described = checkpoint.entries(name).at("module_spec_dict", "module_config")
            if not all(can_build(read_space(dig(described, key))) for key in _SPACES):
                yield blocker("a module has a space that rlckpt cannot rebuild", name, hint=_STAY)
        elif not name.endswith((".pt", "learner_state.json")):
            summary = "the state is in TensorFlow's own files, or another format than torch's"
            yield blocker(summary, name, hint=_STAY)


class _Rewrite:
    def __init__(self, agent: Agent, tree: Tree) -> None:
        self.agent, self.checkpoint, self.tree = agent, agent.raw, tree
        values = [value for spec in agent.objects(*SPECS) for value in spec.values()]
        self._by_value = {name_of(v): v for v in reversed(values) if isinstance(v, Call)}

    def algorithm(self, config: Settings) -> None:
        agent, metrics = self.agent, self.agent.metrics
        iteration = agent.state.get("training_iteration")
        kept = metrics.stored if metrics.exists else None
        self.tree.algorithm(agent.algorithm_class, config.owner, iteration, kept)
        spec = self.learner(config, "learner_group/")
        runner = config.get("env_runner_cls") or default_runner(config.is_multi_agent)
        self.tree.runner(runner, config.owner, {"weights_seq_no": 0, SAMPLED: agent.env_steps or 0})
        # Only the modules' spaces were stored. With one agent, those are the environment's.
        module = None if config.is_multi_agent else dig(spec, "module_specs", DEFAULT_POLICY)
        spaces = tuple(dig(module, key) for key in _SPACES)
        for kind in PIPELINES:
            if not config.get(kind.factory):
                self.tree.add(kind.folder, Global.of(kind.path), spaces, {}, {})

    def learner(self, config: Settings, folder: str) -> Call:
        """Add the learner, and return the spec of its modules."""
        spec = self.module(_OLD_MODULES, f"{folder}learner/rl_module/")
        states = {
            name.removeprefix(optimizers.FOLDER).removesuffix(".pt"): unpacked(file.document)
            for name, file in sorted(self.checkpoint.parsed.items())
            if name.startswith(optimizers.FOLDER)
        }
        described = self.checkpoint.entries("learner/learner_state.json")
        kind = config.get("_learner_class") or self._class(described["learner_class"])
        self.tree.learner(kind, config.owner, spec, config.get("policies_to_train"), states, folder)
        return spec

    def module(self, old: str, new: str) -> Call:
        """Add the module that lies in the folder `old`, and return its spec."""
        described = self.checkpoint.entries(old + MODULE_METADATA)["module_spec_dict"]
        if "module_specs" in described:
            return self._multi_module(old, new, described)
        stored = described["module_config"]
        model = fresh(stored["model_config_dict"] or {})
        file = f"{old}module_state_dir/module_state.pt"
        has_weights = file in self.checkpoint
        state = _ordered(
            unpacked_weights(self.checkpoint.file(file).document) if has_weights else {}
        )
        fields = {
            **{key: space_object(read_space(stored[key])) for key in _SPACES},
            # A learner's module may share its model config with a sampler's, and so claim this.
            "inference_only": bool(model.pop("_inference_only", False)) and not _has_critic(state),
            "model_config_dict": model,
            "catalog_class": self._class(stored["catalog_class_path"]),
        }
        kind, config = self._class(described["module_class"]), f"{_SINGLE}.RLModuleConfig"
        self.tree.module(new, kind, (Call.instance(config, fields),), {}, state)
        spec = {"module_class": kind, **fields, "load_state_path": None}
        return Call.instance(f"{_SINGLE}.SingleAgentRLModuleSpec", spec)

    def _multi_module(self, old: str, new: str, described: dict[str, Any]) -> Call:
        specs = {
            name: self.module(f"{old}{name}/", f"{new}{name}/")
            for name in described["module_specs"]
        }
        kind = self._class(described["marl_module_class"])
        fields = {"inference_only": False, "modules": specs}
        config = Call.instance(f"{_MULTI}.MultiAgentRLModuleConfig", fields)
        self.tree.module(new, kind, (config,), {}, {})
        spec = {"marl_module_class": kind, "inference_only": False, "module_specs": specs}
        unset = {"load_state_path": None, "modules_to_load": None}
        return Call.instance(f"{_MULTI}.MultiAgentRLModuleSpec", spec | unset)

    def _class(self, path: str) -> Any:
        """The class that JSON names. One from a script is at hand only in the config, by value."""
        return (self._by_value.get(path.rpartition(".")[2]) or Global.of(path)) if path else None


def _has_critic(weights: Call) -> bool:
    return any(name.startswith(("vf.", "qf.")) for name in mapping(weights))


def _ordered(entries: dict[str, Any]) -> Call:
    return Call(Global("collections", "OrderedDict"), entries=entries)
