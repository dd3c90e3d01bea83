"""Up to Ray 2.52 a single agent's env runner and its learner could build different networks.

Given an RLModuleSpec with a model config of its own, the learner filled the gaps in it from the
algorithm's, and the runner from the catalog's defaults. Weights that did not fit were skipped.
"""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.settings import DEFAULT_POLICY
from rlckpt.findings import Finding
from rlckpt.formats.values import same, show
from rlckpt.rules import Step, loss

# Options that could differ without an error, with the catalog's default and the weights affected.
_OPTIONS = {
    "fcnet_activation": ("tanh", "*encoder.*net.mlp.*"),
    "conv_activation": ("relu", "*encoder.*.cnn.*"),
    "head_fcnet_activation": ("relu", "pi.net.mlp.2.*"),
    "vf_share_layers": (True, "encoder.actor_encoder.*"),
}


def report_other_network(agent: Agent, step: Step) -> Iterator[Finding]:
    config = agent.config
    if config is None or config.is_multi_agent or config.is_offline:
        return
    spec = config.part("_rl_module_spec")
    own = (spec.part("rl_module_specs", DEFAULT_POLICY) or spec).get("model_config")
    for module in agent.policies:
        if module.id != DEFAULT_POLICY or not isinstance(own, dict):
            continue
        learned = module.model_config
        for key, (default, affected) in _OPTIONS.items():
            differs = key not in own and not same(learned.get(key, default), default)
            if differs and fnmatch.filter(module.weights, affected):
                yield loss(
                    f"the agent acted with {key}={show(default)} but learned with "
                    f"{show(learned[key], 40)}, and will now act as it learned",
                    hint="evaluate it again after migrating, or migrate --to 2.52",
                )
