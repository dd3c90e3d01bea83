"""The few lines of Python that load a checkpoint and act with it."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.agent.secrets import display
from rlckpt.agent.settings import DEFAULT_POLICY
from rlckpt.findings import Finding
from rlckpt.store.storage import Location
from rlckpt.upgrade.needs import needs

_LOADERS = {
    "algorithm": ("algorithms.algorithm", "Algorithm", "algo"),
    "policy": ("policy.policy", "Policy", "policy"),
    "module": ("core.rl_module.rl_module", "RLModule", "module"),
}
_SECOND_STEPS = {
    "learner-skipped": "algo.restore({})",
    "env-runners-skipped": "algo.restore({})",
    "env-runners-never-loaded": (
        "algo.workers.sync_weights(from_worker_or_learner_group=algo.learner_group)"
    ),
}
"""By finding: what some releases need before the agent is whole."""


def loading_code(agent: Agent, folder: Location, findings: list[Finding]) -> str:
    """For `checkpoint` as migrated, once it lies in `folder`. Ray wants an absolute path."""
    module, loader, variable = _LOADERS[agent.kind]
    if "marl_module_meta.json" in agent.raw:
        module, loader = "core.rl_module.marl_module", "MultiAgentRLModule"
    lines = [f"from ray.rllib.{module} import {loader}", ""]
    lines += registrations(agent)
    lines.append(f"{variable} = {loader}.from_checkpoint({str(folder)!r})")
    lines += dict.fromkeys(
        _SECOND_STEPS[finding.name].format(repr(str(folder)))
        for finding in findings
        if finding.name in _SECOND_STEPS
    )
    if agent.kind == "algorithm":
        lines.append(_acting(agent))
    return "\n".join(lines)


def registrations(agent: Agent) -> list[str]:
    return [
        f"# First register your {need.kind} {display('', need.name, 60)}, as you did for training."
        for need in needs(agent)
        if need.registered
    ]


def _acting(agent: Agent) -> str:
    ids = [policy.id for policy in agent.policies]
    which = [] if DEFAULT_POLICY in ids else [*map(repr, ids[:1])]
    if agent.stack == "new":
        return f"module = algo.get_module({''.join(which)})"
    # Restoring brings back the stored `explore`, over the script's. The argument beats both.
    arguments = ["obs", *(f"policy_id={each}" for each in which), "explore=False"]
    config = agent.config
    if config and (config.get("model.use_lstm") or config.get("model.use_attention")):
        arguments.insert(1, "state")
        return f"action, state, _ = algo.compute_single_action({', '.join(arguments)})"
    return f"action = algo.compute_single_action({', '.join(arguments)})"
