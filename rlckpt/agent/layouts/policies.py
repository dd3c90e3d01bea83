"""Where policies are kept: in a worker's state, in a file each, or as RLModules in folders."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import optimizers
from rlckpt.agent.layouts.components import Component
from rlckpt.agent.layouts.configs import spec_field
from rlckpt.agent.layouts.layout import SINGLE_FILE
from rlckpt.agent.policy import Connector, Optimizer, Policies, Policy, arrays_in
from rlckpt.agent.settings import DEFAULT_POLICY, Settings
from rlckpt.agent.torch_archives import unpacked
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Pickle, dig, mapping

MODULE_METADATA = "rl_module_metadata.json"
"""Describes a module up to Ray 2.32."""

_RUNNERS = ("env_runner/", "eval_env_runner/")
_SIDES = {"agent": "AgentConnectorPipeline", "action": "ActionConnectorPipeline"}


class Learner:
    """Its modules and optimizers, found once for all the policies that ask."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    @cached_property
    def files(self) -> dict[str, str]:
        """By module id, the file of its weights."""
        found = {}
        runners = _RUNNERS if self._checkpoint.kind == "algorithm" else ()
        for name in _state_files(self._checkpoint, "module_state"):
            weights = self._checkpoint.file(name).document.value
            # A container of modules has a state too, with no weights.
            if any(arrays_in(weights)) and not name.startswith(runners):
                found[_folder_of(name).rstrip("/").rpartition("/")[2] or DEFAULT_POLICY] = name
        return found

    def optimizers(self, module_id: str) -> list[Optimizer]:
        return self._optimizers.get(module_id, [])

    @cached_property
    def _optimizers(self) -> dict[str | None, list[Optimizer]]:
        return optimizers.of_learner(self._checkpoint, self.files)


class WorkerPolicy(Policy):
    """A Policy: of the old stack, or of the hybrid one."""

    def __init__(self, checkpoint: Checkpoint, learner: Learner, file: str, key: Any) -> None:
        self.id, self.file = str(scalar(key)), file
        self._checkpoint, self._learner, self._key = checkpoint, learner, key
        self._is_in_worker = bool(SINGLE_FILE.fullmatch(file))

    @property
    def state(self) -> Entries:
        whole = self._checkpoint.entries(self.file)
        if self._is_in_worker:
            return whole.part("worker", "state", self._key, subject="state")
        return whole

    @property
    def stored_class(self) -> Any:
        return spec_field(self._spec, "policy_class")

    def set_class(self, stored: Any) -> None:
        self.state.part("policy_spec")["policy_class"] = stored

    @property
    def stored_weights(self) -> Any:
        state = self.state
        return state.get("weights", state.stored if self._is_in_worker else None)

    def set_weights(self, stored: Any) -> None:
        self.state["weights"] = stored

    @property
    def tensors(self) -> Entries:
        return Entries(self.stored_weights, self.state.file, "weights")

    def stored_space(self, name: str) -> Any:
        return spec_field(self._spec, name)

    @property
    def config(self) -> Settings | None:
        return self._checkpoint.config_in(self.file)

    @property
    def overrides(self) -> Settings:
        """What its spec holds, for reading: in a single file, only what differs from the config."""
        return Settings(spec_field(self._spec, "config"))

    @property
    def module(self) -> Module | None:
        """On the hybrid stack, the learner has the whole module. The Policy may lack the critic."""
        file = self._learner.files.get(self.id)
        return Module(self._checkpoint, self._learner, file, self.id) if file else None

    @property
    def optimizers(self) -> list[Optimizer]:
        return self._learner.optimizers(self.id) or optimizers.of_policy(self.id, self.state)

    @property
    def tensorflow_optimizer(self) -> Any:
        """A graph's variables by name, or the list of an eager optimizer's."""
        return self.state.get(optimizers.OF_POLICY)

    def forget_optimizers(self) -> None:
        self.state[optimizers.OF_POLICY] = []

    def drop_optimizers(self) -> None:
        """A TensorFlow graph takes no empty state, only none."""
        self.state.pop(optimizers.OF_POLICY, None)

    @property
    def kl_coefficient(self) -> Any:
        return scalar(self.state.get("current_kl_coeff"))

    @property
    def timestep(self) -> Any:
        return scalar(self.state.get("global_timestep", 0))

    def connectors(self, side: str) -> list[Connector]:
        """On the side `agent` or `action`."""
        return [*(self.state.at("connector_configs", side, 1) or ())]

    def set_connectors(self, **sides: list[Connector]) -> None:
        if not self.state.get("connector_configs"):
            self.state["connector_configs"] = {}
        stored = self.state.part("connector_configs", subject="connectors")
        for side, listed in sides.items():
            stored[side] = ((stored.get(side) or [_SIDES[side]])[0], listed)

    @property
    def agents_under_way(self) -> list[Any]:
        """The ids of those that it was playing. Only a worker that samples knows any."""
        held = dict(self.connectors("agent")).get("StateBufferConnector")
        by_env = mapping(held.value if isinstance(held, Pickle) else None)
        return [scalar(each) for agents in by_env.values() for each in mapping(agents)]

    def empty_state_buffer(self) -> None:
        """Of the episodes that were under way, which ended with the process."""
        emptied = [
            (each[0], None) if each[0] == "StateBufferConnector" else each
            for each in self.connectors("agent")
        ]
        self.set_connectors(agent=emptied)

    def unpack(self) -> None:
        if module := self.module:
            module.unpack()

    @property
    def _spec(self) -> Any:
        whole = self._checkpoint.entries(self.file)
        return whole.get("policy_spec") or whole.at("worker", "policy_specs", self._key)


class Module(Policy):
    """An RLModule."""

    def __init__(self, checkpoint: Checkpoint, learner: Learner, file: str, module_id: str) -> None:
        self.id, self.file = module_id, file
        self.component = Component(checkpoint, _folder_of(file))
        self._checkpoint, self._learner = checkpoint, learner

    @property
    def stored_class(self) -> Any:
        return self.component.stored_class or self._described.get("module_class")

    @property
    def stored_weights(self) -> Any:
        return self._checkpoint.file(self.file).document.value

    @property
    def tensors(self) -> Entries:
        return self._checkpoint.entries(self.file, "weights")

    def stored_space(self, name: str) -> Any:
        return self._given(name).get(name)

    @property
    def arguments(self) -> Entries:
        return self._given("action_space")

    @property
    def model_config(self) -> Entries:
        given = self.arguments
        return given.part("model_config" if "model_config" in given else "model_config_dict")

    @property
    def catalog(self) -> Any:
        return self.arguments.get("catalog_class") or self.arguments.get("catalog_class_path")

    @property
    def optimizers(self) -> list[Optimizer]:
        return self._learner.optimizers(self.id)

    def unpack(self) -> None:
        for name in {self.file, *(each.moments.place for each in self.optimizers)} - {""}:
            self._checkpoint[name] = unpacked(self._checkpoint.file(name).document)

    @property
    def _described(self) -> Entries:
        file = self.component.folder + MODULE_METADATA
        return self._checkpoint.entries(file).part("module_spec_dict")

    def _given(self, name: str) -> Entries:
        """Keywords from Ray 2.38 on, one config object before that, and JSON up to 2.32."""
        keywords = self.component.keywords
        if keywords.get(name):
            return keywords
        first = Entries(dig(self.component.args, 0), keywords.file, "arguments")
        former = (first, keywords.part("config"), self._described.part("module_config"))
        return next((each for each in former if each.get(name)), keywords)


def policy_id_in(file: str) -> str:
    """The Policy whose folder holds a file. Empty for any other file."""
    is_inside = file.startswith("policies/")
    return file.removeprefix("policies/").rpartition("/")[0] if is_inside else ""


def find_policies(checkpoint: Checkpoint, single_file: str | None) -> Policies:
    learner, found = Learner(checkpoint), Policies()
    for name in _state_files(checkpoint, "policy_state"):
        policy_id = policy_id_in(name) or DEFAULT_POLICY
        found.append(WorkerPolicy(checkpoint, learner, name, policy_id))
    if single_file and not found:
        for key in checkpoint.entries(single_file).part("worker", "state"):
            found.append(WorkerPolicy(checkpoint, learner, single_file, key))
    if not found:
        found += (Module(checkpoint, learner, name, key) for key, name in learner.files.items())
    return found


def _state_files(checkpoint: Checkpoint, ending: str) -> Iterator[str]:
    for name in checkpoint.parsed:
        stem = name.rpartition(".")[0]
        if stem.endswith(ending) and name == checkpoint.state_file(stem):
            yield name


def _folder_of(weights_file: str) -> str:
    folder = weights_file.rpartition("module_state.")[0]
    return folder.removesuffix("module_state_dir/").removesuffix("module_state_path/")
