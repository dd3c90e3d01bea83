"""`--module`: a Policy's weights and moments, in an RLModule that the user has written."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.formats.graph import Global
from rlckpt.networks.description import Numbers, UnrecognisedError
from rlckpt.networks.moments import State, by_position, settings_of
from rlckpt.networks.old_stack import acting_arrays
from rlckpt.networks.surroundings import policy_config
from rlckpt.rules import Platform, Step, blocker, note
from rlckpt.upgrade.new_stack.converted import HEADS, Converted
from rlckpt.upgrade.new_stack.matching import match

EDIT_THE_MAP = "save the map below as a file, correct it, and give --module-map FILE"

# The old model config's keys that mean the same to Ray's catalog.
_SAME_KEYS = (
    *("fcnet_hiddens", "fcnet_activation", "conv_filters", "conv_activation", "vf_share_layers"),
    *("free_log_std", "use_lstm", "lstm_cell_size", "max_seq_len"),
)


@dataclass(frozen=True)
class Outline:
    """An RLModule, as the target's Ray has just built it."""

    weights: dict[str, Numbers]
    parameters: list[str]
    """In the order by which torch numbers them."""
    copies: dict[str, str]
    """For each weight of a target network, the one that it follows."""


@dataclass(frozen=True)
class OwnModules:
    classes: Mapping[str, str]
    """`module:Class` by policy. An empty id stands for every other."""
    given: Mapping[str, Any]
    """The map that the user passed back."""
    outline: Callable[[Platform, str, dict[str, Any]], Outline | str]
    """Builds an algorithm's module from its class and arguments, or tells why it cannot."""
    parameters: Mapping[str, list[list[str]]]
    """For each policy of the original, the names of each optimizer's parameters."""
    map: dict[str, Any] = field(default_factory=dict)
    """What the conversion has made of each policy, in the form of `given`."""

    @property
    def recorded(self) -> dict[str, Any]:
        """For the migration's record. The map may hold settings, so only its digest goes there."""
        digest = hashlib.sha256(json.dumps(self.given, sort_keys=True).encode()).hexdigest()
        return {"modules": dict(self.classes), "module_map": digest if self.given else None}

    def class_for(self, policy: str) -> str | None:
        return self.classes.get(policy) or self.classes.get("")


class OwnModule(Converted):
    def __init__(self, agent: Agent, policy: WorkerPolicy, step: Step, own: OwnModules) -> None:
        super().__init__(agent, policy, step)
        self._own, self._given = own, own.given.get(policy.id, {})
        self._name = own.class_for(policy.id) or ""
        self.module_class = Global(*self._name.split(":"))
        assert self.observation_space
        self._can_flatten = self.around.preprocesses and self.observation_space.kind != "Box"
        self.flattens = bool(self.around.atari_shape or (self.filter and self._can_flatten))
        # Release steps would edit these for Ray's old models, or drop the hybrid stack's.
        self._arrays = acting_arrays(policy.module or policy)
        self._hybrid_model = {**policy.module.model_config} if policy.module else {}
        self.squashes = self.algorithm == "SAC" and self.rescales and self.around.unsquashes
        self._keep_temperature(self._arrays)
        self._states, self._groups = self._read_moments(policy)

    def finish(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        config = policy_config(agent, policy)
        # SAC's actor has a config of its own, and so has the hybrid stack's module.
        old = {**Entries(config["model"]), **Entries(config.get("policy_model_config"))}
        old |= self._hybrid_model
        self.model = {key: old[key] for key in _SAME_KEYS if old.get(key) is not None}
        self.model |= {key: config[key] for key in HEADS if key in config}
        self.model |= {"head_fcnet_hiddens": [], **Entries(old.get("custom_model_config"))}
        self.model = deepcopy(self.model | self._given.get("model_config", {}))
        outline = self._outline(step)
        if isinstance(outline, str) and self._can_flatten and not self.flattens:
            self.flattens = True
            outline = flat if isinstance(flat := self._outline(step), Outline) else outline
        if isinstance(outline, str):
            self._own.map[self._policy.id] = {"model_config": {}}
            summary = f"{self._name} cannot be built for the policy {self.id}: {outline}"
            hint = f"--source or --import finds your code; if it lacks settings, {EDIT_THE_MAP}"
            self.findings.append(blocker(summary, name="module", hint=hint))
        else:
            self._fill(outline)

    def _outline(self, step: Step) -> Outline | str:
        observations, actions = self.module_spaces()
        spaces = {"observation_space": observations, "action_space": actions}
        recipe = {"module_class": self.module_class, "model_config": self.model, **spaces}
        return self._own.outline(step.target, self.algorithm, recipe)

    def _fill(self, outline: Outline) -> None:
        old = {name: each.shape for name, each in self._arrays.items()}
        new = {name: x.shape for name, x in outline.weights.items() if name not in outline.copies}
        given = self._given.get("weights", {})
        wrong = [n for n, o in given.items() if n not in new or (o and old.get(o) != new[n])]
        sources = match(old, new, {name: given[name] for name in given if name not in wrong})
        missing = [name for name in outline.parameters if name not in sources]
        self._own.map[self._policy.id] = {
            "model_config": self._given.get("model_config", {}),
            "weights": sources | dict.fromkeys(missing, "?"),
            "unused": {name: list(old[name]) for name in old if name not in sources.values()},
        }
        if unfilled := [*wrong, *missing]:
            name = unfilled[0]
            what = (
                f"{name}, of shape {list(new[name])}" if name in new else f"{name}, which it lacks"
            )
            summary = f"no weight of the policy {self.id} is sure to fit {self._name} at {what}"
            self.findings.append(blocker(summary, name="module", hint=EDIT_THE_MAP))
            return
        filled = {name: self._arrays[source] for name, source in sources.items() if source}
        weights = outline.weights | filled
        self.weights = weights | {name: weights[main] for name, main in outline.copies.items()}
        states = {name: self._states.get(sources[name] or "", {}) for name in outline.parameters}
        self._add_optimizers(states | self._temperature_state(), self._groups)
        summary = f"{self._name} takes {len(filled)} of the {len(old)} weights of {self.id}"
        self.findings.append(note(summary, name="module"))

    def _temperature_state(self) -> dict[str, State]:
        return {"log_alpha": self._states.get("log_alpha", {})} if self.algorithm == "SAC" else {}

    def _read_moments(self, policy: WorkerPolicy) -> tuple[dict[str, State], list[dict[str, Any]]]:
        states: dict[str, State] = {}
        try:
            for optimizer, names in zip(
                policy.optimizers, self._own.parameters[policy.id], strict=False
            ):
                listed = by_position(optimizer)
                if len(listed) != len(names):
                    raise UnrecognisedError("has an optimizer that is not over its weights")
                states.update(zip(names, listed, strict=True))
        except UnrecognisedError as error:
            self._lose("optimizer", "the optimizer", f"the policy {error}")
            return {}, []
        return states, [*map(settings_of, policy.optimizers)]
