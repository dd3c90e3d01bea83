"""The connectors that take over from the old stack's preprocessor, filter and distribution."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.pipeline import PACKAGE, PIPELINES, Piece, PipelineKind, options_of
from rlckpt.agent.settings import Settings
from rlckpt.agent.space_objects import space_object
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global
from rlckpt.formats.npy import encode_array
from rlckpt.networks.description import Filter
from rlckpt.networks.new_stack import CAST, MODULE_FILTER, PREVIOUS_COLUMNS, PREVIOUS_STEP, SQUASH
from rlckpt.networks.weights import to_array
from rlckpt.rules import Step, change
from rlckpt.upgrade.new_stack.converted import Converted
from rlckpt.upgrade.new_stack.default_module import DefaultModule
from rlckpt.upgrade.new_stack.embedding import Embedder
from rlckpt.upgrade.new_stack.settings import NewConfig, clips_in_learner

_FLATTEN = f"{PACKAGE}env_to_module.flatten_observations.FlattenObservations"
FILTER = f"{PACKAGE}env_to_module.mean_std_filter.MeanStdFilter"


def pieces(pipeline: PipelineKind, policies: list[Converted], config: NewConfig) -> list[Piece]:
    """Those that Ray ships, from which it rebuilds the pipeline on its own."""
    own = []
    if pipeline is PIPELINES[0]:
        if _rays_connector_flattens(policies):
            own.append(_FLATTEN)
        if policies[0].filter and not filters_by_module(policies, config.multi_agent):
            own.append(FILTER)
    paths = pipeline.paths(own, config.multi_agent)
    view, state = Settings(config.entries), Entries(filter_state(policies, config))
    return [(kind, (), options_of(kind.name, view, state)) for kind in map(Global.of, paths)]


def filters_by_module(policies: list[Converted], is_multi_agent: bool) -> bool:
    """Ray's own filter is for one agent, and from 2.48 on takes no Dict or Tuple."""
    return any(each.filter and (is_multi_agent or each.filter.by_parts) for each in policies)


def filter_state(policies: list[Converted], config: NewConfig) -> dict[Any, Any]:
    by_id = filters_by_module(policies, config.multi_agent)
    return {each.id if by_id else None: _stored(each.filter) for each in policies if each.filter}


def _stored(old: Filter) -> dict[str, Any]:
    statistics = {
        "num_pushes": old.count,
        "mean_array": encode_array(to_array(old.mean)),
        "std_array": encode_array(to_array(old.squares)),
    }
    return {
        "shape": to_array(np.array(old.mean.shape, "<i8")).node(),
        "de_mean_to_zero": old.centres,
        "de_std_to_one": old.scales,
        # Ray makes a space of the limit, so it takes no None.
        "clip_by_value": old.clip or np.inf,
        "running_stats": [statistics],
    }


def add_factories(
    agent: Agent, policies: list[Converted], rescales: bool, step: Step
) -> Iterator[Finding]:
    """A config holds a function that makes the connectors, in bytecode for the target's Python."""
    incoming, outgoing = (agent.pipeline(kind).pieces or [] for kind in PIPELINES)
    several = bool(agent.config and agent.config.is_multi_agent)
    shapes = {each.id: each.filter.mean.shape for each in policies if each.filter}
    fed = {each.id: each.previous_step for each in policies if each.previous_step}
    raw_spaces = {
        each.id: (space_object(each.flat_space), _preprocessor_options(each))
        for each in policies
        if each.flattens and not _rays_connector_flattens(policies)
    }
    width = None if several else policies[0].module_shape[0]
    limits = {each.id: each.reward_clip for each in policies if each.reward_clip}
    code = Embedder(
        step.target,
        shapes=shapes,
        fed=fed,
        raw_spaces=raw_spaces,
        width=width,
        limits=limits,
        rescalings={each.id: each.rescaling for each in policies},
    )

    def added(wanted: dict[str, Any]) -> list[Piece]:
        return [(code[name], (), {}) for name in wanted if wanted[name]]

    shipped = [
        each for each in incoming if each[0].name in ("FlattenObservations", "MeanStdFilter")
    ]
    later = {
        CAST: any(each.casts for each in policies),
        MODULE_FILTER: filters_by_module(policies, several),
        PREVIOUS_STEP: fed,
        PREVIOUS_COLUMNS: any(each.takes_previous_columns for each in policies),
    }
    first = added({"PreprocessByModule": raw_spaces}) + shipped + added(later)
    last = added({SQUASH: any(each.squashes for each in policies), "RescaleByModule": rescales})
    incoming[: len(shipped)], outgoing[-2:-2] = first, last
    for kind, own, listed in zip(PIPELINES, (first, last), (incoming, outgoing), strict=True):
        if own:
            agent.pipeline(kind).set_pieces(listed)
            factory = Embedder(step.target, pieces=own)["make_connectors"]
            for config in agent.complete_configs:
                config[kind.factory] = deepcopy(factory)
                yield change(f"{kind.factory} makes the agent's connectors")
    for_learning = {
        "ClipRewards": limits and clips_in_learner(agent),
        "AddNextObservations": any(each.takes_next_observations for each in policies),
    }
    if own := added(for_learning):
        factory = Embedder(step.target, pieces=own)["make_connectors"]
        for config in agent.complete_configs:
            config["_learner_connector"] = deepcopy(factory)
            yield change("_learner_connector makes the learner's connectors")


def _rays_connector_flattens(policies: list[Converted]) -> bool:
    """It flattens for all agents alike, in the order of the keys."""
    are_flat = all(isinstance(each, DefaultModule) and not each.is_image for each in policies)
    return are_flat and any(each.flattens for each in policies)


def _preprocessor_options(policy: Converted) -> dict[str, Any]:
    model = Entries(policy.around.config["model"])
    return {key: model[key] for key in ("dim", "grayscale", "zero_mean") if key in model}
