"""A Policy whose network is that of a default RLModule."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.spaces import Space
from rlckpt.networks.description import Dense, UnrecognisedError
from rlckpt.networks.module_writer import Module, key_order
from rlckpt.networks.moments import FIELDS, blank_moments, read_moments
from rlckpt.networks.old_stack import StoredPolicy
from rlckpt.networks.read import checked
from rlckpt.rules import Step
from rlckpt.upgrade.new_stack.converted import Converted

_PER_NUMBER = ("mean", "squares", "shift", "scale")


class DefaultModule(Converted):
    def __init__(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        super().__init__(agent, policy, step)
        self._stored = stored = StoredPolicy(agent, policy, step.before)
        self._actor = actor = checked(stored.actor())
        if self.algorithm == "SAC" and actor.network.kind == "policy" and actor.action[0].bounds:
            raise UnrecognisedError("is a SAC actor with normalize_actions=False")
        if (lstm := actor.network.lstm) and lstm.previous_width:
            if lstm.takes_reward and actor.reward_clip:
                raise UnrecognisedError("feeds its LSTM clipped rewards")
            counts = [count for part in actor.action for count in part.counts or [0] * part.size]
            self.previous_step = counts * bool(lstm.action_width), lstm.takes_reward
        self._module = module = Module(actor.network, actor.observation, self.algorithm)
        if self.algorithm == "SAC" and "qf.net.mlp.0.weight" not in module.parameters:
            if stored.blueprint.torch:
                raise UnrecognisedError("has critics with other layers than its actor")
            why = "a default RLModule gives its critics the same layers as its actor"
            self._lose("critic", "the critics", why)
        first = actor.observation[0]
        is_vector = not (first.path or first.counts) and len(first.shape) == 1
        self.flattens = bool(module.input_layers) and not (is_vector and first.dtype[1] == "f")
        self.casts = not module.input_layers and first.dtype[1] != "f"
        self.squashes = actor.network.kind == "squashed"
        self.model = module.model | {"max_seq_len": stored.config["model"]["max_seq_len"]}
        self._keep_temperature(stored.named(list(stored.variables.values())))
        self._carry_moments()
        if self.filter and module.input_layers:
            order = key_order(actor.observation)
            arrays: Any = {key: getattr(self.filter, key).ravel()[order] for key in _PER_NUMBER}
            self.filter = replace(self.filter, **arrays)
        if self.filter and agent.kind == "policy":
            self._fold_filter()
        self.weights = module.state()

    @property
    def flat_space(self) -> Space | None:
        return self.observation_space and _sorted(self.observation_space)

    @property
    def is_image(self) -> bool:
        return not self._module.input_layers

    def _carry_moments(self) -> None:
        stored = self._stored
        try:
            moments = read_moments(stored)
        except UnrecognisedError as error:
            self._lose("optimizer", "the optimizer", f"the policy {error}")
            moments = blank_moments(stored)
        fields = {}
        for field, arrays in moments.fields.items():
            variables = list(arrays.values())
            module = Module(stored.network(variables), self._actor.observation, self.algorithm)
            fields[field] = module.parameters
            if self.algorithm == "SAC":
                fields[field]["log_alpha"] = stored.named(variables)["log_alpha"].reshape(1)
        states = {
            name: {field: fields[field][name] for field in FIELDS if steps.any()}
            for name, steps in fields["step"].items()
        }
        self._add_optimizers(states, moments.groups)

    def _fold_filter(self) -> None:
        normalizer, parameters = self.filter, self._module.parameters
        assert normalizer
        if normalizer.clip or not isinstance(self._actor.network.trunk[0], Dense):
            raise UnrecognisedError("is a lone Policy with a filter that clips or takes images")
        for name in self._module.input_layers:
            weight = parameters[f"{name}.weight"].astype(np.float64)
            seen = weight[:, : normalizer.mean.size]
            seen /= normalizer.scale.ravel()
            bias = parameters[f"{name}.bias"] - seen @ normalizer.shift.ravel()
            parameters[f"{name}.weight"] = weight.astype(np.float32)
            parameters[f"{name}.bias"] = bias.astype(np.float32)
        self._freeze_filter("first layer")


def _sorted(space: Space) -> Space:
    return replace(space, parts={key: _sorted(space.parts[key]) for key in sorted(space.parts)})
