"""An RLModule, with what its environment runner's connectors do around it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.agent.spaces import Space, read_space
from rlckpt.formats.graph import dig, mapping
from rlckpt.formats.values import name_of
from rlckpt.migrations._new_stack import is_multi_agent, keywords, settings_in
from rlckpt.migrations._pipeline_pieces import PIPELINES, Pipeline
from rlckpt.networks.description import Actor, Filter, Part, UnrecognisedError
from rlckpt.networks.filters import read_filter
from rlckpt.networks.rl_module import OBSERVATION_SHAPE, read_module, require_stock
from rlckpt.networks.spaces import action_parts, parts_of
from rlckpt.networks.weights import stored_arrays
from rlckpt.releases import Release

SQUASH, CAST, MODULE_FILTER = "SquashGreedyActions", "FloatObservations", "FilterByModule"
PREVIOUS_STEP = "AppendPreviousStep"
ADDED = SQUASH, CAST, MODULE_FILTER, PREVIOUS_STEP
"""The connectors that a conversion brings along, as Ray has none like them."""

_FLATTEN, _FILTER = "FlattenObservations", "MeanStdFilter"
_PLUMBING = {
    "AddTimeDimToBatchAndZeroPad",
    *(path.rpartition(".")[2] for pipeline in PIPELINES for path in pipeline.order),
}


def read_actor(checkpoint: Checkpoint, module: agent.Policy, release: Release) -> Actor:
    folder = module.file.rpartition("module_state.")[0].removesuffix("module_state_dir/")
    model = module_recipe(checkpoint, folder.rstrip("/"))
    incoming, outgoing = (_Connectors(checkpoint, pipeline) for pipeline in PIPELINES)
    incoming.require_only(_FLATTEN, _FILTER, CAST, MODULE_FILTER, PREVIOUS_STEP)
    outgoing.require_only(SQUASH)
    space = incoming.observation_space(module) if _FLATTEN in incoming.own else None
    parts = parts_of(space or module.observation_space, sort=True)
    if space is None and OBSERVATION_SHAPE in model:
        parts = [Part((), tuple(model[OBSERVATION_SHAPE]), "<f4")]
    action = action_parts(module.action_space)
    network = read_module(stored_arrays(checkpoint, module), model, parts, action, release)
    notes = []
    if network.kind == "squashed" and SQUASH not in outgoing.own:
        network = replace(network, kind="policy")
        notes.append("as on Ray's new stack, its greedy action is the mean without tanh")
    if checkpoint.config is None:
        notes.append("a lone RLModule has no connectors: nothing is filtered or unsquashed")
    unsquashes, clips = rescaling(checkpoint.config or {})
    return Actor(parts, incoming.filter(module), network, action, unsquashes, clips, notes=notes)


def rescaling(config: Mapping[str, Any], both: bool = False) -> tuple[bool, bool]:
    """Whether actions are unsquashed, and clipped. Only the old stack's connectors do `both`."""
    unsquashes = bool(config.get("normalize_actions"))
    return unsquashes, bool(config.get("clip_actions")) and (both or not unsquashes)


def module_recipe(checkpoint: Checkpoint, folder: str) -> dict[str, Any]:
    """The model config of the module in `folder`, which must be one of Ray's own."""
    prefix = f"{folder}/" * bool(folder)
    constructor = checkpoint.get(prefix + CONSTRUCTOR)
    spec = dig(checkpoint.get(f"{prefix}rl_module_metadata.json"), "module_spec_dict")
    given = keywords(constructor)
    former = (given.get("config"), dig(constructor, "ctor_args_and_kwargs", 0, 0))
    holders = (given, *former, dig(spec, "module_config"))

    def first(*keys: str) -> Any:
        return next(filter(None, (dig(each, key) for each in holders for key in keys)), None)

    kind = dig(constructor, "class") or dig(spec, "module_class")
    require_stock(kind or "an unknown class", first("catalog_class", "catalog_class_path"))
    return dict(settings_in(first("model_config", "model_config_dict")))


class _Connectors:
    """One stored pipeline."""

    def __init__(self, checkpoint: Checkpoint, pipeline: Pipeline) -> None:
        self.checkpoint, self.config = checkpoint, checkpoint.config
        places = (pipeline.folder, pipeline.folder.removeprefix("env_runner/"))
        self.folder = next((each for each in places if each + CONSTRUCTOR in checkpoint), places[0])
        self.constructor = checkpoint.get(self.folder + CONSTRUCTOR)
        self.own: dict[str, dict[Any, Any]] = {}
        """The user's pieces, with their options."""
        if self.config is None:
            return
        if self.config.get(f"add_default_connectors_to_{pipeline.name}_pipeline") is False:
            raise UnrecognisedError(f"has a {pipeline.name} pipeline without Ray's connectors")
        if self.config.get(pipeline.factory):
            self._find_own()

    def _find_own(self) -> None:
        files = self.checkpoint.glob(f"{self.folder}*/{CONSTRUCTOR}")
        stored = [
            (dig(self.checkpoint[n], "class"), (), keywords(self.checkpoint[n])) for n in files
        ]
        pieces = keywords(self.constructor).get("connectors") or stored
        if not pieces:
            raise UnrecognisedError("has connectors of your own, which Ray did not save")
        for piece in pieces:
            path = name_of(dig(piece, 0)) or "an object"
            name = path.rpartition(".")[2]
            if not path.startswith("ray.rllib.connectors.") and name not in ADDED:
                name = f"{path}, of your own"
            if name in self.own:
                raise UnrecognisedError(f"has the connector {name} twice")
            if name not in _PLUMBING:
                self.own[name] = mapping(dig(piece, 2))

    def require_only(self, *known: str) -> None:
        for name, options in self.own.items():
            if name not in known:
                raise UnrecognisedError(f"has the connector {name}")
            if options.get("keys_to_remove"):
                raise UnrecognisedError(f"has a {name} with keys_to_remove")

    def observation_space(self, module: agent.Policy) -> Space | None:
        """What the environment gives."""
        stored = dig(self.constructor, "ctor_args_and_kwargs", 0, 0)
        space = read_space(stored or keywords(self.constructor).get("input_observation_space"))
        if space is None:
            raise UnrecognisedError("flattens an observation space that is not recorded")
        if self.config is None or not is_multi_agent(self.config):
            return space
        if len({str(each) for each in space.parts.values()}) != 1:
            raise UnrecognisedError("flattens by agent, and the agents' spaces differ")
        return next(iter(space.parts.values()))

    def filter(self, module: agent.Policy) -> Filter | None:
        if MODULE_FILTER in self.own:
            state = self._state(MODULE_FILTER).get(module.id)
            return state and read_filter(state)
        if _FILTER not in self.own:
            return None
        states = self._state(_FILTER)
        if len(states) > 1:
            raise UnrecognisedError("has an observation filter for each agent")
        return read_filter(*states.values())

    def _state(self, piece: str) -> dict[Any, Any]:
        own = self.checkpoint.state(f"{self.folder}{piece}/state")
        if state := mapping(own or dig(self.checkpoint.state(f"{self.folder}state"), piece)):
            return state
        raise UnrecognisedError(f"was saved without the state of its {piece}")
