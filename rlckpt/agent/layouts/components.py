"""The tree of components that the new stack saves from Ray 2.33 on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.formats.graph import Global, copied

if TYPE_CHECKING:
    from rlckpt.agent.agent import Agent

MODULES = "learner_group/learner/rl_module/"
RUNNER = "env_runner/"
ARGUMENTS = "ctor_args_and_kwargs"


@dataclass(frozen=True)
class Component:
    """A folder with a class, the arguments to build it from, and its state."""

    checkpoint: Checkpoint
    folder: str
    """Empty at the top, and else ending in a slash."""

    @property
    def file(self) -> str:
        return self.folder + CONSTRUCTOR

    @property
    def name(self) -> str:
        return self.folder.rstrip("/").rpartition("/")[2]

    @property
    def exists(self) -> bool:
        return self.file in self.checkpoint

    @property
    def stored_class(self) -> Any:
        return self._recipe.get("class")

    def set_class(self, stored: Any) -> None:
        self._recipe["class"] = stored

    @property
    def args(self) -> tuple[Any, ...]:
        given = self._recipe.at(ARGUMENTS, 0)
        return tuple(given) if isinstance(given, list | tuple) else ()

    @property
    def keywords(self) -> Entries:
        return self._recipe.part(ARGUMENTS, 1, subject="arguments")

    def set_arguments(self, args: tuple[Any, ...], keywords: dict[Any, Any]) -> None:
        self._recipe[ARGUMENTS] = (args, keywords)

    @property
    def state(self) -> Entries:
        return self.checkpoint.state(f"{self.folder}state")

    @property
    def children(self) -> list[Component]:
        depth = self.folder.count("/") + 1
        below = find_components(self.checkpoint, self.folder)
        return [each for each in below if each.folder.count("/") == depth]

    def child(self, name: str) -> Component:
        return Component(self.checkpoint, f"{self.folder}{name}/")

    def remove(self) -> None:
        for name in self._files():
            del self.checkpoint[name]

    def move(self, folder: str) -> None:
        for name in self._files():
            self.checkpoint.move(name, folder + name.removeprefix(self.folder))

    @property
    def _recipe(self) -> Entries:
        return self.checkpoint.entries(self.file, "arguments")

    def _files(self) -> list[str]:
        return [name for name in self.checkpoint.files if name.startswith(self.folder)]


def find_components(checkpoint: Checkpoint, below: str = "") -> Iterator[Component]:
    for name in checkpoint.parsed:
        if name.endswith(CONSTRUCTOR) and name.startswith(below):
            yield Component(checkpoint, name.removesuffix(CONSTRUCTOR))


class Tree:
    """New components, as Ray 2.33 to 2.40 save them. They are collected before any file changes."""

    def __init__(self, version: str, commit: str) -> None:
        self._files: dict[str, Any] = {}
        self._stamp = {"ray_version": version, "ray_commit": commit, "checkpoint_version": "2.0"}

    def algorithm(self, kind: Any, config: Any, iteration: Any, metrics: Any) -> None:
        state = {} if metrics is None else {"metrics_logger": {"stats": metrics}}
        if iteration is not None:
            state["training_iteration"] = iteration
        self.add("", kind, (config,), {}, state, "algorithm_state.pkl")
        self._files["rllib_checkpoint.json"] = self._files.pop("metadata.json")

    def learner(
        self,
        kind: Any,
        config: Any,
        spec: Any,
        trained: Any,
        optimizers: dict[str, Any],
        folder: str = "learner_group/",
    ) -> None:
        given = {"config": config, "module_spec": spec}
        group = Global("ray.rllib.core.learner.learner_group", "LearnerGroup")
        self.add(folder, group, (), given, {})
        state = {"should_module_be_updated": copied(trained), "optimizer": optimizers}
        self.add(f"{folder}learner/", kind, (), {**given, "module": None}, state)

    def runner(self, kind: Any, config: Any, state: dict[str, Any]) -> None:
        self.add(RUNNER, kind, (), {"config": config}, state)

    def module(
        self, folder: str, kind: Any, args: tuple[Any, ...], keywords: dict[str, Any], state: Any
    ) -> None:
        """`state` is its weights, or a plain dict for a module that has none of its own."""
        has_weights = type(state) is not dict and state.entries
        self.add(
            folder, kind, args, keywords, state, f"module_state.{'pt' if has_weights else 'pkl'}"
        )

    def add(
        self,
        folder: str,
        kind: Any,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        state: Any,
        state_file: str = "state.pkl",
    ) -> None:
        self._files[folder + state_file] = state
        # Files share no nodes, or a later edit would reach one twice.
        self._files[folder + CONSTRUCTOR] = copied({"class": kind, ARGUMENTS: (args, keywords)})
        described = {"class_and_ctor_args_file": CONSTRUCTOR, "state_file": state_file}
        self._files[folder + "metadata.json"] = described | self._stamp

    def replace(self, checkpoint: Checkpoint, superseded: list[str]) -> None:
        for name in superseded:
            del checkpoint[name]
        for name, value in self._files.items():
            checkpoint[name] = value


def default_runner(is_multi_agent: bool) -> Global:
    agents = "Multi" if is_multi_agent else "Single"
    return Global(f"ray.rllib.env.{agents.lower()}_agent_env_runner", f"{agents}AgentEnvRunner")


def policy_files(checkpoint: Checkpoint) -> list[str]:
    """What a tree of components supersedes in a checkpoint of the old or the hybrid stack."""
    tops = ("policies/", "learner/", "model/", "algorithm_state.", "policy_state.")
    return [n for n in checkpoint.files if n.startswith(tops) or n == "rllib_checkpoint.json"]


def name_weights_as_pickles(agent: Agent) -> None:
    """They always were pickles, and from Ray 2.41 on their names say so."""
    for name in [*agent.raw.parsed]:
        if name.rpartition("/")[2] == "module_state.pt":
            agent.raw.move(name, name.removesuffix(".pt") + ".pkl")


def drop_from_states(agent: Agent, key: str) -> None:
    for name in agent.raw.parsed:
        if name.endswith("state.pkl"):
            agent.raw.entries(name).pop(key, None)
