"""A Policy, of the old or the hybrid stack, with what its rollout worker does around it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.policy import Policy
from rlckpt.networks import keras
from rlckpt.networks.description import Actor, Network, Numbers, UnrecognisedError
from rlckpt.networks.filters import whole
from rlckpt.networks.model_v2 import Blueprint, read_model, without_aliases
from rlckpt.networks.new_stack import module_recipe
from rlckpt.networks.rl_module import read_module, require_stock
from rlckpt.networks.spaces import action_parts, parts_of
from rlckpt.networks.surroundings import Surroundings
from rlckpt.networks.weights import stored_arrays
from rlckpt.releases import Release

_POLICY_CLASS = re.compile(
    r"(ray\.rllib\.[\w.]+\.)?(?P<name>PPO|APPO|AsyncPPO|Impala|IMPALA|VTrace|A3C|PG|MARWIL|DQN|SAC"
    r"|CQL|DDPG)(Torch|TF[12]?|Tf)Policy(WithRLModule)?(_eager)?(_traced)?"
)
_FAMILIES = {"DQN": "DQN", "SAC": "SAC", "CQL": "SAC", "DDPG": "DDPG"}


def family_of(algorithm: str) -> str:
    return _FAMILIES.get(algorithm, "PPO")


def kind_of(policy: WorkerPolicy) -> tuple[str, bool]:
    """The family of a Policy of Ray's own, and whether it is of torch."""
    known = _POLICY_CLASS.fullmatch(policy.class_name or "")
    if not known:
        raise UnrecognisedError(f"is of the class {policy.class_name}")
    return family_of(known["name"]), "Torch" in known[0]


def acting_arrays(policy: Policy) -> dict[str, Numbers]:
    """`Curiosity` hangs networks of its own on the model."""
    arrays = stored_arrays(policy)
    return {name: each for name, each in arrays.items() if not name.startswith("_curiosity_")}


class StoredPolicy:
    """Its network is a function of its arrays, so that an optimizer's moments can follow them."""

    def __init__(self, agent: Agent, policy: WorkerPolicy, release: Release) -> None:
        self.agent, self.policy, self.release = agent, policy, release
        self.module = policy.module
        self.surroundings = Surroundings(agent, policy, release)
        self.config = self.surroundings.config
        self.hybrid = agent.stack == "hybrid"
        family, torch = kind_of(policy)
        self.blueprint = Blueprint(
            family,
            self.config,
            parts_of(policy.observation_space, sort=True),
            action_parts(policy.action_space),
            torch,
            release.version.release[:2],
        )

    @cached_property
    def variables(self) -> dict[str, Numbers]:
        """As stored, but without TensorFlow's copy of a target network."""
        arrays = acting_arrays(self.module or self.policy)
        if self.blueprint.torch:
            return arrays if self.hybrid else without_aliases(arrays)
        if self.hybrid:
            raise UnrecognisedError("is a TensorFlow RLModule")
        count = len(keras.variable_names(self.blueprint))
        return dict(list(arrays.items())[:count]) if len(arrays) == 2 * count else arrays

    def named(self, variables: Sequence[Numbers]) -> dict[str, Numbers]:
        """Arrays that stand for `variables`, under torch's names and in its layout."""
        if self.blueprint.torch:
            return dict(zip(self.variables, variables, strict=True))
        return keras.as_torch(variables, keras.variable_names(self.blueprint))

    def network(self, variables: Sequence[Numbers]) -> Network:
        arrays, blueprint = self.named(variables), self.blueprint
        if not self.hybrid:
            return read_model(arrays, blueprint)
        model = self._hybrid_model()
        return read_module(arrays, model, blueprint.observation, blueprint.action, self.release)

    def actor(self) -> Actor:
        around = self.surroundings
        if shape := around.atari_shape:
            raise UnrecognisedError(f"has Ray's Atari preprocessor, for the shape {shape}")
        if around.exploration.endswith("ParameterNoise"):
            raise UnrecognisedError("may have been saved with ParameterNoise in its weights")
        network = self.network(list(self.variables.values()))
        parts, action = parts_of(around.flat_space, sort=False), self.blueprint.action
        rescaling, normalizer = (around.unsquashes, around.clips), whole(around.filter())
        return Actor(
            parts, normalizer, network, action, *rescaling, around.fed_reward_clip, around.notes
        )

    def _hybrid_model(self) -> Mapping[str, Any]:
        top = Entries(self.config.get("_rl_module_spec") or self.config.get("rl_module_spec"))
        spec = top.part("module_specs", self.policy.id) or top.part("module_specs") or top
        require_stock(spec.get("module_class"), spec.get("catalog_class"))
        if self.module and self.module.stored_class:
            return module_recipe(self.module)
        given = spec.get("model_config_dict") or self.config.get("_model_config_dict")
        return {**self.blueprint.model(), **Entries(given)}
