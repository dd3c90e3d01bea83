"""Acting as an RLModule does, on the new stack."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import parts
from rlckpt.agent.layouts.policies import Module
from rlckpt.agent.pipeline import PIPELINES, input_space
from rlckpt.agent.settings import Settings
from rlckpt.formats.graph import Global, walk
from rlckpt.formats.values import name_of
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
    choices = space.array("nvec") if space and agent.framework == "torch" else None
    first, end = _ARRAYS_IN_TORCH_FILES
    values: dict[str, Any] = {
        "folder": module.component.folder,
        "spaces_in_config": release.version.release < _SPACES_ON_THE_MODULE,
        "stores_arrays_with_torch": agent.framework == "torch"
        and first <= release.version.release < end,
        "choices": choices and choices.flat(),
    }
    if config and (algorithm == "DreamerV3" or _has_own_steps(config, module)):
        return _with_connectors(agent, config, module, release, values)
    values |= {
        "rescaling": rescaling(config or {}, module),
        "remembers": not is_rays_module(module) or any("lstm" in name for name in module.weights),
        "is_nested": not module.observation_space or bool(module.observation_space.parts),
    }
    alone = ["a lone RLModule has no connectors: nothing is filtered or unsquashed"]
    return Serving("module_alone", values, notes=[] if config else alone)


def _has_own_steps(config: Settings, module: Module) -> bool:
    """Whether more than Ray's default connectors lie between the environment and the module."""
    together = name_of(parts.container_of(module).stored_class) or "ray.rllib.core."
    return not together.startswith("ray.rllib.core.") or any(
        config.get(kind.factory) or config.get(kind.switch) is False for kind in PIPELINES
    )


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
        "folder": (
            parts.container_of(module) if config.is_multi_agent else module.component
        ).folder,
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
    return Serving("module_with_connectors", values, _reward(module.model_config), arguments, notes)


def _reward(model: Mapping[str, Any]) -> Reward:
    return "needed" if model.get("use_lstm") and model.get("lstm_use_prev_reward") else "offered"
