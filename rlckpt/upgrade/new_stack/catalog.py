"""The catalog for an LSTM that takes the previous action or reward.

A connector appends both to the observation. Ray's own catalog would send them through the layers
below the LSTM, where the old stack handed them straight to it. This one leads them past.
"""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.subclass import subclass
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global
from rlckpt.networks.rl_module import OBSERVATION_SHAPE, PREVIOUS_STEP_CATALOG
from rlckpt.rules import Step, change
from rlckpt.upgrade.new_stack.functions import MODULE, stored_function

_TOKENIZER_CONFIG = f"""
    import torch
    from types import SimpleNamespace

    shape = tuple(model_config_dict["{OBSERVATION_SHAPE}"])
    size = torch.Size(shape).numel()
    usual = Catalog.get_tokenizer_config(Box(-1.0, 1.0, shape), model_config_dict)

    class Tokenizer(torch.nn.Module):
        def __init__(self, framework):
            super().__init__()
            self.net = usual.build(framework=framework).net

        def forward(self, inputs):
            seen, previous = inputs["obs"][:, :size], inputs["obs"][:, size:]
            return dict(encoder_out=torch.cat([self.net(seen.reshape(-1, *shape)), previous], 1))

    width = usual.output_dims[0] + observation_space.shape[0] - size
    return SimpleNamespace(output_dims=(width,), build=Tokenizer)"""


def add_catalog(agent: Agent, step: Step) -> Iterator[Finding]:
    """To each such module, and to every spec from which Ray may build it."""
    recipes = [module.arguments for module in agent.policies] + agent.objects("RLModuleSpec")
    wanting = [r for r in recipes if OBSERVATION_SHAPE in r.part("model_config")]
    if not wanting:
        return
    name, parameters = "get_tokenizer_config", "observation_space, model_config_dict"
    members = {name: stored_function(name, parameters, _TOKENIZER_CONFIG, step)}
    base, metaclass = wanting[0]["catalog_class"], Global("builtins", "type")
    catalog = subclass(base, PREVIOUS_STEP_CATALOG, MODULE, metaclass, **members)
    for recipe in wanting:
        recipe["catalog_class"] = catalog
    yield change(f"{PREVIOUS_STEP_CATALOG} hands the previous step straight to the LSTM")
