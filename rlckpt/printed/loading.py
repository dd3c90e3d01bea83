"""The few lines of Python that load a checkpoint and act with it."""

from __future__ import annotations

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.secrets import display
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


def loading_code(checkpoint: Checkpoint, folder: Location, findings: list[Finding]) -> str:
    """For `checkpoint` as migrated, once it lies in `folder`. Ray wants an absolute path."""
    module, loader, variable = _LOADERS[checkpoint.kind]
    if "marl_module_meta.json" in checkpoint:
        module, loader = "core.rl_module.marl_module", "MultiAgentRLModule"
    lines = [f"from ray.rllib.{module} import {loader}", ""]
    lines += registrations(checkpoint)
    lines.append(f"{variable} = {loader}.from_checkpoint({str(folder)!r})")
    lines += dict.fromkeys(
        _SECOND_STEPS[finding.name].format(repr(str(folder)))
        for finding in findings
        if finding.name in _SECOND_STEPS
    )
    if checkpoint.kind == "algorithm":
        lines.append(_acting(checkpoint))
    return "\n".join(lines)


def registrations(checkpoint: Checkpoint) -> list[str]:
    return [
        f"# First register your {need.kind} {display('', need.name, 60)}, as you did for training."
        for need in needs(checkpoint)
        if need.registered
    ]


def _acting(checkpoint: Checkpoint) -> str:
    ids = [policy.id for policy in agent.policies(checkpoint)]
    which = [] if agent.DEFAULT_POLICY in ids else [*map(repr, ids[:1])]
    if agent.stack(checkpoint) == "new":
        return f"module = algo.get_module({''.join(which)})"
    # Restoring brings back the stored `explore`, over the script's. The argument beats both.
    arguments = ["obs", *(f"policy_id={each}" for each in which), "explore=False"]
    config = checkpoint.config
    if config and (config.get("model.use_lstm") or config.get("model.use_attention")):
        arguments.insert(1, "state")
        return f"action, state, _ = algo.compute_single_action({', '.join(arguments)})"
    return f"action = algo.compute_single_action({', '.join(arguments)})"
