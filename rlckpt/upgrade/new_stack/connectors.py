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
from rlckpt.migrations._new_stack import keywords
from rlckpt.migrations._pipeline_pieces import FOR_SEVERAL_AGENTS, OWN, PIPELINES, Pipeline
from rlckpt.migrations._pipelines import options_of
from rlckpt.networks.new_stack import CAST, SQUASH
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

# Two steps that Ray has no connector for. Each is the body of one's `__call__`.
_BODIES = {
    # The new stack squashes SAC's sampled actions, but not its greedy one.
    SQUASH: """
            if not explore:
                squash = lambda action, *ids: tanh(action)
                self.foreach_batch_item_change_in_place(batch, "actions", squash)""",
    CAST: """
            for episode in self.single_agent_episode_iterator(episodes):
                image = episode.get_observations(-1).astype("float32")
                episode.set_observations(at_indices=-1, new_data=image)""",
}
_CLASS = """
    class {name}(ConnectorV2):
        def __call__(self, *, batch, episodes, explore=None, **others):{body}
            return batch

    return {name}()"""

Piece = tuple[Any, tuple[()], dict[str, Any]]


def pieces(pipeline: Pipeline, policies: list[Converted], config: NewConfig) -> list[Piece]:
    """Those that Ray ships, from which it rebuilds the pipeline on its own."""
    own = []
    if pipeline is PIPELINES[0]:
        own = [_FLATTEN] * any(each.flattens for each in policies)
        own += [FILTER] * (policies[0].filter is not None)
    paths = [
        path
        for listed in pipeline.order
        for path in (own if listed is OWN else [_PACKAGE + listed])
        if config.multi_agent or not path.endswith(FOR_SEVERAL_AGENTS)
    ]
    view, state = Config(config.entries, ""), filter_state(policies[0])
    return [(kind, (), options_of(kind.name, view, state)) for kind in map(Global.of, paths)]


def filter_state(policy: Converted) -> dict[Any, Any]:
    if (old := policy.filter) is None:
        return {}
    statistics = {
        "num_pushes": old.count,
        "mean_array": encode_array(to_array(old.mean)),
        "std_array": encode_array(to_array(old.squares)),
    }
    state = {
        "shape": to_array(np.array(old.mean.shape, "<i8")).node(),
        "de_mean_to_zero": old.centres,
        "de_std_to_one": old.scales,
        # Ray makes a space of the limit, so it takes no None.
        "clip_by_value": old.clip or np.inf,
        "running_stats": [statistics],
    }
    return {None: state}


def add_factories(
    checkpoint: Checkpoint, policies: list[Converted], step: Step
) -> Iterator[Finding]:
    """A config holds a function that makes the connectors, in bytecode for the target's Python."""
    incoming, outgoing = (
        keywords(checkpoint[each.folder + CONSTRUCTOR])["connectors"] for each in PIPELINES
    )
    own = [piece for piece in incoming if piece[0].name in ("FlattenObservations", "MeanStdFilter")]
    factories = {}
    try:
        if any(each.casts for each in policies):
            factories[PIPELINES[0]] = _own_connector(CAST, incoming, 0, step)
        elif own:
            calls = ", ".join(f"{kind.name}(**options[{n}])" for n, (kind, _, _) in enumerate(own))
            names = {kind.name: kind for kind, _, _ in own} | {"options": [p[2] for p in own]}
            factories[PIPELINES[0]] = _function("env_to_module", f" return [{calls}]", names, step)
        if any(each.actor.network.kind == "squashed" for each in policies):
            factories[PIPELINES[1]] = _own_connector(SQUASH, outgoing, -2, step)
    except NoInterpreterError as error:
        yield error.finding(step.target, CONSTRUCTOR)
    for pipeline, factory in factories.items():
        for config in (each for each in checkpoint.configs if each.complete):
            config[pipeline.factory] = deepcopy(factory)
            yield change(f"{pipeline.factory} makes the agent's connectors", config.file)


def _own_connector(name: str, listed: list[Piece], position: int, step: Step) -> Call:
    names = {
        "ConnectorV2": Global.of(f"{_PACKAGE}connector_v2.ConnectorV2"),
        "tanh": Global("numpy", "tanh"),
    }
    factory = _function(name, _CLASS.format(name=name, body=_BODIES[name]), names, step)
    listed.insert(position, (deepcopy(factory), (), {}))
    return factory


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
