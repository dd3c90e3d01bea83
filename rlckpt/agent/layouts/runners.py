"""Where the new stack keeps the state of env runners' connectors, and when it hands that on.

Read in `Algorithm.get_checkpointable_components`, `set_state` and `restore_from_path`.
"""

from __future__ import annotations

from copy import deepcopy

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.components import RUNNER, Component, Tree, default_runner
from rlckpt.agent.pipeline import PIPELINES
from rlckpt.agent.settings import Settings

_EVALUATOR = "eval_env_runner/"
# Keys of the algorithm's own state. With no local runner, Ray 2.45 and 2.46 save under the first.
_IN_STATE, _EVALUATOR_IN_STATE = "env_runner", "eval_env_runner"


def evaluator(agent: Agent) -> Component:
    """Evaluation's local runner."""
    return Component(agent.raw, _EVALUATOR)


def has_local_runner(config: Settings, remote_ones: str = "num_env_runners") -> bool:
    return bool(config.get("create_local_env_runner", True) or not config.get(remote_ones))


def has_connector_state(agent: Agent) -> bool:
    """Whether training's connectors have learned anything, as a filter does."""
    pieces = (piece for kind in PIPELINES for piece in agent.pipeline(kind).saved_pieces)
    return any(piece.state for piece in pieces) or _is_in_state(agent)


def give_connectors_to_local_runner(agent: Agent, config: Settings) -> None:
    for kind in PIPELINES:
        if (pipeline := agent.pipeline(kind).component).folder != kind.folder:
            pipeline.move(kind.folder)
    if not agent.runner.exists:
        _add_runner(agent, config, RUNNER)


def take_connectors_from_local_runner(agent: Agent) -> None:
    """To where Ray saves them from 2.49 on, if there are only remote runners."""
    for kind in PIPELINES:
        if (pipeline := agent.pipeline(kind).component).folder == kind.folder:
            pipeline.move(f"{pipeline.name}/")


def give_connectors_to_evaluation(agent: Agent, config: Settings) -> None:
    """Unless its runner has a state of its own."""
    if evaluator(agent).exists:
        return
    if _is_in_state(agent):
        agent.state.setdefault(_EVALUATOR_IN_STATE, {})  # It is then given training's.
        return
    for pipeline in (agent.pipeline(kind).component for kind in PIPELINES):
        for name in [name for name in agent.raw.parsed if name.startswith(pipeline.folder)]:
            copy = f"{_EVALUATOR}{pipeline.name}/{name.removeprefix(pipeline.folder)}"
            agent.raw[copy] = deepcopy(agent.raw.entries(name).stored)
    _add_runner(agent, config, _EVALUATOR)


def ask_for_broadcast(agent: Agent) -> None:
    """With this key, however empty, `set_state` sends the local connectors to remote runners."""
    agent.state.setdefault(_IN_STATE, {})


def forget_broadcast(agent: Agent) -> None:
    if _IN_STATE in agent.state and not _is_in_state(agent):
        del agent.state[_IN_STATE]


def _is_in_state(agent: Agent) -> bool:
    return bool(agent.state.get(_IN_STATE))


def _add_runner(agent: Agent, config: Settings, folder: str) -> None:
    label = agent.raw.entries(f"{agent.learner_group.folder}metadata.json")
    tree = Tree(label.get("ray_version"), label.get("ray_commit"))
    kind = config.get("env_runner_cls") or default_runner(config.is_multi_agent)
    tree.add(folder, kind, (), {"config": config.owner}, {})
    tree.replace(agent.raw, [])
