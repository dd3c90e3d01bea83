"""Up to Ray 2.52 a single agent's env runner and its learner could build different networks.

Given an RLModuleSpec with a model config of its own, the learner filled the gaps in it from the
algorithm's, and the runner from the catalog's defaults. Weights that did not fit were skipped.
"""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import dig
from rlckpt.formats.values import same, show
from rlckpt.rules import Step, loss

from ._new_stack import is_multi_agent, is_offline, module_keywords, settings_in

# Options that could differ without an error, with the catalog's default and the weights affected.
_OPTIONS = {
    "fcnet_activation": ("tanh", "*encoder.*net.mlp.*"),
    "conv_activation": ("relu", "*encoder.*.cnn.*"),
    "head_fcnet_activation": ("relu", "pi.net.mlp.2.*"),
    "vf_share_layers": (True, "encoder.actor_encoder.*"),
}


def report_other_network(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    config = checkpoint.config
    if config is None or is_multi_agent(config) or is_offline(config):
        return
    spec = config.get("_rl_module_spec")
    own = dig(dig(spec, "rl_module_specs", agent.DEFAULT_POLICY) or spec, "model_config")
    for module in agent.policies(checkpoint):
        if module.id != agent.DEFAULT_POLICY or not isinstance(own, dict):
            continue
        learned = settings_in(module_keywords(checkpoint, module).get("model_config"))
        for key, (default, affected) in _OPTIONS.items():
            differs = key not in own and not same(learned.get(key, default), default)
            if differs and fnmatch.filter(module.weights, affected):
                yield loss(
                    f"the agent acted with {key}={show(default)} but learned with "
                    f"{show(learned[key], 40)}, and will now act as it learned",
                    hint="evaluate it again after migrating, or migrate --to 2.52",
                )
