"""The jobs behind `--module`: what the user's RLModule holds, and what the original trains."""

from __future__ import annotations

import importlib
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import snapshot
from .arrival import load_fully
from .stored import Stored


def of_module(request: dict[str, Any]) -> dict[str, Any]:
    """Build the module from the pickle `recipe` in the folder, and leave `weights.npz` there."""
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec

    folder, name = Path(request["folder"]), request["algorithm"]
    package = importlib.import_module(f"ray.rllib.algorithms.{name.lower()}")
    config = getattr(package, name).get_default_config().framework("torch")
    recipe = pickle.loads((folder / "recipe").read_bytes())
    recipe["model_config"] = {**config.model_config, **recipe["model_config"]}
    torch.manual_seed(0)
    catalog = config.get_default_rl_module_spec().catalog_class
    module = RLModuleSpec(catalog_class=catalog, **recipe).build()
    parameters, copies = [name for name, _ in module.named_parameters()], {}
    if name in ("APPO", "DQN", "SAC"):
        module.make_target_networks()
        places = {id(part): place for place, part in module.named_modules()}
        for main, target in module.get_target_network_pairs():
            for key in target.state_dict():
                copies[f"{places[id(target)]}.{key}"] = f"{places[id(main)]}.{key}"
    weights = module.get_state()
    np.savez(folder / "weights.npz", *weights.values())
    return {"names": list(weights), "parameters": parameters, "copies": copies}


def of_original(stored: Stored, request: dict[str, Any]) -> dict[str, Any]:
    """By policy, the names of each optimizer's parameters. Files do not tell them from buffers."""
    subject = load_fully(stored, snapshot.of_stored(stored))
    policies = subject if stored.kind == "policy" else snapshot.policies_of(subject)
    modules = {} if stored.kind == "policy" else snapshot.modules_of(subject)
    found = {}
    for name, policy in policies.items():
        network = modules.get(name, getattr(policy, "model", None))
        names = {id(x): key for key, x in getattr(network, "named_parameters", list)()}
        groups = [each.param_groups[0]["params"] for each in getattr(policy, "_optimizers", ())]
        trained = [[names.get(id(each), "") for each in group] for group in groups]
        found[str(name)] = [list(names.values())] if name in modules else trained
    return {"parameters": found}
