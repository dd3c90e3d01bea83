"""Have what connectors learned, such as a filter's statistics, reach every runner."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import runners
from rlckpt.rules import Step

from .metrics import SEPARATOR

_IN_FLIGHT = "max_requests_in_flight_per_env_runner"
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


def make_room_for_weights(agent: Agent, step: Step) -> None:
    """`EnvRunnerGroup.sync_weights` skips a runner that is still busy with its first weights."""
    # IMPALA and APPO pace their sampling by this limit, and send weights again and again.
    if agent.setting("num_env_runners") and step.algorithm not in ("IMPALA", "APPO"):
        for config in agent.complete_configs:
            if config.get(_IN_FLIGHT) == 1:
                config[_IN_FLIGHT] = 2


def reach_remote_evaluation(agent: Agent, step: Step) -> None:
    """`Algorithm.evaluate` sends weights and then connectors. One call too many is dropped."""
    if not (agent.setting("evaluation_num_env_runners") and runners.has_connector_state(agent)):
        return
    for config in agent.complete_configs:
        limit = config.get(f"evaluation_config.{_IN_FLIGHT}", config.get(_IN_FLIGHT))
        if limit == 1 and not config.get("in_evaluation"):
            config[f"evaluation_config.{_IN_FLIGHT}"] = 2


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
