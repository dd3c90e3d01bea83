"""One Policy, converted: its module, its optimizers, and what it needs from connectors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.optimizers import torch_state
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.space_objects import can_build, space_object
from rlckpt.agent.spaces import Space
from rlckpt.agent.torch_archives import make_tensor
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call
from rlckpt.networks.description import Numbers, Shape, UnrecognisedError
from rlckpt.networks.module_writer import CRITICS
from rlckpt.networks.moments import BETAS, State
from rlckpt.networks.spaces import parts_of
from rlckpt.networks.surroundings import Surroundings
from rlckpt.networks.weights import to_array
from rlckpt.rules import Step, loss, note

STAY = "leave out --stack new"
DEFAULT_OPTIMIZER = "default_optimizer"


class Converted:
    """It is read as its source saved it. A subclass says which module it becomes."""

    module_class: Any = None
    """None for the algorithm's default."""
    learns = True
    flattens = False
    """Whether a connector has to preprocess its observations."""
    casts = False
    """Whether it sees images of whole numbers, which the new stack hands on as they are."""
    squashes = False
    """Whether its greedy action needs tanh."""
    previous_step: tuple[list[int], bool] | None = None
    """Appended to its observation: the choices of each number of the action, or 0; the reward."""
    takes_previous_columns = False

    def __init__(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        self.id, self.algorithm, self._policy = policy.id, step.algorithm or "", policy
        self.around = around = Surroundings(agent, policy, step.before)
        self.observation_space, self.action_space = policy.observation_space, policy.action_space
        for space in (self.observation_space, self.action_space):
            if space is None or not can_build(space):
                raise UnrecognisedError(f"has the space {space}")
        self._parts = parts_of(self.observation_space, sort=False)
        if around.wraps_atari:
            raise UnrecognisedError("relies on the old stack's Atari wrappers")
        self.findings: list[Finding] = [
            note(f"{self.id}: {x}", name="network") for x in around.notes
        ]
        self.filter = around.filter()
        self.model: dict[str, Any] = {}
        self.weights: dict[str, Numbers] = {}
        self.optimizers: dict[str, Any] = {}
        self.learned: dict[str, Any] = {}
        """Settings that stand for state which the new stack does not store."""
        if isinstance(policy.kl_coefficient, float) and agent.stack != "hybrid":
            self.learned["kl_coeff"] = policy.kl_coefficient
        finite = (part.finite_bounds for part in parts_of(self.action_space, sort=True))
        if around.unsquashes and around.clips and any(each.any() > each.all() for each in finite):
            summary = f"the actions of {self.id} are no longer clipped to their finite bounds"
            why = "with normalize_actions, the new API stack leaves a partly unbounded Box alone"
            self.findings.append(loss(summary, name="clip_actions", why=why))

    def finish(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        """See the Policy once more, as the release steps before the conversion left it."""

    @property
    def needs_connectors(self) -> bool:
        return bool(self.flattens or self.casts or self.filter or self.previous_step)

    @property
    def rescales(self) -> bool:
        """Whether the environment may get another action than the one that its module chooses."""
        finite = [
            part.finite_bounds for part in parts_of(self.action_space, sort=True) if part.bounds
        ]
        unsquashes = self.around.unsquashes and any(each.all() for each in finite)
        return unsquashes or (self.around.clips and any(each.any() for each in finite))

    @property
    def flat_space(self) -> Space | None:
        """The space whose order a connector flattens in."""
        return self.observation_space

    @property
    def module_shape(self) -> Shape:
        """Of an observation that a connector has flattened."""
        parts = self._parts
        if self.around.atari_shape == parts[0].shape != (128,) and not parts[0].path:
            options = self.around.config["model"]
            return options["dim"], options["dim"], 1 if options["grayscale"] else 3
        counts, takes_reward = self.previous_step or ([], False)
        return (sum(part.width for part in parts) + sum(max(n, 1) for n in counts) + takes_reward,)

    def env_spaces(self) -> tuple[Call | None, Call | None]:
        return built(self.observation_space), built(self.action_space)

    def module_spaces(self) -> tuple[Call | None, Call | None]:
        observations, actions = self.env_spaces()
        if not (self.flattens or self.previous_step):
            return observations, actions
        high = np.full(self.module_shape, np.inf, np.float32)
        bounds = {"low": to_array(-high).node(), "high": to_array(high).node()}
        return space_object(Space("Box", bounds)), actions

    def _keep_temperature(self, arrays: Mapping[str, Numbers]) -> None:
        if self.algorithm == "SAC" and "log_alpha" in arrays:
            self.learned["initial_alpha"] = math.exp(arrays["log_alpha"].item())

    def _add_optimizer(self, role: str, settings: dict[str, Any], states: Sequence[State]) -> None:
        moments = {
            index: {field: _tensor(field, numbers) for field, numbers in state.items()}
            for index, state in enumerate(states)
            if state
        }
        group = {**settings, "amsgrad": False, "params": list(range(len(states)))}
        self.optimizers[role] = torch_state(group, moments)

    def _add_optimizers(self, states: Mapping[str, State], groups: list[dict[str, Any]]) -> None:
        """Share out the parameters, which come in the module's order, as Ray's learners do."""
        owners: dict[str, Any] = {DEFAULT_OPTIMIZER: ""}
        if self.algorithm == "SAC":
            critics = CRITICS[: 1 + bool(self.around.config.get("twin_q"))]
            owners = {name: (f"{name}.", f"{name}_encoder.") for name in critics}
            owners = {"policy": "pi", **owners, "alpha": "log_alpha"}
        groups = groups or [*map(self._fresh_settings, owners)]
        for (role, prefixes), settings in zip(owners.items(), groups, strict=True):
            if owned := [state for name, state in states.items() if name.startswith(prefixes)]:
                self._add_optimizer(role, settings, owned)

    def _fresh_settings(self, optimizer: str) -> dict[str, Any]:
        config = self.around.config
        rate, epsilon = config["lr"], config.get("adam_epsilon", 1e-8)
        if self.algorithm == "SAC":
            role = {"policy": "actor", "alpha": "entropy"}.get(optimizer, "critic")
            rate, epsilon = config["optimization"][f"{role}_learning_rate"], 1e-7
        elif schedule := config.get("lr_schedule") or (isinstance(rate, list) and rate):
            steps, rates = ([scalar(point[axis]) for point in schedule] for axis in (0, 1))
            now = self._policy.timestep
            rate = float(np.interp(now, steps, rates))
        return {"lr": scalar(rate), "betas": BETAS, "eps": scalar(epsilon), "weight_decay": 0}

    def _freeze_filter(self, place: str) -> None:
        self.filter = None
        summary = f"the filter of {self.id} becomes part of its {place}, and stops adapting"
        why, hint = "a lone RLModule has no connectors", "convert the Algorithm's checkpoint"
        self.findings.append(loss(summary, name="frozen-filter", why=why, hint=hint))

    def _lose(self, name: str, what: str, why: str) -> None:
        summary = f"{what} of {self.id} would start afresh"
        self.findings.append(loss(summary, self._policy.file, name=name, why=why))


def _tensor(field: str, numbers: Numbers) -> Any:
    return make_tensor(to_array(np.asarray(numbers.max() if field == "step" else numbers, "<f4")))


def built(space: Space | None) -> Any:
    def plain(space: Space) -> Space:
        fields = {key: scalar(value) for key, value in space.fields.items()}
        return Space(space.kind, fields, {key: plain(part) for key, part in space.parts.items()})

    return space_object(space and plain(space))
