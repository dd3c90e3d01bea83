"""The old stack's connectors, built for a policy that trained without them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.policy import Connector
from rlckpt.agent.settings import Settings
from rlckpt.agent.stock_environments import is_atari
from rlckpt.findings import Finding
from rlckpt.formats.arrays import as_array, scalar
from rlckpt.formats.npy import encode_array
from rlckpt.formats.values import name_of, same, show
from rlckpt.rules import Step, Transform, blocker, loss

_MEAN_STD = ("MeanStdFilter", "ConcurrentMeanStdFilter")
_FILTER_FIELDS = ("shape", "no_preprocessor", "demean", "destd", "clip")
_ATTENTION_HISTORY = ("model.attention_use_n_prev_actions", "model.attention_use_n_prev_rewards")
_MAY_READ_REWARDS = ("model.lstm_use_prev_reward", _ATTENTION_HISTORY[1], "model.custom_model")
_OF_THE_SAMPLER = ("clip_rewards", "clip_actions", "normalize_actions", "preprocessor_pref")
_STAY_WITHOUT = "migrate --to 2.38, the last release that runs without connectors"


def _build_connectors(agent: Agent, step: Step) -> Iterator[Finding]:
    filters = agent.worker_filters
    for policy in agent.worker_policies:
        config = policy.config or agent.config
        if policy.connectors("agent") or config is None:
            continue
        kind, stored = config.get("observation_filter", "NoFilter"), filters.get(policy.id)
        filtering: list[Connector] = []
        if kind == "NoFilter":
            filters.pop(policy.id, None)
        elif kind not in _MEAN_STD:
            yield blocker(
                f"the observation filter {name_of(kind) or show(kind)} has no connector",
                policy.file,
                name="custom-filter",
                hint=_STAY_WITHOUT,
            )
            continue
        elif "running_stats" in Entries(stored):
            filtering = [("MeanStdObservationFilterAgentConnector", _filter_state(stored))]
        else:
            filtering = [("MeanStdObservationFilterAgentConnector", None)]
            yield loss(
                f"the statistics of {policy.id}'s observation filter start afresh",
                policy.file,
                name="filter-statistics",
                why="without connectors, Ray saved them in the Algorithm's checkpoint alone",
                hint="migrate the Algorithm checkpoint that this policy came from",
            )
        if config.get("model.use_attention") and any(map(config.get, _ATTENTION_HISTORY)):
            yield loss(
                f"{policy.id} will see its previous actions and rewards one step late",
                policy.file,
                name="attention-history",
                why="Ray's connectors feed them so to an attention network",
                hint=_STAY_WITHOUT,
            )
        # The sampler clipped and rescaled for all policies alike, whatever their own configs said.
        shared = agent.config or config
        if _reward_clipping(shared) and any(map(config.get, _MAY_READ_REWARDS)):
            yield loss(
                f"if {policy.id} reads its previous reward, it will see it clipped",
                policy.file,
                name="previous-reward",
                why="connectors clip a reward at once, where the sampler did so only to learn",
                hint=f"accept it if your model reads none; or {_STAY_WITHOUT}",
            )
        if filtering and filtering[0][1]:
            # Ray builds the same connectors from the config, and fills their filter from the
            # worker's. One that `Policy.set_state` puts in its place is never merged again.
            if all(same(config.get(key), shared.get(key)) for key in _OF_THE_SAMPLER):
                continue
            yield loss(
                f"the workers' filters for {policy.id} will no longer be merged",
                policy.file,
                name="frozen-filter",
                why="it needs stored connectors, as its own config would clip or rescale otherwise",
                hint=_STAY_WITHOUT,
            )
        policy.set_connectors(
            agent=_agent_connectors(shared, filtering), action=_action_connectors(shared)
        )


def _reward_clipping(config: Settings) -> list[Connector]:
    clip = config.get("clip_rewards")
    if clip is True or (clip is None and is_atari(config)):
        return [("ClipRewardAgentConnector", {"sign": True, "limit": None})]
    if clip and type(clip) is float:
        return [("ClipRewardAgentConnector", {"sign": False, "limit": abs(clip)})]
    return []


def _agent_connectors(config: Settings, filtering: list[Connector]) -> list[Connector]:
    connectors, preference = _reward_clipping(config), config.get("preprocessor_pref", "deepmind")
    # Ray's Atari wrappers take the preprocessor's place.
    wrapped = is_atari(config) and preference == "deepmind"
    if preference is not None and not wrapped and not config.get("_disable_preprocessor_api"):
        connectors.append(("ObsPreprocessorConnector", None))
    stateless = [("StateBufferConnector", None), ("ViewRequirementAgentConnector", None)]
    return [*connectors, *filtering, *stateless]


def _action_connectors(config: Settings) -> list[Connector]:
    wanted = {
        "ConvertToNumpyConnector": True,
        "NormalizeActionsConnector": config.get("normalize_actions"),
        "ClipActionsConnector": config.get("clip_actions"),
        "ImmutableActionsConnector": True,
    }
    return [(name, None) for name, used in wanted.items() if used]


def _filter_state(stored: Any) -> dict[str, Any]:
    fields = Entries(stored)
    statistics = {
        name: [_encoded(each) for each in _leaves(fields.get(name))]
        for name in ("running_stats", "buffer")
    }
    return {name: fields.get(name) for name in _FILTER_FIELDS} | statistics


def _leaves(nested: Any) -> Iterator[Any]:
    """In the order of `tree.flatten`, which sorts a dict's keys."""
    if isinstance(nested, list | tuple):
        parts = list(nested)
    elif "num_pushes" not in (entries := Entries(nested)):
        parts = [entries[key] for key in sorted(entries, key=scalar)]
    else:
        yield nested
        return
    for part in parts:
        yield from _leaves(part)


def _encoded(running_stat: Any) -> dict[str, Any]:
    return {
        name: encode_array(array) if name != "num_pushes" and (array := as_array(value)) else value
        for name, value in Entries(running_stat).items()
    }


FORCE_CONNECTORS = Transform(
    "connectors",
    _build_connectors,
    does="build connectors from the preprocessor and filter",
    why="connectors can no longer be turned off, and they hold the filter",
).only(stack="old")
