"""Where a checkpoint says which algorithm it is of."""

from __future__ import annotations

from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.algorithm import SAMPLED
from rlckpt.agent.layouts.components import Component
from rlckpt.agent.layouts.configs import spec_field
from rlckpt.agent.layouts.roster import in_configs
from rlckpt.formats.graph import Call, Global, mapping

_STEP_KEYS = {SAMPLED: f"env_runners--{SAMPLED}", (SAMPLED,): ("env_runners", SAMPLED)}
_CLASS_KEYS = ("algo_class", "trainer_class")


def store_algorithm(agent: Agent, algorithm: str, config: str) -> None:
    """Name these two classes, by their dotted names, in the place of whichever it names."""
    if (top := Component(agent.raw, "")).exists:
        top.set_class(Global.of(algorithm))
    elif stored := agent.state.get("algorithm_class"):
        agent.state["algorithm_class"] = _like(stored, algorithm)
    for each in agent.complete_configs:
        fields = Entries(each.entries.stored, each.entries.file, "names")
        for key, path in (*((key, algorithm) for key in _CLASS_KEYS), ("class", config)):
            if fields.get(key):
                fields[key] = _like(fields[key], path)
        if each.owner and fields.file:
            former, each.owner.func = each.owner.func, Global.of(config)
            fields.file.record("names", "config", former, each.owner.func)


def forget_policy_class(agent: Agent, policy_id: str) -> None:
    """In the configs' specs, so that Ray builds the algorithm's own."""
    for holder, key in [*in_configs(agent, "policies")]:
        spec: Any = mapping(holder[key]).get(policy_id)
        if spec_field(spec, "policy_class") is None:
            continue
        if isinstance(spec, Call):
            holder.part(key, policy_id)["policy_class"] = None
        else:
            holder.part(key)[policy_id] = (None, *spec[1:])


def count_steps_as_sampled(agent: Agent) -> None:
    """An offline algorithm's total stands at the top, where it would hide the env runners'."""
    for old, new in _STEP_KEYS.items():
        if old in agent.metrics and agent.runner.exists:
            agent.metrics.move(old, new)
            if "is_leaf" in (total := agent.metrics.part(new)):  # from Ray 2.53 on
                total.update(is_leaf=False, latest_merged=0.0)  # Runners' counts are merged in.
            agent.runner.state[SAMPLED] = agent.env_steps or 0


def _like(stored: object, path: str) -> Global | str:
    """In msgpack, a class is given as text."""
    return path if isinstance(stored, str) else Global.of(path)
