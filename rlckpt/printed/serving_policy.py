"""Acting as a Policy does, on the old stack or the hybrid one."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.branches import with_unsaved_branches
from rlckpt.agent.layouts import parts
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.spaces import Space
from rlckpt.agent.stock_environments import is_atari
from rlckpt.printed.literals import quoted
from rlckpt.printed.serving import (
    Reward,
    Serving,
    UnservableError,
    is_rays_module,
    rescaling,
)
from rlckpt.releases import Release
from rlckpt.rules import facts_of

_RAYS_CLASS = re.compile(
    r"(ray\.rllib\.[\w.]+\.)?(A?PPO|Impala|IMPALA|A3C|PG|MARWIL|DQN|SAC|CQL|DDPG)(Torch|T[Ff][12]?)"
    r"Policy\w*"
)
_RAYS_CONNECTOR = re.compile(
    r"(ClipRewardAgent|ObsPreprocessor|StateBuffer|ViewRequirementAgent|ConvertToNumpy"
    r"|(Normalize|Clip|Immutable)Actions|(Concurrent)?MeanStdObservationFilterAgent)Connector"
)
_MODELS = ("model", "policy_model_config", "_model_config_dict")
_MIGRATE = "rlckpt migrate --to 2.9, and export that"


class PolicyTraits:
    """What lies between an observation and this policy's action."""

    def __init__(self, policy: WorkerPolicy, *configs: MutableMapping[str, Any]) -> None:
        """`configs` are the algorithm's, in order of authority."""
        self.config = ChainMap(policy.overrides, *configs)
        self.connectors = [
            name for side in ("agent", "action") for name, _ in policy.connectors(side)
        ]
        self.has_filter = self.config.get("observation_filter") not in (None, "NoFilter")
        module = policy.module
        self.is_rays = bool(
            is_rays_policy(policy)
            and (module is None or is_rays_module(module))
            and all(map(_RAYS_CONNECTOR.fullmatch, self.connectors))
            and not self._model("custom_model")
        )
        is_recurrent = self._model("use_lstm") or self._model("use_attention")
        self.remembers = (
            is_recurrent or not self.is_rays or any("lstm" in name for name in policy.weights)
        )
        """Whether earlier steps may bear on the action."""

    @property
    def reward(self) -> Reward:
        lstm = self._model("use_lstm") and self._model("lstm_use_prev_reward")
        if lstm or (self._model("use_attention") and self._model("attention_use_n_prev_rewards")):
            return "needed"
        return None if self.is_rays else "offered"

    def _model(self, key: str) -> bool:
        return any(self.config.get(f"{model}.{key}") for model in _MODELS)


def is_rays_policy(policy: WorkerPolicy) -> bool:
    return bool(_RAYS_CLASS.fullmatch(policy.class_name or ""))


def policy_serving(
    agent: Agent, policy: WorkerPolicy, algorithm: str | None, release: Release
) -> Serving:
    sampling: ChainMap[str, Any] = ChainMap(agent.config or {})
    if agent.single_file and not parts.worker_has_config(agent) and parts.trial_config_file(agent):
        sampling = ChainMap(parts.trial_config(agent), {**facts_of(release, algorithm).defaults})
    traits = PolicyTraits(policy, sampling)
    if traits.config.get("observation_fn"):
        raise UnservableError(
            "sees what its observation_fn makes of all agents' observations",
            "load the Algorithm, with its environment",
        )
    values = _loading(agent, policy, algorithm, traits)
    values |= {"has_filter": traits.has_filter, "remembers": traits.remembers}
    notes = []
    if is_atari(traits.config):
        notes.append("it takes frames as Ray's Atari wrappers resize and stack them")
    if traits.connectors:
        reads = not traits.is_rays
        return Serving(
            "policy_with_connectors", values, traits.reward, notes=notes, takes_info=reads
        )
    if traits.has_filter and (values["is_msgpack"] or policy.id not in agent.worker_filters):
        raise UnservableError(
            "has an observation filter that this folder does not hold",
            "export the pickled checkpoint of the Algorithm that it came from",
        )
    is_nested = traits.config.get("_disable_action_flattening")
    values |= {
        "worker_file": agent.state.place,
        "preprocesses": not traits.config.get("_disable_preprocessor_api"),
        "flattened": "%s" if is_nested else "flatten_to_single_ndarray(%s)",
        # The sampler rescales for all policies alike, whatever their own configs say.
        "rescaling": rescaling(sampling, policy),
    }
    return Serving("policy_alone", values, traits.reward, notes=notes)


def _loading(
    agent: Agent, policy: WorkerPolicy, algorithm: str | None, traits: PolicyTraits
) -> dict[str, Any]:
    single_file, trial_file, result_file = bool(agent.single_file), None, None
    if single_file and (traits.connectors or not policy.stored_class):
        raise UnservableError("is stored in a form that only its Algorithm loads", _MIGRATE)
    if single_file and policy in with_unsaved_branches(agent):
        raise UnservableError(
            "lacks the weights for the parts of its input that are not images",
            "restore it into an Algorithm with the seed that it trained with, or train it again",
        )
    if single_file and not parts.worker_has_config(agent):
        trial_file = parts.trial_config_file(agent) if algorithm else None
        result_file = parts.reported_config_file(agent)
        if not (trial_file or result_file):
            raise UnservableError("was saved without its params.pkl", _MIGRATE)
    return {
        "file": policy.file,
        "is_msgpack": parts.is_msgpack(policy),
        "single_file": single_file,
        "trial_file": trial_file,
        "result_file": result_file,
        "algorithm": algorithm,
        "key_orders": [] if single_file else [*_unsorted(policy.observation_space)],
        "is_flattened": parts.is_flattened(policy),
    }


def _unsorted(space: Space | None, path: str = "") -> Iterator[tuple[str, str]]:
    """As source, the path and keys of each Dict that a Policy, loaded alone, would sort."""
    if not space:
        return
    keys = [*space.parts]
    if space.kind == "Dict" and keys != sorted(keys, key=str):
        yield path, f"[{', '.join(map(quoted, keys))}]"
    for key, part in space.parts.items():
        yield from _unsorted(part, f"{path}[{quoted(key)}]")
    yield from _unsorted(space.item, f"{path}.child_space")
