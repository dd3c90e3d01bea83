"""SAC's critic from before Ray 2.55, expressed exactly in the encoder that replaced it.

The old critic was one network over observation and action together. The new one encodes each
apart, and fuses the two in layers that all see both encodings. With identities for encodings, and
zero weights wherever a later layer sees them, the fusion layers are the old network. Ray's catalog
cannot be configured so, hence a subclass that holds the encoder's config.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.arrays import Array, as_array, make_array, payload, scalar
from rlckpt.formats.graph import Call, Global, attributes, dig, mapping
from rlckpt.formats.values import name_of
from rlckpt.rules import Step, blocker, change, note

from ._new_stack import (
    is_multi_agent,
    module_keywords,
    optimizers,
    settings_in,
)
from ._subclass import subclass

_PARAMETER = re.compile(
    r"(?P<encoder>(target_)?qf(_twin)?_encoder(s\.\d+)?)\.net\.mlp\.\d+\.(?P<part>weight|bias)"
)
_CONFIGS = "ray.rllib.core.models.configs"
_SPEC = "ray.rllib.core.rl_module.rl_module.RLModuleSpec"
_MULTI_SPEC = "ray.rllib.core.rl_module.multi_rl_module.MultiRLModuleSpec"


@dataclass(frozen=True)
class _Critic:
    """The sizes of one module's critic encoders, which are all alike."""

    observations: int
    actions: int
    widths: list[int]

    @property
    def streams(self) -> dict[str, int]:
        """In the order that Ray joins them."""
        return {"actions": self.actions, "obs": self.observations}

    def widen(self, layer: int, weight: Array) -> Call:
        """An old layer's weight, or an optimizer's moment of it, for the new layer's input."""
        data, item = payload(weight.data), int(weight.dtype[2:])
        rows, columns = weight.shape
        lines = [data[row * columns * item : (row + 1) * columns * item] for row in range(rows)]
        if layer == 0:
            split = self.observations * item
            return replace(weight, data=b"".join(x[split:] + x[:split] for x in lines)).node()
        extra = self.observations + self.actions
        data = b"".join(line + bytes(extra * item) for line in lines)
        return Array(weight.dtype, (rows, columns + extra), data).node()


def keep_joint_critic(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    catalogs = {}
    for module in agent.policies(checkpoint):
        given = module_keywords(checkpoint, module)
        critic, catalog = _critic_of(module), given.get("catalog_class")
        if critic is None or catalog is None:
            continue
        if not (isinstance(catalog, Global) and catalog.module.startswith("ray.rllib.")):
            yield blocker(
                f"{module.id}'s critic was built by {name_of(catalog)}, a catalog of your own",
                module.file,
                hint="migrate --to 2.54, the last release with this critic",
            )
            continue
        activation = settings_in(given.get("model_config")).get("fcnet_activation", "tanh")
        given["catalog_class"] = catalogs[module.id] = _catalog(catalog, critic, activation)
        weights = mapping(module.stored_weights)
        _convert_moments(optimizers(checkpoint), module.id, critic, list(weights))
        _convert_weights(weights, critic)
        yield change("express the critic exactly in the new encoder", module.file)
    if catalogs:
        _name_in_specs(checkpoint, catalogs)
        yield note(
            "load it with from_checkpoint: an algorithm built from a fresh config has Ray's new "
            "critic, and refuses these weights"
        )


def _critic_of(module: agent.Policy) -> _Critic | None:
    """None for a module without critics, or with discrete actions, whose critic did not change."""
    matches = [(_PARAMETER.fullmatch(name), array) for name, array in module.weights.items()]
    weights = [(m["encoder"], array) for m, array in matches if m and m["part"] == "weight"]
    space = module.action_space
    if not weights or space is None or space.kind != "Box":
        return None
    layers = [array.shape for encoder, array in weights if encoder == weights[0][0]]
    actions = space.shape[0]
    return _Critic(layers[0][1] - actions, actions, [rows for rows, _ in layers])


def _catalog(base: Global, critic: _Critic, activation: Any) -> Call:
    streams = {
        name: Call.instance(
            f"{_CONFIGS}.MLPEncoderConfig",
            {"input_dims": (size,), "hidden_layer_dims": [], "output_layer_dim": size},
        )
        for name, size in critic.streams.items()
    }
    encoder = Call.instance(
        f"{_CONFIGS}.MultiStreamEncoderConfig",
        {
            "base_encoder_configs": streams,
            "hidden_layer_dims": critic.widths,
            "hidden_layer_activation": activation,
        },
    )
    build = Global(_CONFIGS, "MultiStreamEncoderConfig.build")
    bound = Call(Global("types", "MethodType"), (build, encoder))
    metaclass = Global("builtins", "type")
    return subclass(base, "JointCriticCatalog", base.module, metaclass, build_qf_encoder=bound)


def _convert_weights(weights: dict[Any, Any], critic: _Critic) -> None:
    old, seen = dict(weights), dict[str, int]()
    weights.clear()
    for name, value in old.items():
        match, array = _PARAMETER.fullmatch(name), as_array(value)
        if not match or not array:
            weights[name] = value
            continue
        encoder, part = match["encoder"], match["part"]
        if encoder not in seen:
            for stream, size in critic.streams.items():
                prefix = f"{encoder}.base_encoders.{stream}.net.mlp.0"
                identity = [row == column for row in range(size) for column in range(size)]
                weights[f"{prefix}.weight"] = make_array(identity, array.dtype, (size, size))
                weights[f"{prefix}.bias"] = make_array([0] * size, array.dtype)
        layer = seen[encoder] = seen.get(encoder, -1) + (part == "weight")
        converted = critic.widen(layer, array) if part == "weight" else value
        weights[f"{encoder}.fusion_layers.{layer}.{part}"] = converted


def _convert_moments(
    stored: dict[Any, Any], module_id: str, critic: _Critic, names: list[str]
) -> None:
    """torch numbers an optimizer's parameters: here those of each encoder, and then the heads'."""
    per_encoder, added = 2 * len(critic.widths), 2 * len(critic.streams)
    for role in ("qf", "qf_twin"):
        optimizer = dig(stored, f"{module_id}_{role}", "state")
        group = mapping(dig(optimizer, "param_groups", 0))
        if not group:
            continue
        encoded = sum(name.startswith(f"{role}_encoder") for name in names)
        encoders = encoded // per_encoder
        moments = mapping(dig(optimizer, "state"))
        old = {scalar(index): each for index, each in moments.items()}
        moments.clear()
        for index, each in old.items():
            encoder, position = divmod(index, per_encoder)
            if index < encoded and position % 2 == 0:
                for name, value in mapping(each).items():
                    if (array := as_array(value)) and array.shape:
                        each[name] = critic.widen(position // 2, array)
            moments[index + added * min(encoder + 1, encoders)] = each
        group["params"] = list(range(len(group["params"]) + added * encoders))


def _name_in_specs(checkpoint: Checkpoint, catalogs: dict[str, Call]) -> None:
    """Every spec from which Ray may build one of these modules gets that module's catalog."""

    def spec_for(module_id: str, spec: Any) -> Call:
        kind = spec.func if isinstance(spec, Call) else Global.of(_SPEC)
        return Call(kind, new=True, state=attributes(spec) | {"catalog_class": catalogs[module_id]})

    for _, node in checkpoint.each(dict):
        if isinstance(specs := node.get("rl_module_specs"), dict):
            specs.update({each: spec_for(each, specs.get(each)) for each in catalogs})
    for config in checkpoint.configs:
        spec = config.get("_rl_module_spec")
        if not config.complete or isinstance(dig(spec, "rl_module_specs"), dict):
            continue
        spec = dig(spec, "rl_module_specs") or spec
        specs = {each: spec_for(each, spec) for each in catalogs}
        if is_multi_agent(config):
            # Modules without such a critic keep the spec that they all shared.
            others = [each.id for each in agent.policies(checkpoint) if spec]
            specs = dict.fromkeys(others, spec) | specs
            state = {"rl_module_specs": specs, "module_specs": specs, "inference_only": False}
            config["_rl_module_spec"] = Call.instance(_MULTI_SPEC, state)
        else:
            config["_rl_module_spec"] = specs.get(agent.DEFAULT_POLICY, spec)
