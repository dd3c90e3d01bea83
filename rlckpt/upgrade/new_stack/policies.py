"""One Policy, converted: its module, its optimizers, and what it needs from connectors."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rlckpt.checkpoint import agent
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.spaces import Space
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call
from rlckpt.migrations._space_objects import space_object
from rlckpt.migrations._torch_archives import make_tensor
from rlckpt.networks.description import Dense, Numbers, UnrecognisedError
from rlckpt.networks.module_writer import CRITICS, Module, key_order
from rlckpt.networks.moments import FIELDS, read_moments
from rlckpt.networks.old_stack import StoredPolicy
from rlckpt.networks.read import checked
from rlckpt.networks.weights import to_array
from rlckpt.rules import Step, loss

ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL")
STAY = "leave out --stack new"


class Converted:
    def __init__(self, checkpoint: Checkpoint, policy: agent.Policy, step: Step) -> None:
        self.id, self._algorithm = policy.id, step.algorithm or ""
        self._stored = stored = StoredPolicy(checkpoint, policy, step.source.release)
        self.actor = actor = checked(stored.actor())
        if stored.wraps_atari:
            raise UnrecognisedError("relies on the old stack's Atari wrappers")
        if self._algorithm == "SAC" and actor.network.kind == "policy" and actor.action[0].bounds:
            raise UnrecognisedError("is a SAC actor with normalize_actions=False")
        self.module = Module(actor.network, actor.observation, self._algorithm)
        self.findings: list[Finding] = []
        if self._algorithm == "SAC" and "qf.net.mlp.0.weight" not in self.module.parameters:
            why = "a default RLModule gives its critics the same layers as its actor"
            self._lose("critic", "the critics", why)
        self.model = self.module.model | {"max_seq_len": stored.config["model"]["max_seq_len"]}
        self.learned = self._learned()
        """Settings that stand for state which the new stack does not store."""
        self.optimizers: dict[str, Any] = {}
        try:
            self._carry_optimizers()
        except UnrecognisedError as error:
            self._lose("optimizer", "the optimizer", f"the policy {error}")
        self.filter = actor.filter
        if self.filter and len(self.filter.mean.shape) == 1:
            order = key_order(actor.observation)
            arrays: Any = {key: getattr(self.filter, key)[order] for key in _PER_NUMBER}
            self.filter = replace(self.filter, **arrays)
        if self.filter and checkpoint.kind == "algorithm" and _ids(checkpoint) != _SINGLE:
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
        return self.flattens or self.casts or self.filter is not None

    def env_spaces(self) -> tuple[Call | None, Call | None]:
        policy = self._stored.policy
        return _built(policy.observation_space), _built(policy.action_space)

    def module_spaces(self) -> tuple[Call | None, Call | None]:
        observations, actions = self.env_spaces()
        if not self.flattens:
            return observations, actions
        high = np.full(sum(part.width for part in self.actor.observation), np.inf, np.float32)
        bounds = {"low": to_array(-high).node(), "high": to_array(high).node()}
        return space_object(Space("Box", bounds)), actions

    def _learned(self) -> dict[str, Any]:
        stored, learned = self._stored, {}
        coefficient = scalar(stored.state.get("current_kl_coeff"))
        if isinstance(coefficient, float) and not stored.hybrid:
            learned["kl_coeff"] = coefficient
        if self._algorithm == "SAC":
            log_alpha = stored.named(list(stored.variables.values()))["log_alpha"]
            learned["initial_alpha"] = math.exp(log_alpha.item())
        return learned

    def _carry_optimizers(self) -> None:
        stored, moments = self._stored, read_moments(self._stored)
        if moments is None:
            return
        fields = {}
        for field, arrays in moments.fields.items():
            variables = list(arrays.values())
            module = Module(stored.network(variables), self.actor.observation, self._algorithm)
            fields[field] = module.parameters
            if self._algorithm == "SAC":
                fields[field]["log_alpha"] = stored.named(variables)["log_alpha"].reshape(1)
        owners: dict[str, Any] = {"default_optimizer": ""}
        if self._algorithm == "SAC":
            critics = CRITICS[: 1 + bool(stored.config.get("twin_q"))]
            owners = {name: (f"{name}.", f"{name}_encoder.") for name in critics}
            owners = {"policy": "pi", **owners, "alpha": "log_alpha"}
        groups = moments.groups or [self._tensorflow_group()] * len(owners)
        for (name, prefixes), group in zip(owners.items(), groups, strict=True):
            if owned := [each for each in fields["step"] if each.startswith(prefixes)]:
                state = {
                    index: {field: _tensor(field, fields[field][each]) for field in FIELDS}
                    for index, each in enumerate(owned)
                    if fields["step"][each].any()
                }
                group = {**group, "amsgrad": False, "params": list(range(len(owned)))}
                self.optimizers[name] = {"state": state, "param_groups": [group]}

    def _tensorflow_group(self) -> dict[str, Any]:
        config = self._stored.config
        rate = scalar(config["lr"])
        if schedule := config.get("lr_schedule"):
            steps = scalar(self._stored.state.get("global_timestep", 0))
            rate = float(np.interp(steps, *zip(*schedule, strict=True)))
        epsilon = scalar(config.get("adam_epsilon", 1e-8))
        return {"lr": rate, "betas": (0.9, 0.999), "eps": epsilon, "weight_decay": 0}

    def _fold_filter(self) -> None:
        """The new stack filters by agent, and only the user's code knows which agents there are."""
        normalizer, parameters = self.filter, self.module.parameters
        assert normalizer
        if normalizer.clip or not isinstance(self.actor.network.trunk[0], Dense):
            raise UnrecognisedError("has a filter that clips or takes images, among several agents")
        for name in self.module.input_layers:
            weight = parameters[f"{name}.weight"].astype(np.float64)
            seen = weight[:, : normalizer.mean.size]
            seen /= normalizer.scale.ravel()
            bias = parameters[f"{name}.bias"] - seen @ normalizer.shift.ravel()
            parameters[f"{name}.weight"] = weight.astype(np.float32)
            parameters[f"{name}.bias"] = bias.astype(np.float32)
        self.filter = None
        summary = f"the filter of {self.id} becomes part of its first layer, and stops adapting"
        why = "the new API stack filters by agent, and a checkpoint does not list its agents"
        self.findings.append(loss(summary, name="frozen-filter", why=why, hint=STAY))

    def _lose(self, name: str, what: str, why: str) -> None:
        summary = f"{what} of {self.id} would start afresh"
        self.findings.append(loss(summary, self._stored.policy.file, name=name, why=why))


_PER_NUMBER = ("mean", "squares", "shift", "scale")
_SINGLE = [agent.DEFAULT_POLICY]


def _ids(checkpoint: Checkpoint) -> list[str]:
    return [policy.id for policy in agent.policies(checkpoint)]


def _tensor(field: str, numbers: Numbers) -> Call:
    return make_tensor(to_array(np.asarray(numbers.max() if field == "step" else numbers, "<f4")))


def _built(space: Space | None) -> Call | None:
    def plain(space: Space) -> Space:
        fields = {key: scalar(value) for key, value in space.fields.items()}
        return Space(space.kind, fields, {key: plain(part) for key, part in space.parts.items()})

    return space_object(space and plain(space))
