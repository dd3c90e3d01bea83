"""TensorFlow's weights, under the names and in the layout that torch has for the same network.

An eager policy stores them as a bare list. Their order is Keras's: by distance from the output,
and the policy's branch first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rlckpt.networks.description import Numbers, UnrecognisedError
from rlckpt.networks.model_v2 import CRITICS, Blueprint
from rlckpt.networks.weights import LSTM_TENSORS, filters_of

UNUSED = "unused."
"""Begins the name of a variable that has no bearing on the policy, and gets no gradient."""


def variable_names(blueprint: Blueprint) -> list[str]:
    config, model = blueprint.config, blueprint.model()
    if blueprint.family == "SAC":
        names = _stock("action_model.", blueprint.model("policy_model_config"), blueprint)
        for prefix in CRITICS[: 1 + bool(config.get("twin_q"))]:
            names += _stock(prefix, blueprint.model("q_model_config"), blueprint)
        return [*names, "log_alpha"]
    if blueprint.family == "DDPG" and not config.get("use_state_preprocessor"):
        names = _layers("policy_model.action_", len(config["actor_hiddens"]), "out")
        for prefix in ("q_model.", "twin_q_model.")[: 1 + bool(config.get("twin_q"))]:
            names += _layers(prefix, len(config["critic_hiddens"]), "out")
        return _variables(names)
    if blueprint.family == "DQN":
        depth = len(config["hiddens"] or ())
        heads = [*_layers("advantage_module.dueling_", depth), "advantage_module.A"] * bool(depth)
        heads += [*_layers("value_module.dueling_", depth), "value_module.V"] * config["dueling"]
        return _stock("", model, blueprint, logits=not depth, values=False) + _variables(heads)
    if model.get("use_lstm"):
        lstm = [f"lstm.{name}" for name in LSTM_TENSORS[:3]]
        heads = _variables(["_logits_branch", "_value_branch"])
        return _stock("", model, blueprint, logits=False, values=False) + lstm + heads
    return _stock("", model, blueprint, logits=not model.get("no_final_linear"))


def as_torch(variables: Sequence[Numbers], names: list[str]) -> dict[str, Numbers]:
    if len(variables) != len(names):
        raise UnrecognisedError(
            f"has {len(variables)} TensorFlow variables, and its model config explains {len(names)}"
        )
    arrays = {}
    for name, array in zip(names, variables, strict=True):
        if not name.startswith(UNUSED):
            arrays[name] = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
        if name == "lstm.bias_ih_l0":  # Keras has one bias where torch adds two.
            arrays["lstm.bias_hh_l0"] = np.zeros_like(array)
    return arrays


def _stock(
    prefix: str,
    model: dict[str, Any],
    blueprint: Blueprint,
    logits: bool = True,
    values: bool = True,
) -> list[str]:
    parts, after = blueprint.observation, list(model.get("post_fcnet_hiddens") or ())
    image, free = blueprint.is_image, bool(model.get("free_log_std")) and not blueprint.is_image
    if after if image else any(len(part.shape) > 1 for part in parts):
        raise UnrecognisedError("has a TensorFlow network for this input that is not known")
    depth = len(filters_of(model, parts[0].shape) if image else [*model["fcnet_hiddens"], *after])
    policy = _layers(prefix + ("_convs." if image else "_hidden_layers."), depth)
    policy += [f"{prefix}_logits"] * logits
    owner = prefix if values else UNUSED
    value = [f"{owner}_value_branch"]
    if model.get("vf_share_layers"):
        layers = policy + value
    else:
        apart = _layers(f"{owner}_value_branch_separate.", depth + image)
        # An empty name is a layer without weights: one that joins, flattens or squeezes.
        policy += [""] * (free or (image and bool(model.get("use_lstm"))))
        layers = list(_by_depth(policy, apart + ([""] if image else value)))
    return [f"{prefix}_append_free_log_std.log_std"] * free + _variables(layers)


def _by_depth(*branches: list[str]) -> Iterator[str]:
    for distance in range(max(map(len, branches)), 0, -1):
        yield from (branch[-distance] for branch in branches if distance <= len(branch))


def _layers(prefix: str, count: int, *last: str) -> list[str]:
    return [f"{prefix}{name}" for name in (*range(count), *last)]


def _variables(layers: list[str]) -> list[str]:
    return [f"{layer}.{name}" for layer in layers if layer for name in ("weight", "bias")]
