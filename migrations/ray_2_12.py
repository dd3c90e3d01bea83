"""Ray 2.12: RLModules get a model config of their own, and no longer read `model`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global, attributes, dig, mapping
from rlckpt.formats.values import fresh, same
from rlckpt.rules import ABSENT, AddKeys, Migration, Step, Transform, change, holders

from ._loading_faults import ENV_RUNNERS_SKIPPED, RECURRENT_HYBRID_UNTRAINABLE

_SINGLE_SPEC = "ray.rllib.core.rl_module.rl_module.SingleAgentRLModuleSpec"
_MULTI_SPEC = "ray.rllib.core.rl_module.marl_module.MultiAgentRLModuleSpec"
_MULTI_MODULE = "ray.rllib.core.rl_module.marl_module.MultiAgentRLModule"


def move_model(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    defaults = mapping(step.before.base.default("model"))
    for config in holders(checkpoint, "model"):
        if not config.complete:
            continue
        model = mapping(config["model"])
        settings = _differences(model, defaults)
        # PPO and APPO now override this one default, whatever `model` says.
        settings["vf_share_layers"] = model.get("vf_share_layers", defaults["vf_share_layers"])
        config["_model_config_dict"] = settings
        yield change("copy model to _model_config_dict", config.file, new=settings)
        # A policy's own copy has its finished spec, and builds from nothing else.
        if "__policy_id" not in config:
            yield from _shield_specs(config, {k: defaults[k] for k in settings if k in defaults})
            yield from _give_policies_specs(config)


def _differences(model: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    return {k: fresh(value) for k, value in model.items() if not same(value, base.get(k, ABSENT))}


def _shield_specs(config: Config, defaults: dict[str, Any]) -> Iterator[Finding]:
    """A spec's own model config used to stand alone. Now it is laid over the algorithm's."""
    top = config.get("_rl_module_spec")
    inner = dig(top, "module_specs")
    for spec in (top, inner, *mapping(inner).values()):
        own = attributes(spec).get("model_config_dict")
        if own is not None and defaults.keys() - mapping(own).keys():
            attributes(spec)["model_config_dict"] = new = {**fresh(defaults), **mapping(own)}
            yield change(
                "spell out the defaults of an RLModule's spec", config.file, old=own, new=new
            )


def _give_policies_specs(config: Config) -> Iterator[Finding]:
    """A policy's own `model` is now ignored, so it moves to a spec for that policy."""
    models = {
        name: _differences(
            mapping(dig(dig(spec, 3) or dig(spec, "config"), "model")), config["model"]
        )
        for name, spec in mapping(config.get("policies")).items()
    }
    if not any(models.values()):
        return
    top = config.get("_rl_module_spec")
    is_multi = "module_specs" in attributes(top)
    given = dig(top, "module_specs") if is_multi else top
    specs = {}
    for name, model in models.items():
        fields = dict(attributes(given.get(name) if isinstance(given, dict) else given))
        if model and fields.get("model_config_dict") is None:
            fields["model_config_dict"] = model
        specs[name] = Call.instance(_SINGLE_SPEC, {**_blank_spec(), **fields})
    if not is_multi:
        fields = {"marl_module_class": Global.of(_MULTI_MODULE), "load_state_path": None}
        config["_rl_module_spec"] = top = Call.instance(
            _MULTI_SPEC, {**fields, "modules_to_load": None}
        )
    attributes(top)["module_specs"] = specs
    yield change("give each policy's model to its RLModule's spec", config.file, new=models)


def _blank_spec() -> dict[str, None]:
    spaces = ("observation_space", "action_space")
    return dict.fromkeys(
        ("module_class", *spaces, "model_config_dict", "catalog_class", "load_state_path")
    )


MIGRATION = Migration(
    Transform(
        "_model_config_dict",
        move_model,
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
