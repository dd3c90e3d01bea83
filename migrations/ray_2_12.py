"""Ray 2.12: RLModules get a model config of their own, and no longer read `model`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.configs import spec_field
from rlckpt.agent.settings import Settings
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global
from rlckpt.formats.values import fresh
from rlckpt.rules import AddKeys, Migration, Step, Transform, change
from rlckpt.rules.source import MoveSetting

from .transforms.early_settings import differences
from .transforms.loading_faults import ENV_RUNNERS_SKIPPED, RECURRENT_HYBRID_UNTRAINABLE

_SINGLE_SPEC = "ray.rllib.core.rl_module.rl_module.SingleAgentRLModuleSpec"
_MULTI_SPEC = "ray.rllib.core.rl_module.marl_module.MultiAgentRLModuleSpec"
_MULTI_MODULE = "ray.rllib.core.rl_module.marl_module.MultiAgentRLModule"


def move_model(agent: Agent, step: Step) -> Iterator[Finding]:
    defaults = step.before.base.default("model")
    for config in agent.holding("model"):
        if not config.complete:
            continue
        model = config.part("model")
        settings = differences(model, defaults)
        # PPO and APPO now override this one default, whatever `model` says.
        settings["vf_share_layers"] = model.get("vf_share_layers", defaults["vf_share_layers"])
        config["_model_config_dict"] = settings
        yield change("copy model to _model_config_dict")
        # A policy's own copy has its finished spec, and builds from nothing else.
        if "__policy_id" not in config:
            _shield_specs(config, {key: defaults[key] for key in settings if key in defaults})
            yield change("spell out the defaults of an RLModule's spec")
            _give_policies_specs(config)
            yield change("give each policy's model to its RLModule's spec")


def _shield_specs(config: Settings, defaults: dict[str, Any]) -> None:
    """A spec's own model config used to stand alone. Now it is laid over the algorithm's."""
    top = config.part("_rl_module_spec")
    inner = top.part("module_specs")
    for spec in (top, inner, *map(inner.part, inner)):
        own = spec.part("model_config_dict")
        if own.exists and defaults.keys() - own.keys():
            spec["model_config_dict"] = {**fresh(defaults), **own}


def _give_policies_specs(config: Settings) -> None:
    """A policy's own `model` is now ignored, so it moves to a spec for that policy."""
    models = {
        name: differences(Entries(spec_field(spec, "config")).part("model"), config["model"])
        for name, spec in config.part("policies").items()
    }
    if not any(models.values()):
        return
    top = config.part("_rl_module_spec")
    given = top.get("module_specs", config.get("_rl_module_spec"))
    specs = {}
    for name, model in models.items():
        fields = {**Entries(given.get(name) if isinstance(given, dict) else given)}
        if model and fields.get("model_config_dict") is None:
            fields["model_config_dict"] = model
        specs[name] = Call.instance(_SINGLE_SPEC, {**_blank_spec(), **fields})
    if "module_specs" not in top:
        fields = {"marl_module_class": Global.of(_MULTI_MODULE), "load_state_path": None}
        config["_rl_module_spec"] = Call.instance(_MULTI_SPEC, {**fields, "modules_to_load": None})
    config.part("_rl_module_spec")["module_specs"] = specs


def _blank_spec() -> dict[str, None]:
    spaces = ("observation_space", "action_space")
    return dict.fromkeys(
        ("module_class", *spaces, "model_config_dict", "catalog_class", "load_state_path")
    )


MIGRATION = Migration(
    Transform(
        "_model_config_dict",
        move_model,
        does="copy model to _model_config_dict",
        why="RLModules are now built from it, and would otherwise have the default layers",
    ).only(stack=("hybrid", "new")),
    AddKeys("model", why="it is no longer derived from the other settings").only("DreamerV3"),
    AddKeys(
        "_model_config_dict",
        "_enable_rl_module_api",
        "_run_training_always_in_thread",
        "epsilon",
        why="their defaults change nothing",
    ),
    ENV_RUNNERS_SKIPPED,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    MoveSetting(
        "model",
        to="_model_config_dict",
        why="RLModules are now built from it",
        stacks=("hybrid", "new"),
    ),
]
