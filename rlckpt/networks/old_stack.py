"""A Policy, of the old or the hybrid stack, with what its rollout worker does around it."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.policy import Connector
from rlckpt.agent.stock_environments import is_atari
from rlckpt.formats.arrays import scalar
from rlckpt.formats.values import name_of, show
from rlckpt.networks import keras
from rlckpt.networks.description import Actor, Filter, Network, Numbers, UnrecognisedError
from rlckpt.networks.filters import read_filter
from rlckpt.networks.model_v2 import Blueprint, read_model, without_aliases
from rlckpt.networks.new_stack import module_recipe, rescaling
from rlckpt.networks.rl_module import read_module, require_stock
from rlckpt.networks.spaces import action_parts, parts_of
from rlckpt.networks.weights import stored_arrays
from rlckpt.releases import Release

_POLICY_CLASS = re.compile(
    r"(ray\.rllib\.[\w.]+\.)?(?P<name>PPO|APPO|AsyncPPO|Impala|IMPALA|VTrace|A3C|PG|MARWIL|DQN|SAC"
    r"|CQL|DDPG)(Torch|TF[12]?|Tf)Policy(WithRLModule)?(_eager)?(_traced)?"
)
_FAMILIES = {"DQN": "DQN", "SAC": "SAC", "CQL": "SAC", "DDPG": "DDPG"}
_FILTER = re.compile(r"(Concurrent)?MeanStdObservationFilterAgentConnector")
_CONNECTORS = {
    *("ClipRewardAgentConnector", "ObsPreprocessorConnector", "StateBufferConnector"),
    *("ViewRequirementAgentConnector", "ConvertToNumpyConnector", "NormalizeActionsConnector"),
    *("ClipActionsConnector", "ImmutableActionsConnector"),
}
# Told not to explore, each of these takes the greedy action.
_EXPLORATIONS = {
    *("StochasticSampling", "EpsilonGreedy", "PerWorkerEpsilonGreedy", "SoftQ", "GaussianNoise"),
    *("OrnsteinUhlenbeckNoise", "PerWorkerGaussianNoise", "PerWorkerOrnsteinUhlenbeckNoise"),
}
_ATARI_SHAPES = ((210, 160, 3), (128,))
_PREPROCESSOR_IS_OPTIONAL = (2, 1)


def family_of(algorithm: str) -> str:
    return _FAMILIES.get(algorithm, "PPO")


class StoredPolicy:
    """Its network is a function of its arrays, so that an optimizer's moments can follow them."""

    def __init__(self, agent: Agent, policy: WorkerPolicy, release: Release) -> None:
        self.agent, self.policy, self.release = agent, policy, release
        self.module = policy.module
        self.config = self._config()
        self.hybrid = agent.stack == "hybrid"
        known = _POLICY_CLASS.fullmatch(policy.class_name or "")
        if not known:
            raise UnrecognisedError(f"is of the class {policy.class_name}")
        self.blueprint = Blueprint(
            family_of(known["name"]),
            self.config,
            parts_of(policy.observation_space, sort=True),
            action_parts(policy.action_space),
            "Torch" in known[0],
            release.version.release[:2],
        )

    @cached_property
    def variables(self) -> dict[str, Numbers]:
        """As stored, but without TensorFlow's copy of a target network."""
        arrays = stored_arrays(self.module or self.policy)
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
        notes = []
        self._require_known_steps()
        network = self.network(list(self.variables.values()))
        parts = parts_of(self.policy.observation_space, sort=False)
        if [part.path for part in parts] != [part.path for part in self.blueprint.observation]:
            notes.append(
                "its Dict space is not in alphabetical order, and is flattened in its own; Ray did "
                "so for observations that were OrderedDicts in that order, and sorted plain dicts"
            )
        if self.wraps_atari:
            notes.append("it takes frames as Ray's Atari wrappers resize and stack them")
        unsquashes, clips = rescaling(self._sampling, both=bool(self._connectors()))
        action, limit = self.blueprint.action, self._reward_clip()
        return Actor(parts, self._filter(), network, action, unsquashes, clips, limit, notes)

    @property
    def wraps_atari(self) -> bool:
        """To Ray, a game that is played from its RAM is no Atari."""
        config = self.config
        plays = self.blueprint.is_image and bool(is_atari(config) or config.get("is_atari"))
        return plays and config.get("preprocessor_pref") == "deepmind"

    @property
    def _sampling(self) -> Mapping[str, Any]:
        """Without connectors, the sampler clips and rescales for all policies alike."""
        return self.config if self._connectors() else self.agent.config or self.config

    def _reward_clip(self) -> Any:
        if connectors := dict(self._connectors()):
            stored = Entries(connectors.get("ClipRewardAgentConnector"))
            return stored.get("sign") or scalar(stored.get("limit")) or False
        clip = scalar(self._sampling.get("clip_rewards"))
        return self.wraps_atari if clip is None else clip

    def _config(self) -> Mapping[str, Any]:
        own, main = self.policy.overrides, self.agent.config
        if main is None:
            raise UnrecognisedError("was saved without its config, which params.pkl holds")
        # In the oldest layout a policy has only its overrides, and nested ones are merged.
        nested = {
            key: {**main.part(key), **value} for key, value in own.items() if type(value) is dict
        }
        return ChainMap(nested, own, main)

    def _hybrid_model(self) -> Mapping[str, Any]:
        top = Entries(self.config.get("_rl_module_spec") or self.config.get("rl_module_spec"))
        spec = top.part("module_specs", self.policy.id) or top.part("module_specs") or top
        require_stock(spec.get("module_class"), spec.get("catalog_class"))
        if self.module and self.module.stored_class:
            return module_recipe(self.module)
        given = spec.get("model_config_dict") or self.config.get("_model_config_dict")
        return {**self.blueprint.model(), **Entries(given)}

    def _connectors(self) -> list[Connector]:
        return [*self.policy.connectors("agent"), *self.policy.connectors("action")]

    def _require_known_steps(self) -> None:
        config = self.config
        for name, _ in self._connectors():
            if name not in _CONNECTORS and not _FILTER.fullmatch(name):
                raise UnrecognisedError(f"has the connector {show(name, 60)}")
        if config.get("observation_fn"):
            raise UnrecognisedError("has an observation_fn")
        kind = Entries(config.get("exploration_config")).get("type") or "StochasticSampling"
        name = kind if isinstance(kind, str) else name_of(kind) or ""
        package, _, bare = name.rpartition(".")
        if bare not in _EXPLORATIONS or not (package or "ray.rllib.").startswith("ray.rllib."):
            raise UnrecognisedError(f"explores through {name}")
        wanted = config.get("preprocessor_pref") or self.blueprint.minor < _PREPROCESSOR_IS_OPTIONAL
        preprocessed = wanted and not config.get("_disable_preprocessor_api")
        for part in self.blueprint.observation:
            if preprocessed and part.shape in _ATARI_SHAPES:
                raise UnrecognisedError(f"has Ray's Atari preprocessor, for the shape {part.shape}")

    def _filter(self) -> Filter | None:
        """A connector's copy is the live one."""
        for name, state in self._connectors():
            if _FILTER.fullmatch(name):
                return read_filter(state)
        kind = self.config.get("observation_filter", "NoFilter")
        if kind == "NoFilter" or self._connectors():
            return None
        if kind not in ("MeanStdFilter", "ConcurrentMeanStdFilter"):
            raise UnrecognisedError(f"has the observation filter {name_of(kind) or show(kind, 60)}")
        stored = self.agent.worker_filters.get(self.policy.id)
        if stored is None:
            raise UnrecognisedError("has a filter that only the Algorithm's checkpoint holds")
        return read_filter(stored)
