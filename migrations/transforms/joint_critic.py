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

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.policy import Optimizer, Policy
from rlckpt.agent.settings import DEFAULT_POLICY
from rlckpt.agent.subclass import subclass
from rlckpt.findings import Finding
from rlckpt.formats.arrays import Array, as_array, make_array, payload, scalar
from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import Call, Global
from rlckpt.formats.values import name_of
from rlckpt.rules import Step, blocker, note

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
        if weight.fortran:
            raise FormatError("a critic's weight is not stored row by row, as torch's are")
        rows, columns = weight.shape
        lines = [data[row * columns * item : (row + 1) * columns * item] for row in range(rows)]
        if layer == 0:
            split = self.observations * item
            return replace(weight, data=b"".join(x[split:] + x[:split] for x in lines)).node()
        extra = self.observations + self.actions
        data = b"".join(line + bytes(extra * item) for line in lines)
        return Array(weight.dtype, (rows, columns + extra), data).node()


def keep_joint_critic(agent: Agent, step: Step) -> Iterator[Finding]:
    catalogs = {}
    for module in agent.policies:
        critic, catalog = _critic_of(module), module.catalog
        if critic is None or catalog is None:
            continue
        if not (isinstance(catalog, Global) and catalog.module.startswith("ray.rllib.")):
            yield blocker(
                f"{module.id}'s critic was built by {name_of(catalog)}, a catalog of your own",
                module.file,
                hint="migrate --to 2.54, the last release with this critic",
            )
            continue
        activation = module.model_config.get("fcnet_activation", "tanh")
        module.arguments["catalog_class"] = catalogs[module.id] = _catalog(
            catalog, critic, activation
        )
        for optimizer in module.optimizers:
            if optimizer.role in ("qf", "qf_twin"):
                _convert_moments(optimizer, critic, [*module.tensors])
        module.tensors.replace(_converted_weights(module.tensors, critic))
    if catalogs:
        _name_in_specs(agent, catalogs)
        yield note(
            "load it with from_checkpoint: an algorithm built from a fresh config has Ray's new "
            "critic, and refuses these weights"
        )


def _critic_of(module: Policy) -> _Critic | None:
    """None for a module without critics, or with discrete actions, whose critic did not change."""
    space = module.action_space
    if space is None or space.kind != "Box":
        return None
    matches = [(_PARAMETER.fullmatch(name), array) for name, array in module.weights.items()]
    weights = [(m["encoder"], array) for m, array in matches if m and m["part"] == "weight"]
    if not weights:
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


def _converted_weights(old: Entries, critic: _Critic) -> dict[Any, Any]:
    weights, seen = {}, dict[str, int]()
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
    return weights


def _convert_moments(optimizer: Optimizer, critic: _Critic, names: list[str]) -> None:
    """torch numbers an optimizer's parameters: here those of each encoder, and then the heads'."""
    per_encoder, added = 2 * len(critic.widths), 2 * len(critic.streams)
    encoded = sum(name.startswith(f"{optimizer.role}_encoder") for name in names)
    encoders, moments = encoded // per_encoder, {}
    for number, fields in optimizer.moments.items():
        index = scalar(number)
        encoder, position = divmod(index, per_encoder)
        if index < encoded and position % 2 == 0:
            arrays = {name: as_array(value) for name, value in fields.items()}
            widened = {
                n: critic.widen(position // 2, a) for n, a in arrays.items() if a and a.shape
            }
            fields = fields | widened
        moments[index + added * min(encoder + 1, encoders)] = fields
    optimizer.set_parameters([*range(len(optimizer.parameters) + added * encoders)], moments)


def _name_in_specs(agent: Agent, catalogs: dict[str, Call]) -> None:
    """Every spec from which Ray may build one of these modules gets that module's catalog."""

    def spec_for(module_id: str, spec: Any) -> Call:
        kind = spec.func if isinstance(spec, Call) else Global.of(_SPEC)
        return Call(kind, new=True, state={**Entries(spec), "catalog_class": catalogs[module_id]})

    for holder in agent.having("rl_module_specs", "arguments"):
        if isinstance(holder["rl_module_specs"], dict):
            listed = holder.part("rl_module_specs")
            listed.update({each: spec_for(each, listed.get(each)) for each in catalogs})
    for config in agent.complete_configs:
        shared = config.part("_rl_module_spec").get("rl_module_specs")
        if isinstance(shared, dict):
            continue
        spec = shared or config.get("_rl_module_spec")
        specs = {each: spec_for(each, spec) for each in catalogs}
        if config.is_multi_agent:
            # Modules without such a critic keep the spec that they all shared.
            others = [each.id for each in agent.policies if spec]
            specs = dict.fromkeys(others, spec) | specs
            state = {"rl_module_specs": specs, "module_specs": specs, "inference_only": False}
            config["_rl_module_spec"] = Call.instance(_MULTI_SPEC, state)
        else:
            config["_rl_module_spec"] = specs.get(DEFAULT_POLICY, spec)
