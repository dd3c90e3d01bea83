"""One Policy, converted: its module, its optimizers, and what it needs from connectors."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.optimizers import torch_state
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.space_objects import space_object
from rlckpt.agent.spaces import Space
from rlckpt.agent.torch_archives import make_tensor
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call
from rlckpt.networks.description import Dense, Numbers, UnrecognisedError
from rlckpt.networks.module_writer import CRITICS, Module, key_order
from rlckpt.networks.moments import BETAS, FIELDS, blank_moments, read_moments
from rlckpt.networks.old_stack import StoredPolicy, family_of
from rlckpt.networks.read import checked
from rlckpt.networks.weights import to_array
from rlckpt.rules import Step, loss

ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL")
STAY = "leave out --stack new"

_PER_NUMBER = ("mean", "squares", "shift", "scale")


class Converted:
    def __init__(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        self.id, self._algorithm = policy.id, step.algorithm or ""
        self._stored = stored = StoredPolicy(agent, policy, step.before)
        self._spaces = policy.observation_space, policy.action_space
        self.actor = actor = checked(stored.actor())
        if stored.blueprint.family != family_of(self._algorithm):
            raise UnrecognisedError(
                f"is a {policy.class_name}, which {self._algorithm} cannot train"
            )
        if stored.wraps_atari:
            raise UnrecognisedError("relies on the old stack's Atari wrappers")
        if self._algorithm == "SAC" and actor.network.kind == "policy" and actor.action[0].bounds:
            raise UnrecognisedError("is a SAC actor with normalize_actions=False")
        if (lstm := actor.network.lstm) and lstm.takes_reward and actor.reward_clip:
            raise UnrecognisedError("feeds its LSTM clipped rewards")
        self.previous_width = lstm.previous_width if lstm else 0
        """How many numbers from the previous step are appended to its observation."""
        self.module = Module(actor.network, actor.observation, self._algorithm)
        self.findings: list[Finding] = []
        if self._algorithm == "SAC" and "qf.net.mlp.0.weight" not in self.module.parameters:
            why = "a default RLModule gives its critics the same layers as its actor"
            self._lose("critic", "the critics", why)
        self.model = self.module.model | {"max_seq_len": stored.config["model"]["max_seq_len"]}
        half_bounded = (p.finite_bounds.any() > p.finite_bounds.all() for p in actor.action)
        if actor.unsquashes and actor.clips and any(half_bounded):
            summary = f"the actions of {self.id} are no longer clipped to their finite bounds"
            why = "with normalize_actions, the new API stack leaves a partly unbounded Box alone"
            self.findings.append(loss(summary, name="clip_actions", why=why))
        self.learned = self._learned()
        """Settings that stand for state which the new stack does not store."""
        self.optimizers = self._optimizers()
        self.filter = actor.filter
        if self.filter and self.module.input_layers:
            order = key_order(actor.observation)
            arrays: Any = {key: getattr(self.filter, key).ravel()[order] for key in _PER_NUMBER}
            self.filter = replace(self.filter, **arrays)
        if self.filter and agent.kind == "policy":
            self._fold_filter()

    @property
    def flattens(self) -> bool:
        first = self.actor.observation[0]
        is_vector = not (first.path or first.counts) and len(first.shape) == 1
        return bool(self.module.input_layers) and not (is_vector and first.dtype[1] == "f")

    @property
    def casts(self) -> bool:
        """Whether it sees images of whole numbers, which the new stack hands on as they are."""
        return not self.module.input_layers and self.actor.observation[0].dtype[1] != "f"

    @property
    def preprocesses(self) -> bool:
        return bool(self.flattens or self.casts or self.filter or self.previous_width)

    @property
    def width(self) -> int:
        """Of a flat observation, as it reaches the module."""
        return sum(part.width for part in self.actor.observation) + self.previous_width

    def env_spaces(self) -> tuple[Call | None, Call | None]:
        return _built(self._spaces[0]), _built(self._spaces[1])

    def module_spaces(self) -> tuple[Call | None, Call | None]:
        observations, actions = self.env_spaces()
        if not (self.flattens or self.previous_width):
            return observations, actions
        high = np.full(self.width, np.inf, np.float32)
        bounds = {"low": to_array(-high).node(), "high": to_array(high).node()}
        return space_object(Space("Box", bounds)), actions

    def _learned(self) -> dict[str, Any]:
        stored, learned = self._stored, {}
        coefficient = stored.policy.kl_coefficient
        if isinstance(coefficient, float) and not stored.hybrid:
            learned["kl_coeff"] = coefficient
        if self._algorithm == "SAC":
            log_alpha = stored.named(list(stored.variables.values()))["log_alpha"]
            learned["initial_alpha"] = math.exp(log_alpha.item())
        return learned

    def _optimizers(self) -> dict[str, Any]:
        stored, sac = self._stored, self._algorithm == "SAC"
        try:
            moments = read_moments(stored)
        except UnrecognisedError as error:
            self._lose("optimizer", "the optimizer", f"the policy {error}")
            moments = blank_moments(stored)
        fields = {}
        for field, arrays in moments.fields.items():
            variables = list(arrays.values())
            module = Module(stored.network(variables), self.actor.observation, self._algorithm)
            fields[field] = module.parameters
            if sac:
                fields[field]["log_alpha"] = stored.named(variables)["log_alpha"].reshape(1)
        owners: dict[str, Any] = {"default_optimizer": ""}
        if sac:
            critics = CRITICS[: 1 + bool(stored.config.get("twin_q"))]
            owners = {name: (f"{name}.", f"{name}_encoder.") for name in critics}
            owners = {"policy": "pi", **owners, "alpha": "log_alpha"}
        optimizers, groups = {}, moments.groups or map(self._group_from_config, owners)
        for (name, prefixes), group in zip(owners.items(), groups, strict=True):
            if owned := [each for each in fields["step"] if each.startswith(prefixes)]:
                state = {
                    index: {field: _tensor(field, fields[field][each]) for field in FIELDS}
                    for index, each in enumerate(owned)
                    if fields["step"][each].any()
                }
                group = {**group, "amsgrad": False, "params": list(range(len(owned)))}
                optimizers[name] = torch_state(group, state)
        return optimizers

    def _group_from_config(self, optimizer: str) -> dict[str, Any]:
        config = self._stored.config
        rate, epsilon = config["lr"], config.get("adam_epsilon", 1e-8)
        if self._algorithm == "SAC":
            role = {"policy": "actor", "alpha": "entropy"}.get(optimizer, "critic")
            rate, epsilon = config["optimization"][f"{role}_learning_rate"], 1e-7
        elif schedule := config.get("lr_schedule") or (isinstance(rate, list) and rate):
            steps, rates = ([scalar(point[axis]) for point in schedule] for axis in (0, 1))
            now = self._stored.policy.timestep
            rate = float(np.interp(now, steps, rates))
        return {"lr": scalar(rate), "betas": BETAS, "eps": scalar(epsilon), "weight_decay": 0}

    def _fold_filter(self) -> None:
        why = "a lone RLModule has no connectors"
        normalizer, parameters = self.filter, self.module.parameters
        assert normalizer
        if normalizer.clip or not isinstance(self.actor.network.trunk[0], Dense):
            raise UnrecognisedError(f"has a filter that clips or takes images; {why}")
        for name in self.module.input_layers:
            weight = parameters[f"{name}.weight"].astype(np.float64)
            seen = weight[:, : normalizer.mean.size]
            seen /= normalizer.scale.ravel()
            bias = parameters[f"{name}.bias"] - seen @ normalizer.shift.ravel()
            parameters[f"{name}.weight"] = weight.astype(np.float32)
            parameters[f"{name}.bias"] = bias.astype(np.float32)
        self.filter = None
        summary = f"the filter of {self.id} becomes part of its first layer, and stops adapting"
        hint = "convert the Algorithm's checkpoint"
        self.findings.append(loss(summary, name="frozen-filter", why=why, hint=hint))

    def _lose(self, name: str, what: str, why: str) -> None:
        summary = f"{what} of {self.id} would start afresh"
        self.findings.append(loss(summary, self._stored.policy.file, name=name, why=why))


def _tensor(field: str, numbers: Numbers) -> Any:
    return make_tensor(to_array(np.asarray(numbers.max() if field == "step" else numbers, "<f4")))


def _built(space: Space | None) -> Any:
    def plain(space: Space) -> Space:
        fields = {key: scalar(value) for key, value in space.fields.items()}
        return Space(space.kind, fields, {key: plain(part) for key, part in space.parts.items()})

    return space_object(space and plain(space))
