"""One Policy, converted: its module, its optimizers, and what it needs from connectors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.optimizers import torch_state
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.space_objects import can_build, space_object
from rlckpt.agent.spaces import Space
from rlckpt.agent.stock_environments import is_stock_environment
from rlckpt.agent.torch_archives import make_tensor
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call
from rlckpt.networks.description import Numbers, Shape, UnrecognisedError
from rlckpt.networks.module_writer import CRITICS
from rlckpt.networks.moments import BETAS, State
from rlckpt.networks.old_stack import family_of
from rlckpt.networks.spaces import boxes_of, flat_width
from rlckpt.networks.surroundings import KEY_ORDER, Surroundings
from rlckpt.networks.weights import to_array
from rlckpt.rules import Step, loss

STAY = "leave out --stack new"
DEFAULT_OPTIMIZER = "default_optimizer"
HEADS = ("dueling", "num_atoms", "v_min", "v_max", "twin_q")
"""The settings that shape the networks of DQN and SAC."""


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
    takes_next_observations = False
    """Whether its loss may want them, where its learner has none."""

    def __init__(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        self.id, self.algorithm, self._policy = policy.id, step.algorithm or "", policy
        self.family = family_of(self.algorithm)
        """That of its network. Only a frozen policy's may differ from the algorithm's."""
        self.around = around = Surroundings(agent, policy, step.before)
        self.observation_space, self.action_space = policy.observation_space, policy.action_space
        for space in (self.observation_space, self.action_space):
            if space is None or not can_build(space):
                raise UnrecognisedError(f"has the space {space}")
        if around.wraps_atari and not is_stock_environment(around.config.get("env")):
            raise UnrecognisedError("relies on Atari wrappers around an environment of your own")
        options = Entries(around.config["model"])
        self.atari_wrappers = {
            key: options[key] for key in ("dim", "framestack") if around.wraps_atari
        }
        self.findings: list[Finding] = []
        if around.guesses_order:
            hint = f"accept it if your environment gives plain dicts; otherwise {STAY}"
            self.findings.append(loss(f"{self.id}: {KEY_ORDER}", name="dict-order", hint=hint))
        self.filter, self.rescaling = around.filter(), (around.unsquashes, around.clips)
        self.model: dict[str, Any] = {}
        self.weights: dict[str, Numbers] = {}
        self.optimizers: dict[str, Any] = {}
        self.learned: dict[str, Any] = {}
        """Settings that stand for state which the new stack does not store."""
        if isinstance(policy.kl_coefficient, float) and agent.stack != "hybrid":
            self.learned["kl_coeff"] = policy.kl_coefficient
        self.reward_clip = around.reward_clip is True or abs(around.reward_clip)
        """A limit, 0 for none, or True for the sign alone."""

    def finish(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        """See the Policy once more, as the release steps before the conversion left it."""

    @property
    def needs_connectors(self) -> bool:
        return bool(self.flattens or self.casts or self.filter or self.previous_step)

    @property
    def rescales(self) -> bool:
        """Whether the environment may get another action than the one that its module chooses."""
        return any(self._effects(*self.rescaling))

    def rescales_as(self, unsquashes: bool, clips: bool) -> bool:
        return self._effects(unsquashes, clips) == self._effects(*self.rescaling)

    def _effects(self, unsquashes: bool, clips: bool) -> tuple[bool, bool]:
        """Whether each changes anything. Unsquashing takes all bounds, and then keeps to them."""
        finite = [part.finite_bounds for part in boxes_of(self.action_space)]
        left = [each for each in finite if not (unsquashes and each.all())]
        return len(left) < len(finite), clips and any(each.any() for each in left)

    @property
    def flat_space(self) -> Space | None:
        """The space whose order a connector flattens in."""
        return self.around.flat_space

    @property
    def module_shape(self) -> Shape:
        """Of an observation that a connector has flattened."""
        space = self.observation_space
        assert space
        if self.around.atari_shape == space.shape != (128,):
            options = self.around.config["model"]
            return options["dim"], options["dim"], 1 if options["grayscale"] else 3
        counts, takes_reward = self.previous_step or ([], False)
        return (flat_width(space) + sum(max(n, 1) for n in counts) + takes_reward,)

    def env_spaces(self) -> tuple[Call | None, Call | None]:
        return space_object(self.observation_space), space_object(self.action_space)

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
