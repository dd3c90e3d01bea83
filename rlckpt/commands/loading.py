"""The few lines of Python that load a checkpoint and act with it."""

from __future__ import annotations

from pathlib import Path

from rlckpt.checkpoint import agent
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.formats.values import show
from rlckpt.upgrade.needs import needs


def loading_code(checkpoint: Checkpoint, folder: Path) -> str:
    """For `checkpoint` as migrated, once it lies in `folder`. Ray wants an absolute path."""
    ids = [policy.id for policy in agent.policies(checkpoint)] or [agent.DEFAULT_POLICY]
    alone = ids == [agent.DEFAULT_POLICY]
    if checkpoint.kind == "module":
        module, kind, name = "core.rl_module.rl_module", "RLModule", "module"
        use = []
    elif checkpoint.kind == "policy":
        module, kind, name = "policy.policy", "Policy", "policy"
        use = []
    else:
        module, kind, name = "algorithms.algorithm", "Algorithm", "algo"
        if agent.stack(checkpoint) == "new":
            use = [f"module = algo.get_module({'' if alone else ascii(ids[0])})"]
        else:
            # The stored config's `explore` wins over the script's, but not over the argument.
            which = "" if alone else f", policy_id={ids[0]!a}"
            use = [f"action = algo.compute_single_action(obs{which}, explore=False)"]
            if (config := checkpoint.config) and (
                config.get("model.use_lstm") or config.get("model.use_attention")
            ):
                use = [f"policy = algo.get_policy({'' if alone else ascii(ids[0])})"]
    reminders = [
        f"# first register the {need.kind} {show(need.name, 60)}"
        for need in needs(checkpoint)
        if need.registered
    ]
    lines = [f"from ray.rllib.{module} import {kind}", "", *reminders]
    return "\n".join([*lines, f"{name} = {kind}.from_checkpoint({str(folder)!r})", *use])
