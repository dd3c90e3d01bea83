"""The old stack's own networks, known by the names that torch gives their weights."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlckpt.agent.entries import Entries
from rlckpt.agent.secrets import display
from rlckpt.formats.arrays import scalar
from rlckpt.formats.values import name_of
from rlckpt.networks.description import (
    IncompleteError,
    Layer,
    Network,
    Numbers,
    Parallel,
    Part,
    UnrecognisedError,
)
from rlckpt.networks.weights import Weights, filters_of
from rlckpt.rules import DEPRECATED

CRITICS = ("q_net.", "twin_q_net.")

_OWN_CODE = ("custom_model", "custom_action_dist", "custom_preprocessor")
_OTHER_MODELS = ("use_attention", "_use_default_native_models")
_GROUPED = re.compile(r"\b(cnn|one_hot|flatten)s?\.(?=\d)")
# Until then it amended Ray's defaults, whatever `model` said.
_SAC_AMENDS_MODEL = (2, 4)
_MODEL_DEFAULTS = {
    "fcnet_hiddens": [256, 256],
    "fcnet_activation": "tanh",
    "conv_activation": "relu",
    "post_fcnet_activation": "relu",
    "vf_share_layers": True,
}


@dataclass(frozen=True)
class Blueprint:
    """All that decides which network a policy has."""

    family: str
    """PPO for every policy with a plain distribution; else DQN, SAC or DDPG."""
    config: Mapping[str, Any]
    observation: list[Part]
    """In the order of their keys."""
    action: list[Part]
    torch: bool
    minor: tuple[int, ...]
    """Of the release that built it."""

    def model(self, amended_by: str = "") -> dict[str, Any]:
        """The model config. SAC amends it for its actor, and for its critics."""
        former = {"policy_model_config": "policy_model", "q_model_config": "Q_model"}
        own = self.config.get(amended_by) or self.config.get(former.get(amended_by, ""))
        models = (Entries(self.config.get("model")), Entries(own))
        for key in (*_OWN_CODE, *_OTHER_MODELS):
            for value in (model.get(key) for model in models):
                if value and value != DEPRECATED:
                    raise UnrecognisedError(f"has {key}={name_of(value) or display('', value, 60)}")
        ignores_model = amended_by and self.minor < _SAC_AMENDS_MODEL
        return {**(_MODEL_DEFAULTS if ignores_model else models[0]), **models[1]}

    @property
    def is_image(self) -> bool:
        return [(part.path, len(part.shape)) for part in self.observation] == [((), 3)]


def without_aliases(arrays: Mapping[str, Numbers]) -> dict[str, Numbers]:
    """From Ray 2.3, each branch for a part of the observation is stored under two names."""
    return {_GROUPED.sub(r"\1_", name): array for name, array in arrays.items()}


def read_model(arrays: Mapping[str, Numbers], blueprint: Blueprint) -> Network:
    weights = Weights(arrays)
    reader = {"DQN": _dqn, "SAC": _sac, "DDPG": _ddpg}.get(blueprint.family, _actor_critic)
    network = reader(weights, blueprint)
    weights.finish()
    return network


def _actor_critic(weights: Weights, blueprint: Blueprint) -> Network:
    model = blueprint.model()
    if not model.get("use_lstm"):
        return _stock(weights, "", model, blueprint)
    value_head = weights.dense("_value_branch.", None)
    below = _stock(weights, "", model, blueprint)
    lstm = weights.lstm("lstm.", model, blueprint.action)
    head = weights.dense("_logits_branch.", None)
    return Network("policy", [*below.trunk, *below.head, lstm], head, None, value_head)


def _dqn(weights: Weights, blueprint: Blueprint) -> Network:
    config = blueprint.config
    if config.get("noisy"):
        raise UnrecognisedError("has noisy layers")
    below = _stock(weights, "", blueprint.model(), blueprint)
    advantage, value = (
        weights.dense(f"{module}.dueling_", "relu") + weights.dense(f"{module}.{last}.", None)
        for module, last in (("advantage_module", "A"), ("value_module", "V"))
    )
    low, high, atoms = (scalar(config.get(key, 1)) for key in ("v_min", "v_max", "num_atoms"))
    network = Network("q", below.trunk, below.head + advantage, support=(low, high, atoms))
    if not config.get("dueling"):
        return network
    return replace(network, trunk=below.trunk + below.head, head=advantage, value_head=value)


def _sac(weights: Weights, blueprint: Blueprint) -> Network:
    config = blueprint.config
    if config.get("_use_beta_distribution"):
        raise UnrecognisedError("has _use_beta_distribution=True")
    actor = _stock(weights, "action_model.", blueprint.model("policy_model_config"), blueprint)
    critics = []
    try:
        for prefix in filter(weights.has, CRITICS):
            critic = _stock(weights, prefix, blueprint.model("q_model_config"), blueprint)
            critics.append(critic.trunk + critic.head)
    except UnrecognisedError:
        critics = []  # Acting does not need them.
    weights.ignore(*CRITICS, "log_alpha", "target_entropy")
    squashed = config.get("normalize_actions") and not blueprint.action[0].counts
    kind: Any = "squashed" if squashed else "policy"
    return Network(kind, actor.trunk, actor.head, log_std=actor.log_std, critics=critics)


def _ddpg(weights: Weights, blueprint: Blueprint) -> Network:
    config, model, trunk = blueprint.config, blueprint.model(), list[Layer]()
    if config.get("use_state_preprocessor"):
        trunk = _stock(weights, "", model, blueprint).trunk
    head = weights.dense("policy_model.action_out.", None)
    trunk += weights.dense("policy_model.action_", config.get("actor_hidden_activation"))
    weights.ignore("q_model.", "twin_q_model.", "policy_model.action_out_squashed.")
    return Network("deterministic", trunk, head)


def _stock(weights: Weights, prefix: str, model: dict[str, Any], blueprint: Blueprint) -> Network:
    """Whichever network Ray's catalog chose for the observation."""
    if weights.has(f"{prefix}_convs."):
        return _vision(weights, prefix, model, blueprint.observation[0], blueprint.torch)
    if weights.has(f"{prefix}post_fc_stack."):
        return _complex(weights, prefix, model, blueprint.observation)
    function = model.get(
        "fcnet_activation" if model.get("fcnet_hiddens") else "post_fcnet_activation"
    )
    return Network(
        "policy",
        weights.dense(f"{prefix}_hidden_layers.", function),
        weights.dense(f"{prefix}_logits.", None),
        weights.dense(f"{prefix}_value_branch_separate.", function) or None,
        weights.dense(f"{prefix}_value_branch.", None),
        weights.optional(f"{prefix}_append_free_log_std.log_std"),
    )


def _vision(
    weights: Weights, prefix: str, model: dict[str, Any], image: Part, torch: bool
) -> Network:
    filters = [each[:3] for each in filters_of(model, image.shape)]
    filters[-1:] = [(*each, "valid") for each in filters[-1:]]

    def convolutions(name: str) -> list[Layer]:
        return weights.convolutions(prefix + name, filters, model.get("conv_activation"), torch)

    trunk, apart = convolutions("_convs."), "_value_branch_separate."
    # Ray leaves the last of post_fcnet_hiddens without an activation.
    head = weights.dense(f"{prefix}_convs.", model.get("post_fcnet_activation"), None)
    head += weights.dense(f"{prefix}_logits.", None)
    value_trunk = convolutions(apart) if weights.has(prefix + apart) else None
    value_head = weights.dense(prefix + (apart if value_trunk else "_value_branch."), None)
    return Network("policy", trunk, head, value_trunk, value_head)


def _complex(weights: Weights, prefix: str, model: dict[str, Any], parts: list[Part]) -> Network:
    branches = []
    for index, part in enumerate(parts):
        kind = "cnn" if len(part.shape) == 3 else "one_hot" if part.counts else "flatten"
        name = f"{prefix}{kind}_{index}."
        if not weights.has(name):
            raise IncompleteError("was saved without the weights for a part of its input")
        if kind == "cnn":
            branches.append((part, _vision(weights, name, model, part, torch=True).trunk))
        else:
            function = model.get("fcnet_activation")
            branches.append((part, weights.dense(f"{name}_hidden_layers.", function)))
        weights.ignore(f"{name}_value_branch")
    trunk: list[Layer] = branches[0][1] if len(parts) == 1 else [Parallel(branches)]
    after = f"{prefix}post_fc_stack."
    trunk += weights.dense(f"{after}_hidden_layers.", model.get("post_fcnet_activation"))
    weights.ignore(f"{after}_value_branch")
    head, value = (weights.dense(f"{prefix}{name}_layer.", None) for name in ("logits", "value"))
    return Network("policy", trunk, head, None, value)
