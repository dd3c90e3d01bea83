"""Rewrite learners and modules as the tree of components that Ray 2.33 brought."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.agent.spaces import read_space
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global, attributes, dig, mapping
from rlckpt.formats.values import fresh, name_of
from rlckpt.releases import Release
from rlckpt.rules import Step, blocker, change, loss, note

from ._new_stack import is_multi_agent
from ._pipeline_pieces import PIPELINES
from ._rl_modules import SINGLE
from ._space_objects import can_build, space_object
from ._torch_archives import unpacked, unpacked_weights

SPECS = ("SingleAgentRLModuleSpec", "MultiAgentRLModuleSpec")

_MULTI = "ray.rllib.core.rl_module.marl_module"
_METADATA = "rl_module_metadata.json"
_OLD_MODULES = "learner/module_state/"
_OLD_OPTIMIZERS = "learner/optimizer_state/"
_SPACES = ("observation_space", "action_space")
_STAY = "migrate --to 2.32"


def build_tree(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if checkpoint.kind == "policy":
        return
    old_root = "" if checkpoint.kind == "module" else _OLD_MODULES
    if obstacles := list(_obstacles(checkpoint, old_root)):
        yield from obstacles
        return
    tree, superseded = _Tree(checkpoint, step), list(_old_files(checkpoint, old_root))
    if checkpoint.config is None:
        tree.module("", "")
    elif agent.stack(checkpoint) == "hybrid":
        tree.learner_group("learner/", checkpoint.config)
    else:
        yield from _left_behind(checkpoint, checkpoint.config)
        tree.algorithm(checkpoint.config)
    for name in superseded:
        del checkpoint[name]
    for name, value in tree.files.items():
        checkpoint[name] = value
    yield change("rewrite the state as a tree of components", *superseded)


def component_files(
    folder: str, kind: Any, arguments: Any, state: Any, state_file: str, release: Release
) -> dict[str, Any]:
    return {
        folder + state_file: state,
        # Files share no nodes, or a later edit would reach one twice.
        folder + CONSTRUCTOR: deepcopy({"class": kind, "ctor_args_and_kwargs": arguments}),
        folder + "metadata.json": {
            "class_and_ctor_args_file": CONSTRUCTOR,
            "state_file": state_file,
            "ray_version": str(release.version),
            "ray_commit": release.commit,
            "checkpoint_version": "2.0",
        },
    }


def _old_files(checkpoint: Checkpoint, old_root: str) -> Iterator[str]:
    for name in checkpoint.files:
        in_module = name.rpartition("/")[2] == _METADATA or "/module_state_dir/" in f"/{name}"
        in_learner = name == "learner/learner_state.json" or name.startswith(_OLD_OPTIMIZERS)
        if (in_module and name.startswith(old_root)) or (old_root and in_learner):
            yield name


def _obstacles(checkpoint: Checkpoint, old_root: str) -> Iterator[Finding]:
    if old_root + _METADATA not in checkpoint:
        yield blocker(
            f"the checkpoint lacks {old_root}{_METADATA}, and so its networks",
            hint="copy the whole folder again; a conversion to msgpack leaves the learner out",
        )
    for name in _old_files(checkpoint, old_root):
        if name.endswith(_METADATA):
            described = dig(checkpoint[name], "module_spec_dict", "module_config")
            if not all(can_build(read_space(dig(described, key))) for key in _SPACES):
                yield blocker("a module has a space that rlckpt cannot rebuild", name, hint=_STAY)
        elif not name.endswith((".pt", "learner_state.json")):
            summary = "the state is in TensorFlow's own files, or another format than torch's"
            yield blocker(summary, name, hint=_STAY)


def _left_behind(checkpoint: Checkpoint, config: Config) -> Iterator[Finding]:
    if "local_replay_buffer" in agent.algorithm_state(checkpoint):
        yield loss(
            "the replay buffer starts empty",
            name="replay-buffer",
            why="the new API stack no longer stores or restores one",
        )
    if any(config.get(pipeline.factory) for pipeline in PIPELINES):
        yield note(
            "your connectors start afresh, and so does any filter among them",
            name="connector-state",
            why="earlier releases did not save their state",
        )


class _Tree:
    """The new files, collected before any old one goes."""

    def __init__(self, checkpoint: Checkpoint, step: Step) -> None:
        self.checkpoint, self.step = checkpoint, step
        self.files: dict[str, Any] = {}

    def algorithm(self, config: Config) -> None:
        state = agent.algorithm_state(self.checkpoint)
        kept = {key: state[key] for key in ("metrics_logger", "training_iteration") if key in state}
        self._add("", state["algorithm_class"], (config.owner,), {}, kept, "algorithm_state.pkl")
        self.files["rllib_checkpoint.json"] = self.files.pop("metadata.json")
        spec = self.learner_group("learner_group/", config)
        self._env_runner(config, spec)

    def learner_group(self, folder: str, config: Config) -> Call:
        spec = self.module(_OLD_MODULES, f"{folder}learner/rl_module/")
        given = {"config": config.owner, "module_spec": spec}
        group = Global("ray.rllib.core.learner.learner_group", "LearnerGroup")
        self._add(folder, group, (), given, {})
        optimizers = {
            name.removeprefix(_OLD_OPTIMIZERS)[:-3]: unpacked(self.checkpoint.document(name))
            for name in self.checkpoint.glob(f"{_OLD_OPTIMIZERS}*.pt")
        }
        state = {
            "should_module_be_updated": deepcopy(config.get("policies_to_train")),
            "optimizer": optimizers,
        }
        described = self.checkpoint["learner/learner_state.json"]
        learner = config.get("_learner_class") or self._class(described["learner_class"])
        self._add(f"{folder}learner/", learner, (), {**given, "module": None}, state)
        return spec

    def module(self, old: str, new: str) -> Call:
        """Add the module that lies in the folder `old`, and return its spec."""
        described = self.checkpoint[old + _METADATA]["module_spec_dict"]
        if "module_specs" in described:
            return self._multi_module(old, new, described)
        stored = described["module_config"]
        model = fresh(stored["model_config_dict"] or {})
        file = f"{old}module_state_dir/module_state.pt"
        if file in self.checkpoint:
            weights = unpacked_weights(self.checkpoint.document(file))
            state, state_file = _ordered(weights), "module_state.pt"
        else:
            state, state_file = _ordered({}), "module_state.pkl"  # a module without weights
        fields = {
            **{key: space_object(read_space(stored[key])) for key in _SPACES},
            # A learner's module may share its model config with a sampler's, and so claim this.
            "inference_only": bool(model.pop("_inference_only", False)) and not _has_critic(state),
            "model_config_dict": model,
            "catalog_class": self._class(stored["catalog_class_path"]),
        }
        kind, config = self._class(described["module_class"]), f"{SINGLE}.RLModuleConfig"
        self._add(new, kind, (Call.instance(config, fields),), {}, state, state_file)
        spec = {"module_class": kind, **fields, "load_state_path": None}
        return Call.instance(f"{SINGLE}.SingleAgentRLModuleSpec", spec)

    def _multi_module(self, old: str, new: str, described: dict[str, Any]) -> Call:
        specs = {
            name: self.module(f"{old}{name}/", f"{new}{name}/")
            for name in described["module_specs"]
        }
        kind = self._class(described["marl_module_class"])
        fields = {"inference_only": False, "modules": specs}
        config = Call.instance(f"{_MULTI}.MultiAgentRLModuleConfig", fields)
        self._add(new, kind, (config,), {}, {}, "module_state.pkl")
        spec = {"marl_module_class": kind, "inference_only": False, "module_specs": specs}
        unset = {"load_state_path": None, "modules_to_load": None}
        return Call.instance(f"{_MULTI}.MultiAgentRLModuleSpec", spec | unset)

    def _env_runner(self, config: Config, spec: Call) -> None:
        agents = "Multi" if is_multi_agent(config) else "Single"
        default = Global(
            f"ray.rllib.env.{agents.lower()}_agent_env_runner", f"{agents}AgentEnvRunner"
        )
        steps = agent.env_steps(self.checkpoint) or 0
        state = {"weights_seq_no": 0, "num_env_steps_sampled_lifetime": steps}
        kind = config.get("env_runner_cls") or default
        self._add("env_runner/", kind, (), {"config": config.owner}, state)
        # Only the modules' spaces were stored. With one agent, those are the environment's.
        module = dig(spec, "module_specs", agent.DEFAULT_POLICY) if agents == "Single" else None
        spaces = tuple(dig(module, key) for key in _SPACES)
        for pipeline in PIPELINES:
            if not config.get(pipeline.factory):
                self._add(pipeline.folder, Global.of(pipeline.path), spaces, {}, {})

    def _add(
        self,
        folder: str,
        kind: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        state: Any,
        state_file: str = "state.pkl",
    ) -> None:
        arguments, release = (args, kwargs), self.step.before
        self.files |= component_files(folder, kind, arguments, state, state_file, release)

    def _class(self, path: str) -> Any:
        """The class that JSON names. One from a script is at hand only in the config, by value."""
        for _, spec in (each for name in SPECS for each in self.checkpoint.instances(name)):
            for value in attributes(spec).values():
                if isinstance(value, Call) and name_of(value) == path.rpartition(".")[2]:
                    return value
        return Global.of(path) if path else None


def _has_critic(weights: Call) -> bool:
    return any(name.startswith(("vf.", "qf.")) for name in mapping(weights))


def _ordered(entries: dict[str, Any]) -> Call:
    return Call(Global("collections", "OrderedDict"), entries=entries)
