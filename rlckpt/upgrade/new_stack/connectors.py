"""The connectors that take over from the old stack's preprocessor, filter and distribution."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.config import Config
from rlckpt.checkpoint.layout import CONSTRUCTOR
from rlckpt.findings import Finding
from rlckpt.formats.bytecode.code import Code
from rlckpt.formats.code_objects import write_code
from rlckpt.formats.graph import Call, Global
from rlckpt.formats.npy import encode_array
from rlckpt.migrations._new_stack import is_multi_agent, keywords
from rlckpt.migrations._pipeline_pieces import FOR_SEVERAL_AGENTS, OWN, PIPELINES, Pipeline
from rlckpt.migrations._pipelines import options_of
from rlckpt.networks.description import Filter
from rlckpt.networks.new_stack import CAST, MODULE_FILTER, SQUASH
from rlckpt.networks.weights import to_array
from rlckpt.rules import Step, change
from rlckpt.upgrade.new_stack.policies import Converted
from rlckpt.upgrade.new_stack.settings import NewConfig
from rlckpt.upgrade.python.translation import NoInterpreterError, compile_for

_PACKAGE = "ray.rllib.connectors."
FILTER = f"{_PACKAGE}env_to_module.mean_std_filter.MeanStdFilter"
_FLATTEN = f"{_PACKAGE}env_to_module.flatten_observations.FlattenObservations"
_CLOUDPICKLE = "ray.cloudpickle.cloudpickle"
_MODULE = "converted_connectors"

# Functions that each make a connector which Ray lacks. They are stored in the checkpoint.
_SOURCES = {
    # The new stack squashes SAC's sampled actions, but not its greedy one.
    SQUASH: """
    class SquashGreedyActions(ConnectorV2):
        def __call__(self, *, batch, explore=None, **others):
            if not explore:
                squash = lambda action, *ids: tanh(action)
                self.foreach_batch_item_change_in_place(batch, "actions", squash)
            return batch

    return SquashGreedyActions()""",
    CAST: """
    class FloatObservations(ConnectorV2):
        def __call__(self, *, batch, episodes, **others):
            for episode in self.single_agent_episode_iterator(episodes):
                image = episode.get_observations(-1).astype("float32")
                episode.set_observations(at_indices=-1, new_data=image)
            return batch

    return FloatObservations()""",
    # Ray's has a filter for each agent. The old stack had one for each policy.
    MODULE_FILTER: """
    class FilterByModule(MeanStdFilter):
        def __call__(self, *, batch, episodes, **others):
            if self._filters is None:
                self._init_new_filters()
            for episode in self.single_agent_episode_iterator(episodes):
                if episode.module_id in shapes:
                    raw = episode.get_observations(-1)
                    seen = self._filters[episode.module_id](raw, update=self._update_stats)
                    episode.set_observations(at_indices=-1, new_data=seen)
            return batch

        def _init_new_filters(self):
            self._filters = {key: Filter(array(shapes[key]), clip=None) for key in shapes}

        def merge_states(self, states):
            for key in shapes:
                MeanStdFilter.merge_states(self, [{key: state[key]} for state in states])
            return self.get_state()

    return FilterByModule(multi_agent=True, clip_by_value=float("inf"))""",
}
_NAMES = {
    "ConnectorV2": f"{_PACKAGE}connector_v2.ConnectorV2",
    "MeanStdFilter": FILTER,
    "Filter": "ray.rllib.utils.filter.MeanStdFilter",
    "array": "numpy.array",
    "tanh": "numpy.tanh",
}

Piece = tuple[Any, tuple[()], dict[str, Any]]


def pieces(pipeline: Pipeline, policies: list[Converted], config: NewConfig) -> list[Piece]:
    """Those that Ray ships, from which it rebuilds the pipeline on its own."""
    own = []
    if pipeline is PIPELINES[0]:
        own = [_FLATTEN] * any(each.flattens for each in policies)
        own += [FILTER] * (policies[0].filter is not None and not config.multi_agent)
    paths = [
        path
        for listed in pipeline.order
        for path in (own if listed is OWN else [_PACKAGE + listed])
        if config.multi_agent or not path.endswith(FOR_SEVERAL_AGENTS)
    ]
    view, state = Config(config.entries, ""), filter_state(policies, config)
    return [(kind, (), options_of(kind.name, view, state)) for kind in map(Global.of, paths)]


def filter_state(policies: list[Converted], config: NewConfig) -> dict[Any, Any]:
    return {
        each.id if config.multi_agent else None: _stored(each.filter)
        for each in policies
        if each.filter
    }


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
    checkpoint: Checkpoint, policies: list[Converted], step: Step
) -> Iterator[Finding]:
    """A config holds a function that makes the connectors, in bytecode for the target's Python."""
    incoming, outgoing = (
        keywords(checkpoint[each.folder + CONSTRUCTOR])["connectors"] for each in PIPELINES
    )
    shapes = {each.id: each.filter.mean.shape for each in policies if each.filter}

    def added(name: str) -> Piece:
        used = {key: Global.of(path) for key, path in _NAMES.items() if key in _SOURCES[name]}
        return _function(name, _SOURCES[name], {**used, "shapes": shapes}, step), (), {}

    try:
        first = [
            each for each in incoming if each[0].name in ("FlattenObservations", "MeanStdFilter")
        ]
        shipped, last = len(first), []
        if any(each.casts for each in policies):
            first.append(added(CAST))
        if shapes and checkpoint.config and is_multi_agent(checkpoint.config):
            first.append(added(MODULE_FILTER))
        if any(each.actor.network.kind == "squashed" for each in policies):
            last.append(added(SQUASH))
        incoming[:shipped], outgoing[-2:-2] = first, last
        for pipeline, own in zip(PIPELINES, (first, last), strict=True):
            yield from _set_factory(checkpoint, pipeline, own, step) if own else ()
    except NoInterpreterError as error:
        yield error.finding(step.target, CONSTRUCTOR)


def _set_factory(
    checkpoint: Checkpoint, pipeline: Pipeline, own: list[Piece], step: Step
) -> Iterator[Finding]:
    calls = ", ".join(f"pieces[{n}][0](**pieces[{n}][2])" for n in range(len(own)))
    factory = _function(pipeline.name, f" return [{calls}]", {"pieces": own}, step)
    for config in [each for each in checkpoint.configs if each.complete]:
        config[pipeline.factory] = deepcopy(factory)
        yield change(f"{pipeline.factory} makes the agent's connectors", config.file)


def _function(name: str, body: str, names: dict[str, Any], step: Step) -> Call:
    """A function by value, as Ray's cloudpickle would store it. Releases pass 1 or 3 arguments."""
    tree: Any = ast.parse(f"def f(env, spaces, device):{body}").body[0]
    blank = Code.from_arguments([0, 0, 0, 0, 0, b"", (), (), (), "", "", 1, b"", (), ()])
    code = compile_for(step.target, tree, replace(blank, name=name, filename=f"<{_MODULE}>"))
    constructor = Call(Global(_CLOUDPICKLE, "_builtin_type"), ("CodeType",))
    arguments = (write_code(code, constructor), {"__name__": _MODULE}, None, None, None)
    function = Call(Global(_CLOUDPICKLE, "_make_function"), arguments)
    attributes: dict[str, Any] = {
        "__name__": name,
        "__qualname__": name,
        "__module__": _MODULE,
        "__defaults__": (None, None, None),
        "__closure__": None,
        "_cloudpickle_submodules": [],
        "__globals__": names,
    }
    setter = Global(_CLOUDPICKLE, "_function_setstate")
    function.effects = [Call(setter, (function, ({}, attributes)))]
    return function
