"""Agents that learn from recorded files, which Ray 2.41 and later restore badly."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.settings import Settings
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global
from rlckpt.rules import Step, change

_IDLE_ENV = "ray.rllib.examples.envs.classes.random_env.RandomEnv"


def give_runner(agent: Agent, step: Step) -> Iterator[Finding]:
    """The runner is never asked for samples, but it does need an environment."""
    for config in agent.complete_configs:
        if not config.is_offline:
            continue
        config["_is_online"] = True
        yield change("start an idle environment runner; it still learns offline", name="_is_online")
        if not config.get("env"):
            config["env"], config["env_config"] = deepcopy(_environment(agent, config))
            yield change("give that runner an environment with the agent's spaces", name="env")


def _environment(agent: Agent, config: Settings) -> tuple[Any, Any]:
    evaluation = config.part("evaluation_config")
    if env := evaluation.get("env"):
        return env, evaluation.get("env_config") or config.get("env_config", {})
    # A runner's module gets what its own connectors put out, and not the learner's.
    given = config if config.get("_env_to_module_connector") else agent.policies[0].arguments
    return Global.of(_IDLE_ENV), {key: given[key] for key in ("observation_space", "action_space")}
