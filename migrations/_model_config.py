"""Ray 2.38's model config, and the module specs and constructors that carry it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.findings import Finding
from rlckpt.formats.arrays import make_array
from rlckpt.formats.graph import attributes, dig
from rlckpt.formats.values import fresh, name_of
from rlckpt.rules import Step, change, tidy

from ._rl_modules import is_stock, model_configs, state_dicts

_RENAMED = {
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


def respell_model_config(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    defaults = step.old.default("model")
    # The user's own module or catalog may read any of the old keys, so for those they all stay.
    stock = is_stock(checkpoint) and _has_stock_catalogs(checkpoint)
    if not stock:
        yield from _spell_out(checkpoint, defaults)
    for file, model in model_configs(checkpoint):
        for old, new in _RENAMED.items():
            if old in model and new not in model:
                model[new] = value = model.pop(old) if stock else model[old]
                report = change if value and value != defaults.get(old) else tidy
                yield report(f"rename {old} to {new} in the model config", file, old=value)
        if model.get("use_lstm") and "max_seq_len" not in model:
            model["max_seq_len"] = length = defaults["max_seq_len"]
            yield change(f"set max_seq_len to {length} in the model config", file, new=length)
        if stock and (width := model.pop("encoder_latent_dim", None)):
            hidden = model.get("fcnet_hiddens", defaults["fcnet_hiddens"])
            model["fcnet_hiddens"] = [*hidden, width]
            yield change("make encoder_latent_dim the last of fcnet_hiddens", file, old=width)


def _spell_out(checkpoint: Checkpoint, defaults: dict[str, Any]) -> Iterator[Finding]:
    """Modules no longer get the defaults merged in. vf_share_layers still comes from Ray."""
    for config in checkpoint.configs:
        model = config.get("_model_config_dict")
        if config.complete and isinstance(model, dict):
            missing = [key for key in defaults if key not in model and key != "vf_share_layers"]
            model.update({key: fresh(defaults[key]) for key in missing})
            if missing:
                yield tidy("spell out the model config's defaults", config.file)


def _has_stock_catalogs(checkpoint: Checkpoint) -> bool:
    catalogs = (dig(each, "catalog_class") for _, each in checkpoint.instances("RLModuleConfig"))
    return all((name_of(each) or "ray.rllib.").startswith("ray.rllib.") for each in catalogs)


def leave_log_std_unclipped(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    spaces = (policy.action_space for policy in agent.policies(checkpoint))
    continuous = any(space and space.kind == "Box" for space in spaces)
    limit = math.inf if continuous else _DEFAULT_CLIP
    if continuous:
        for file, model in model_configs(checkpoint):
            model[_CLIP] = limit
            yield change(f"set {_CLIP} to inf in the model config", file, new=limit)
    if not is_stock(checkpoint):
        return
    for file, weights in state_dicts(checkpoint):
        for head in (*_POLICY_HEADS, *_VALUE_HEADS):
            if f"{head}.net.mlp.0.weight" in weights:
                value = limit if head in _POLICY_HEADS else _DEFAULT_CLIP
                weights[f"{head}.{_CLIP}_const"] = make_array([value], "<f4")
                yield tidy(f"store {_CLIP} with each head's weights", file)


def respell_specs(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file, spec in checkpoint.instances("RLModuleSpec"):
        state = attributes(spec)
        state["model_config"], state["model_config_dict"] = state.get("model_config_dict"), None
        yield change("rename model_config_dict to model_config in each RLModuleSpec", file)
    for file, spec in checkpoint.instances("MultiRLModuleSpec"):
        state = attributes(spec)
        state.update(dict.fromkeys(("observation_space", "action_space", "model_config")))
        state["rl_module_specs"] = state["module_specs"]
        yield change("rename module_specs to rl_module_specs in each MultiRLModuleSpec", file)


def pass_keywords(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Modules take keyword arguments in place of one config object."""
    for file in checkpoint.documents:
        if not file.endswith(CONSTRUCTOR):
            continue
        constructor = checkpoint[file]
        config = dig(constructor, "ctor_args_and_kwargs", 0, 0)
        kind, given = name_of(getattr(config, "func", None)) or "", attributes(config)
        if not kind.endswith("RLModuleConfig"):
            continue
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
        keywords |= dig(constructor, "ctor_args_and_kwargs", 1)
        constructor["ctor_args_and_kwargs"] = ((), keywords)
        yield change("build each module from keyword arguments", file)
