"""Acting as an RLModule does, on the new stack."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import parts
from rlckpt.agent.layouts.policies import Module
from rlckpt.agent.pipeline import PIPELINES, input_space
from rlckpt.agent.settings import Settings
from rlckpt.agent.spaces import Space
from rlckpt.formats.graph import Global, walk
from rlckpt.networks.new_stack import own_container
from rlckpt.printed.serving import Reward, Serving, UnservableError, is_rays_module, rescaling
from rlckpt.releases import Release

_ARRAYS_IN_TORCH_FILES = (2, 12), (2, 33)
_SPACES_ON_THE_MODULE = (2, 38)
_BATCH_BY_THAT_NAME = (2, 36)
_CONNECTORS_TAKE_SPACES = (2, 45)


def module_serving(
    agent: Agent, module: Module, algorithm: str | None, release: Release
) -> Serving:
    config, space = agent.config, module.action_space
    if algorithm == "DreamerV3" and config and config.get("env_runner_cls"):
        raise UnservableError(
            "acts through an env runner of DreamerV3's own",
            "load the Algorithm, with its environment",
        )
    kinds = {part.kind for part in space.leaves} if space else set()
    first, end = _ARRAYS_IN_TORCH_FILES
    container = parts.container_of(module)
    is_shared = bool(own_container(module))
    connects = config and (algorithm == "DreamerV3" or is_shared or _has_own_connectors(config))
    in_container = config.is_multi_agent if config and connects else is_shared
    values: dict[str, Any] = {
        "folder": (container if in_container else module.component).folder,
        "in_container": in_container,
        "recipe_file": None if in_container else _own_recipe(module),
        "has_weights": bool(module.weights),
        "spaces_in_config": release.version.release < _SPACES_ON_THE_MODULE,
        "stores_arrays_with_torch": agent.framework == "torch"
        and first <= release.version.release < end,
        "has_choices": agent.framework == "torch" and "MultiDiscrete" in kinds,
    }
    if config and connects:
        return _with_connectors(agent, config, module, release, values)
    values |= {
        "rescaling": rescaling(config or {}, module),
        "remembers": not is_rays_module(module) or any("lstm" in name for name in module.weights),
        "is_nested": not all(each and not each.parts for each in _observed(agent, module)),
    }
    alone = ["a lone RLModule has no connectors: nothing is filtered or unsquashed"]
    return Serving("module_alone", values, notes=[] if config else alone)


def _own_recipe(module: Module) -> str | None:
    """The file of arguments, if the class is the user's and may not take them all."""
    is_own = not (module.class_name or "").startswith("ray.rllib.")
    file = module.component.file
    has_extra = "learner_only" in module.component.keywords and not parts.is_msgpack(module)
    return file if is_own and has_extra else None


def _observed(agent: Agent, module: Module) -> Iterator[Space | None]:
    """A module's spec may name only a part of what the environment gives."""
    yield module.observation_space
    if agent.config and not agent.config.is_multi_agent:
        yield from filter(None, (input_space(each.component) for each in agent.pipelines[:1]))


def _has_own_connectors(config: Settings) -> bool:
    return any(config.get(kind.factory) or config.get(kind.switch) is False for kind in PIPELINES)


def _with_connectors(
    agent: Agent, config: Settings, module: Module, release: Release, values: dict[str, Any]
) -> Serving:
    stored = {
        each.kind: each.component
        for each in agent.pipelines
        if not parts.is_for_evaluation(each.component)
    }
    incoming, minor = stored.get(PIPELINES[0]), release.version.release
    made = {node.name for node in walk(config.get(PIPELINES[0].factory)) if type(node) is Global}
    if "MeanStdFilter" in made and not (incoming and parts.holds_state(incoming)):
        raise UnservableError(
            "has an observation filter whose statistics Ray did not save",
            "train on under Ray 2.33 or later, which saves them, and export that",
        )
    has_spaces = incoming and incoming.args and input_space(incoming)
    names = dict(zip(PIPELINES, ("to_module", "to_env"), strict=True))
    values |= {
        "is_multi_agent": config.is_multi_agent,
        "config_file": config.file,
        "config_is_state": config.owner is None,
        "has_components": agent.learner_group.exists,
        "spaces_file": incoming.file if incoming and has_spaces else None,
        "stored_pipelines": {
            names[kind]: each.folder for kind, each in stored.items() if parts.holds_state(each)
        },
        "takes_spaces": minor >= _CONNECTORS_TAKE_SPACES,
        "batch": "batch" if minor >= _BATCH_BY_THAT_NAME else "data",
    }
    # Where the environment's space is not stored, the module's serves, unless a piece changes it.
    changes_space = "FlattenObservations" in made or (not incoming and bool(made))
    values["asks_for_space"] = not has_spaces and changes_space
    values["has_agents"] = bool(has_spaces) and config.is_multi_agent
    notes, arguments = [], ""
    if values["asks_for_space"]:
        arguments = "observation_space=observation_space"
        notes.append("the environment's observation space was not saved, so Agent() asks for it")
    if values["has_agents"]:
        notes.append("connectors work by agent: Agent(agent_id=...) plays another than the first")
    reward = _reward(module.model_config)
    return Serving("module_with_connectors", values, reward, arguments, notes, takes_info=True)


def _reward(model: Mapping[str, Any]) -> Reward:
    return "needed" if model.get("use_lstm") and model.get("lstm_use_prev_reward") else "offered"
