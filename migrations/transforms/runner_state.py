"""Have what connectors learned, such as a filter's statistics, reach every runner."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import runners
from rlckpt.rules import Step

from .metrics import SEPARATOR

_STEPS_OF_ITERATION = f"env_runners{SEPARATOR}num_env_steps_sampled"


def reach_remote_runners(agent: Agent, step: Step) -> None:
    config = agent.config
    is_remote = config and config.get("num_env_runners") and runners.has_local_runner(config)
    if is_remote and runners.has_connector_state(agent):
        runners.ask_for_broadcast(agent)


def reach_evaluation(agent: Agent, step: Step) -> None:
    config, remote_ones = agent.config, "evaluation_num_env_runners"
    if not (config and (config.get("evaluation_interval") or config.get(remote_ones))):
        return
    # With no local runner of its own, evaluation is sent training's state each time.
    if runners.has_local_runner(config, remote_ones) and runners.has_connector_state(agent):
        runners.give_connectors_to_evaluation(agent, config)


def keep_local_runner(agent: Agent, step: Step) -> None:
    if agent.config and not runners.has_local_runner(agent.config):
        for config in agent.holding("create_local_env_runner"):
            config["create_local_env_runner"] = True
        runners.give_connectors_to_local_runner(agent, agent.config)


def add_steps_of_iteration(agent: Agent, step: Step) -> None:
    if agent.config and agent.metrics.exists and not runners.has_local_runner(agent.config):
        unset = dict.fromkeys(("window", "ema_coeff"))
        stat = {"values": [], "reduce": "sum", "clear_on_reduce": True, "_hist": [0] * 3, **unset}
        agent.metrics.setdefault(_STEPS_OF_ITERATION, stat)
