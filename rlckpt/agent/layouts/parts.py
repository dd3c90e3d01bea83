"""Where a program finds the parts of an agent, to load them without their Algorithm."""

from __future__ import annotations

import os
from pathlib import Path

from rlckpt.agent.layouts.algorithm import StoredAlgorithm
from rlckpt.agent.layouts.components import ARGUMENTS, Component
from rlckpt.agent.layouts.policies import Module, WorkerPolicy
from rlckpt.agent.policy import Policy
from rlckpt.agent.settings import Settings
from rlckpt.formats.graph import dig

_TRIAL_CONFIG = "params.pkl"
CONFIG_IN_RECIPE = f'["{ARGUMENTS}"][0][0]'
"""Python that takes the config out of what an Algorithm is built from."""


def is_msgpack(policy: Policy) -> bool:
    return policy.file.endswith((".msgpack", ".msgpck"))


def is_flattened(policy: WorkerPolicy) -> bool:
    """Whether its spec holds a preprocessor's flat space, with the environment's inside."""
    return dig(policy.stored_space("observation_space"), "original_space") is not None


def worker_has_config(algorithm: StoredAlgorithm) -> bool:
    """Of the single files, only Ray 2.0's has."""
    return bool(algorithm.worker.get("policy_config"))


def trial_config_file(algorithm: StoredAlgorithm) -> str | None:
    """Relative to the checkpoint's folder, above which it usually lies."""
    origin = getattr(algorithm.raw.sources.get(_TRIAL_CONFIG), "origin", None)
    root = algorithm.raw.root
    if isinstance(origin, Path) and isinstance(root, Path):
        return Path(os.path.relpath(origin, root)).as_posix()
    return None


def trial_config(algorithm: StoredAlgorithm) -> Settings:
    """What that file holds: often only what differs from the defaults."""
    return Settings(
        algorithm.raw.entries(_TRIAL_CONFIG if _TRIAL_CONFIG in algorithm.raw else None).stored
    )


def reported_config_file(algorithm: StoredAlgorithm) -> str | None:
    """Tune's metadata, where the last result in it holds the whole config."""
    metadata = algorithm.tune_metadata
    return metadata.place if metadata.at("last_result", "config") else None


def container_of(module: Module) -> Component:
    """The multi-agent module that holds it."""
    above = module.component.folder.rstrip("/").rpartition("/")[0]
    return Component(module.component.checkpoint, f"{above}/" * bool(above))


def is_multi_agent_module(algorithm: StoredAlgorithm) -> bool:
    """Whether it is one of those early ones that only their own class loads."""
    return "marl_module_meta.json" in algorithm.raw


def is_for_evaluation(component: Component) -> bool:
    return component.folder.startswith(("eval_env_runner/", "offline_eval_runner/"))


def holds_state(component: Component) -> bool:
    return any(each.state for each in (component, *component.children))
