"""The few lines of Python that load a checkpoint."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import parts
from rlckpt.agent.secrets import display
from rlckpt.findings import Finding
from rlckpt.printed.serving_policy import PolicyTraits
from rlckpt.store.storage import Location, Remote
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
    """For `agent` as migrated, once it lies in `folder`. Ray wants an absolute path."""
    imports, lines, path = [], [], repr(str(folder))
    if isinstance(folder, Remote):
        imports += ["import tempfile", "import pyarrow.fs"]
        lines.append("folder = tempfile.mkdtemp()  # Ray loads only a local folder whole")
        lines.append(f"pyarrow.fs.copy_files({path}, folder)")
        path = "folder"
    if agent.framework == "tf2":
        imports.append("import tensorflow as tf")
        lines.append("tf.compat.v1.enable_eager_execution()")
    lines += registrations(agent)
    if agent.single_file:
        lines.append("# First build algo, as you did for training.")
        lines.append(f"algo.restore({path} + {'/' + agent.single_file!r})")
    else:
        module, loader, variable = _LOADERS[agent.kind]
        if parts.is_multi_agent_module(agent):
            module, loader = "core.rl_module.marl_module", "MultiAgentRLModule"
        imports.append(f"from ray.rllib.{module} import {loader}")
        arguments = ", ".join([path, *_lost_mapping(agent)])
        lines.append(f"{variable} = {loader}.from_checkpoint({arguments})")
    steps = (_SECOND_STEPS.get(finding.name, "").format(path) for finding in findings)
    lines += dict.fromkeys(filter(None, steps))
    return "\n".join([*imports, *[""] * bool(imports), *lines, *_acting(agent)])


def registrations(agent: Agent) -> list[str]:
    return [
        f"# First register your {need.kind} {display('', need.name, 60)}, as you did for training."
        for need in needs(agent)
        if need.registered
    ]


def _lost_mapping(agent: Agent) -> Iterator[str]:
    """The old stack's msgpack holds no functions, so Ray asks for this one."""
    policies = agent.worker_policies
    if agent.kind == "algorithm" and policies and parts.is_msgpack(policies[0]):
        only = f"lambda *args, **kwargs: {policies[0].id!r}"
        yield f"policy_mapping_fn={'your_mapping_fn' if policies[1:] else only}"


def _acting(agent: Agent) -> Iterator[str]:
    """Ray's one-line way to act, for the few agents for which it gives the trained action."""
    if agent.kind != "algorithm" or agent.single_file or not agent.worker_policies:
        return
    policy = agent.worker_policies[0]
    traits = PolicyTraits(policy, agent.config or {})
    rescaling = ("normalize_actions", "clip_actions")
    is_plain = all(traits.config.get(key) == agent.setting(key) for key in rescaling)
    skips_steps = (traits.has_filter and traits.connectors) or traits.config.get("observation_fn")
    if is_plain and not (traits.remembers or skips_steps):
        which = f"policy_id={policy.id!r}, " * bool(agent.config and agent.config.is_multi_agent)
        # Restoring brings back the stored `explore`, over the script's. The argument beats both.
        yield f"action = algo.compute_single_action(obs, {which}explore=False)"
