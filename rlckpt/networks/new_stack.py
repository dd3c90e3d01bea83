"""An RLModule, with what its environment runner's connectors do around it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.parts import container_of
from rlckpt.agent.layouts.policies import Module
from rlckpt.agent.pipeline import PIPELINES, PipelineKind, input_space
from rlckpt.agent.policy import Policy
from rlckpt.agent.spaces import Space
from rlckpt.formats.values import name_of
from rlckpt.networks.description import Actor, Filter, IncompleteError, Part, UnrecognisedError
from rlckpt.networks.filters import read_filter, whole
from rlckpt.networks.rl_module import OBSERVATION_SHAPE, read_module, require_stock
from rlckpt.networks.spaces import action_parts, parts_of
from rlckpt.networks.weights import stored_arrays
from rlckpt.releases import Release

SQUASH, CAST, MODULE_FILTER = "SquashGreedyActions", "FloatObservations", "FilterByModule"
PREVIOUS_STEP = "AppendPreviousStep"
PREVIOUS_COLUMNS = "AddPreviousStep"  # which no default module reads
ADDED = SQUASH, CAST, MODULE_FILTER, PREVIOUS_STEP, PREVIOUS_COLUMNS
"""The connectors that a conversion brings along, as Ray has none like them."""

_FLATTEN, _FILTER = "FlattenObservations", "MeanStdFilter"
_PLUMBING = {
    "AddTimeDimToBatchAndZeroPad",
    *(path.rpartition(".")[2] for pipeline in PIPELINES for path in pipeline.order),
}


def read_actor(agent: Agent, module: Policy, release: Release) -> Actor:
    model = module_recipe(module)
    if container := own_container(module):
        raise UnrecognisedError(f"is called through {container}")
    incoming, outgoing = (_Connectors(agent, pipeline) for pipeline in PIPELINES)
    incoming.require_only(_FLATTEN, _FILTER, CAST, MODULE_FILTER, PREVIOUS_STEP, PREVIOUS_COLUMNS)
    outgoing.require_only(SQUASH)
    space = incoming.observation_space(module) if _FLATTEN in incoming.own else None
    parts = parts_of(space or module.observation_space, sort=True)
    if space is None and OBSERVATION_SHAPE in model:
        parts = [Part((), tuple(model[OBSERVATION_SHAPE]), "<f4")]
    action = action_parts(module.action_space)
    network = read_module(stored_arrays(module), model, parts, action, release)
    notes = []
    if network.kind == "squashed" and SQUASH not in outgoing.own:
        network = replace(network, kind="policy")
        notes.append("as on Ray's new stack, its greedy action is the mean without tanh")
    if agent.config is None:
        notes.append("a lone RLModule has no connectors: nothing is filtered or unsquashed")
    unsquashes, clips = rescaling(agent.config or {})
    normalizer = whole(incoming.filter(module))
    return Actor(parts, normalizer, network, action, unsquashes, clips, notes=notes)


def rescaling(config: Mapping[str, Any], both: bool = False) -> tuple[bool, bool]:
    """Whether actions are unsquashed, and clipped. Only the old stack's connectors do `both`."""
    unsquashes = bool(config.get("normalize_actions"))
    return unsquashes, bool(config.get("clip_actions")) and (both or not unsquashes)


def own_container(module: Policy) -> str | None:
    """The user's MultiRLModule, which may do anything around the modules that it holds."""
    if not (isinstance(module, Module) and module.component.folder):
        return None
    name = name_of(container_of(module).stored_class)
    return None if not name or name.startswith("ray.rllib.core.") else name


def module_recipe(module: Policy) -> dict[str, Any]:
    """The model config of a module, which must be one of Ray's own."""
    require_stock(module.stored_class or "an unknown class", module.catalog)
    return {**module.model_config}


class _Connectors:
    """One stored pipeline."""

    def __init__(self, agent: Agent, kind: PipelineKind) -> None:
        self.config, self.pipeline = agent.config, agent.pipeline(kind)
        self.own: dict[str, Entries] = {}
        """The user's pieces, with their options."""
        if agent.setting(kind.switch) is False:
            raise UnrecognisedError(f"has a {kind.name} pipeline without Ray's connectors")
        if agent.setting(kind.factory):
            self._find_own()

    def _find_own(self) -> None:
        saved = [
            (each.stored_class, (), each.keywords.stored) for each in self.pipeline.saved_pieces
        ]
        pieces = self.pipeline.pieces or saved
        if not pieces:
            raise IncompleteError("has connectors of your own, which Ray did not save")
        for stored, _, options in pieces:
            path = name_of(stored) or "an object"
            name = path.rpartition(".")[2]
            if not path.startswith("ray.rllib.connectors.") and name not in ADDED:
                name = f"{path}, of your own"
            if name in self.own:
                raise UnrecognisedError(f"has the connector {name} twice")
            if name not in _PLUMBING:
                self.own[name] = Entries(options)

    def require_only(self, *known: str) -> None:
        for name, options in self.own.items():
            if name not in known:
                raise UnrecognisedError(f"has the connector {name}")
            if options.get("keys_to_remove"):
                raise UnrecognisedError(f"has a {name} with keys_to_remove")

    def observation_space(self, module: Policy) -> Space | None:
        """What the environment gives."""
        space = input_space(self.pipeline.component)
        if space is None:
            raise UnrecognisedError("flattens an observation space that is not recorded")
        if self.config is None or not self.config.is_multi_agent:
            return space
        if len({str(each) for each in space.parts.values()}) != 1:
            raise UnrecognisedError("flattens by agent, and the agents' spaces differ")
        return next(iter(space.parts.values()))

    def filter(self, module: Policy) -> Filter | None:
        if MODULE_FILTER in self.own:
            state = self._state(MODULE_FILTER).get(module.id)
            return state and read_filter(state)
        if _FILTER not in self.own:
            return None
        states = self._state(_FILTER)
        if len(states) > 1:
            raise UnrecognisedError("has an observation filter for each agent")
        return read_filter(*states.values())

    def _state(self, piece: str) -> Entries:
        if state := self.pipeline.state_of(piece):
            return state
        raise IncompleteError(f"was saved without the state of its {piece}")
