"""What the old stack's rollout worker does around a Policy, whatever its network is."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.secrets import display
from rlckpt.agent.spaces import Space
from rlckpt.agent.stock_environments import is_atari
from rlckpt.formats.arrays import scalar
from rlckpt.formats.values import name_of, show
from rlckpt.networks.description import Filter, IncompleteError, UnrecognisedError
from rlckpt.networks.filters import read_filter
from rlckpt.networks.new_stack import rescaling
from rlckpt.networks.spaces import as_flattened
from rlckpt.releases import Release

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
    *("Random", "Curiosity", "RE3", "ParameterNoise"),
}
_ATARI_SHAPES = ((210, 160, 3), (128,))
_PREPROCESSOR_IS_OPTIONAL = (2, 1)
KEY_ORDER = (
    "its Dict space is not in alphabetical order, and is flattened as if it were; Ray did "
    "so for observations that were plain dicts, and kept the order of an OrderedDict"
)


class Surroundings:
    def __init__(self, agent: Agent, policy: WorkerPolicy, release: Release) -> None:
        self._agent, self._policy = agent, policy
        self.config = config = policy_config(agent, policy)
        self.connectors = dict([*policy.connectors("agent"), *policy.connectors("action")])
        wanted = (
            config.get("preprocessor_pref") or release.version.release < _PREPROCESSOR_IS_OPTIONAL
        )
        self.preprocesses = bool(wanted and not config.get("_disable_preprocessor_api"))
        # Without connectors, the sampler clips and rescales for all policies alike.
        self._sampling = config if self.connectors else agent.config or config
        self.unsquashes, self.clips = rescaling(self._sampling, both=bool(self.connectors))
        space = policy.observation_space
        self._spaces = list(_nested(space))
        self.flat_space = as_flattened(space) if space and self.preprocesses else space
        """The observation space, with its parts in the order in which the network gets them."""
        self.guesses_order = str(self.flat_space) != str(space)
        for name in self.connectors:
            if name not in _CONNECTORS and not _FILTER.fullmatch(name):
                raise UnrecognisedError(f"has the connector {show(name, 60)}")
        if config.get("observation_fn"):
            raise UnrecognisedError("has an observation_fn")
        package, _, bare = self.exploration.rpartition(".")
        if bare not in _EXPLORATIONS or not (package or "ray.rllib.").startswith("ray.rllib."):
            raise UnrecognisedError(f"explores through {self.exploration}")

    @property
    def exploration(self) -> str:
        kind = Entries(self.config.get("exploration_config")).get("type") or "StochasticSampling"
        return kind if isinstance(kind, str) else name_of(kind) or ""

    @property
    def atari_shape(self) -> tuple[int, ...] | None:
        """That of a part of the observation to which Ray applies a preprocessor for Atari."""
        shapes = (each.shape for each in self._spaces if self.preprocesses)
        return next((shape for shape in shapes if shape in _ATARI_SHAPES), None)

    @property
    def wraps_atari(self) -> bool:
        """To Ray, a game that is played from its RAM is no Atari."""
        config, is_image = self.config, [len(each.shape) for each in self._spaces] == [3]
        plays = is_image and bool(is_atari(config) or config.get("is_atari"))
        return plays and config.get("preprocessor_pref") == "deepmind"

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.guesses_order:
            notes.append(KEY_ORDER)
        if self.wraps_atari:
            notes.append("it takes frames as Ray's Atari wrappers resize and stack them")
        return notes

    @property
    def reward_clip(self) -> Any:
        """Of the rewards that it learns from: a limit, or True for the sign alone."""
        if self.connectors:
            stored = Entries(self.connectors.get("ClipRewardAgentConnector"))
            return stored.get("sign") or scalar(stored.get("limit")) or False
        clip = scalar(self._sampling.get("clip_rewards"))
        return self.wraps_atari if clip is None else clip

    @property
    def fed_reward_clip(self) -> Any:
        """Of the previous reward that a model reads. A sampler without connectors clips later."""
        return self.reward_clip if self.connectors else False

    def filter(self) -> Filter | None:
        """A connector's copy is the live one."""
        if not self.preprocesses and all("Discrete" in x.kind or x.parts for x in self._spaces):
            return None  # Nothing that it sees is a number to be filtered.
        for name, state in self.connectors.items():
            if _FILTER.fullmatch(name):
                return read_filter(state)
        kind = self.config.get("observation_filter", "NoFilter")
        if kind == "NoFilter" or self.connectors:
            return None
        if kind not in ("MeanStdFilter", "ConcurrentMeanStdFilter"):
            raise UnrecognisedError(
                f"has the observation filter {name_of(kind) or display('', kind, 60)}"
            )
        stored = self._agent.worker_filters.get(self._policy.id)
        if stored is None:
            raise IncompleteError("has a filter that only the Algorithm's checkpoint holds")
        return read_filter(stored)


def policy_config(agent: Agent, policy: WorkerPolicy) -> Mapping[str, Any]:
    own, main = policy.overrides, agent.config
    if main is None:
        raise IncompleteError("was saved without its config, which params.pkl holds")
    # In the oldest layout a policy has only its overrides, and nested ones are merged.
    nested = {key: {**main.part(key), **value} for key, value in own.items() if type(value) is dict}
    return ChainMap(nested, own, main)


def _nested(space: Space | None) -> Iterator[Space]:
    if space:
        yield space
        for part in space.parts.values():
            yield from _nested(part)
