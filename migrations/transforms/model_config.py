"""Ray 2.38's model config, and the module specs and constructors that carry it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.findings import Finding
from rlckpt.formats.arrays import make_array
from rlckpt.formats.values import fresh, name_of
from rlckpt.rules import Step, change, tidy

from .rl_modules import is_stock

RENAMED_OPTIONS = {
    "post_fcnet_hiddens": "head_fcnet_hiddens",
    "post_fcnet_activation": "head_fcnet_activation",
} | {
    f"{old_layer}_{old_part}_initializer{old_end}": f"{layer}_{part}_initializer{end}"
    for old_layer, layer, weights in (
        ("fcnet", "fcnet", "weights"),
        ("post_fcnet", "head_fcnet", "weights"),
        ("conv", "conv", "kernel"),
        ("lstm", "lstm", "weights"),
    )
    for old_part, part in ((weights, "kernel"), ("bias", "bias"))
    for old_end, end in (("", ""), ("_config", "_kwargs"))
}

_CLIP = "log_std_clip_param"
_DEFAULT_CLIP = 20.0
_POLICY_HEADS = ("pi", "_old_pi")
_VALUE_HEADS = (
    "vf",
    "_target_vf",
    "af",
    "_target_af",
    "qf",
    "target_qf",
    "qf_twin",
    "target_qf_twin",
)


def respell_model_config(agent: Agent, step: Step) -> Iterator[Finding]:
    defaults = step.old.default("model")
    # The user's own module or catalog may read any of the old keys, so for those they all stay.
    stock = is_stock(agent) and _has_stock_catalogs(agent)
    if not stock:
        _spell_out(agent, defaults)
        yield tidy("spell out the model config's defaults")
    for model in agent.model_configs:
        for old, new in RENAMED_OPTIONS.items():
            if old in model and new not in model:
                model[new] = value = model.pop(old) if stock else model[old]
                report = change if value and value != defaults.get(old) else tidy
                yield report(f"rename {old} to {new} in the model config")
        if model.get("use_lstm") and "max_seq_len" not in model:
            model["max_seq_len"] = length = defaults["max_seq_len"]
            yield change(f"set max_seq_len to {length} in the model config")
        if stock and (width := model.pop("encoder_latent_dim", None)):
            hidden = model.get("fcnet_hiddens", defaults["fcnet_hiddens"])
            model["fcnet_hiddens"] = [*hidden, width]
            yield change("make encoder_latent_dim the last of fcnet_hiddens")
        yield tidy("drop encoder_latent_dim from the model config")


def _spell_out(agent: Agent, defaults: dict[str, Any]) -> None:
    """Modules no longer get the defaults merged in. vf_share_layers still comes from Ray."""
    for config in agent.complete_configs:
        if (model := config.part("_model_config_dict")).exists:
            missing = [key for key in defaults if key not in model and key != "vf_share_layers"]
            model.update({key: fresh(defaults[key]) for key in missing})


def _has_stock_catalogs(agent: Agent) -> bool:
    catalogs = (each.get("catalog_class") for each in agent.objects("RLModuleConfig"))
    return all((name_of(each) or "ray.rllib.").startswith("ray.rllib.") for each in catalogs)


def leave_log_std_unclipped(agent: Agent, step: Step) -> Iterator[Finding]:
    spaces = (policy.action_space for policy in agent.policies)
    continuous = any(space and space.kind == "Box" for space in spaces)
    limit = math.inf if continuous else _DEFAULT_CLIP
    for model in agent.model_configs if continuous else ():
        model[_CLIP] = limit
    yield change(f"set {_CLIP} to inf in the model config")
    for module in agent.modules if is_stock(agent) else ():
        for head in (*_POLICY_HEADS, *_VALUE_HEADS):
            if f"{head}.net.mlp.0.weight" in module.tensors:
                value = limit if head in _POLICY_HEADS else _DEFAULT_CLIP
                module.tensors[f"{head}.{_CLIP}_const"] = make_array([value], "<f4")
    yield tidy(f"store {_CLIP} with each head's weights")


def respell_specs(agent: Agent, step: Step) -> Iterator[Finding]:
    for spec in agent.objects("RLModuleSpec"):
        spec.update(model_config=spec.get("model_config_dict"), model_config_dict=None)
    yield change("rename model_config_dict to model_config in each RLModuleSpec")
    for spec in agent.objects("MultiRLModuleSpec"):
        spec.update(dict.fromkeys(("observation_space", "action_space", "model_config")))
        spec["rl_module_specs"] = spec["module_specs"]
    yield change("rename module_specs to rl_module_specs in each MultiRLModuleSpec")


def pass_keywords(agent: Agent, step: Step) -> None:
    """Modules take keyword arguments in place of one config object."""
    for component in agent.components:
        config = next(iter(component.args), None)
        if not (name_of(getattr(config, "func", None)) or "").endswith("RLModuleConfig"):
            continue
        given = Entries(config)
        keywords = {
            key: given.get(key)
            for key in ("observation_space", "action_space", "inference_only", "learner_only")
        }
        keywords["model_config"] = given.get("model_config_dict")
        if "modules" in given:
            keywords["rl_module_specs"] = given["modules"]
        else:
            keywords["catalog_class"] = given.get("catalog_class")
        # Ray 2.38 itself stores both forms, and the keywords alone are its last word.
        component.set_arguments((), {**keywords, **component.keywords})
