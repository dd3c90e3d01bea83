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
from rlckpt.upgrade.new_stack.embedding import Embedder
from rlckpt.upgrade.python.translation import CONVERTED_CODE


def add_catalog(agent: Agent, step: Step) -> Iterator[Finding]:
    """To each such module, and to every spec from which Ray may build it."""
    recipes = [module.arguments for module in agent.policies] + agent.objects("RLModuleSpec")
    wanting = [r for r in recipes if OBSERVATION_SHAPE in r.part("model_config")]
    if not wanting:
        return
    members = {"get_tokenizer_config": Embedder(step.target)["get_tokenizer_config"]}
    base, metaclass = wanting[0]["catalog_class"], Global("builtins", "type")
    catalog = subclass(base, PREVIOUS_STEP_CATALOG, CONVERTED_CODE, metaclass, **members)
    for recipe in wanting:
        recipe["catalog_class"] = catalog
    yield change(f"{PREVIOUS_STEP_CATALOG} hands the previous step straight to the LSTM")
