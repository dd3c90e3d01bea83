"""The default RLModules, of the new and the hybrid stack."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from rlckpt.formats.arrays import scalar
from rlckpt.formats.by_value import StoredClass
from rlckpt.formats.values import name_of
from rlckpt.networks.description import Layer, Network, Numbers, Part, UnrecognisedError
from rlckpt.networks.weights import Weights, filters_of
from rlckpt.releases import Release

LOG_STD_LIMIT = "log_std_clip_param"
DEFAULT_LOG_STD_LIMIT = 20.0
PREVIOUS_STEP_CATALOG = "PreviousStepCatalog"
OBSERVATION_SHAPE = "observation_shape"
"""That catalog's key in the model config: the shape before the previous step is appended."""

_STOCK = re.compile(r"ray\.rllib\.algorithms\.(ppo|appo|impala|bc|marwil|dqn|sac|cql|iql|tqc)\.")
_TRAINING_ONLY = ("_old_", "old_", "_target_", "target_", "qf", "vf_encoder.")
_NEW_MODEL_CONFIG = (2, 38)
_ATOMS_ARE_CENTRED = (2, 41)
_CHANNELS_LAST = (2, 6)


def require_stock(module_class: Any, catalog: Any) -> None:
    # Migrations derive these from Ray's own. The first is for SAC's former critic.
    if name_of(catalog) in ("JointCriticCatalog", PREVIOUS_STEP_CATALOG):
        catalog = StoredClass(catalog).bases[0]
    for given in filter(None, (module_class, catalog)):
        name = given if isinstance(given, str) else name_of(given) or "an object"
        if not _STOCK.match(name) or ".tf." in name:
            raise UnrecognisedError(f"is built by {name}")


def read_module(
    arrays: Mapping[str, Numbers],
    model: Mapping[str, Any],
    observation: list[Part],
    action: list[Part],
    release: Release,
) -> Network:
    minor = release.version.release[:2]
    limits = {
        name: each for name, each in arrays.items() if name.endswith(f"{LOG_STD_LIMIT}_const")
    }
    weights = Weights({name: each for name, each in arrays.items() if name not in limits})
    weights.ignore(*_TRAINING_ONLY)
    head_key = "head_fcnet_activation" if minor >= _NEW_MODEL_CONFIG else "post_fcnet_activation"

    def encoder(prefix: str) -> list[Layer]:
        if weights.has(f"{prefix}lstm."):
            # Ray's own catalog ignores lstm_use_prev_action and lstm_use_prev_reward.
            fed = model if OBSERVATION_SHAPE in model else {}
            return [*encoder(f"{prefix}tokenizer."), weights.lstm(f"{prefix}lstm.", fed, action)]
        if weights.has(f"{prefix}net.0.cnn.") and minor >= _CHANNELS_LAST:
            filters = filters_of(model, observation[0].shape)
            function = model.get("conv_activation", "relu")
            return weights.convolutions(f"{prefix}net.0.cnn.", filters, function)
        return weights.dense(f"{prefix}net.mlp.", model.get("fcnet_activation", "tanh"))

    def head(name: str) -> list[Layer]:
        return weights.dense(f"{name}.net.mlp.", model.get(head_key, "relu"), None)

    kind: Any = "q" if weights.has("af.") else "policy"
    if weights.has("pi_encoder.") and not action[0].counts:
        kind = "squashed"
    pi = next(filter(lambda name: weights.has(f"{name}."), ("af", "_pi_head")), "pi")
    limit = math.inf
    if kind == "policy" and minor >= _NEW_MODEL_CONFIG and not (action[0].counts or action[0].path):
        stated = scalar(model.get(LOG_STD_LIMIT, DEFAULT_LOG_STD_LIMIT))
        limit = float(limits.get(f"{pi}.{LOG_STD_LIMIT}_const", [stated])[0])
    places = ("encoder.actor_encoder.", "encoder.encoder.", "encoder.", "pi_encoder.", "_encoder.")
    low, high, atoms = (scalar(model.get(key, 1)) for key in ("v_min", "v_max", "num_atoms"))
    value_head = head("vf") or None
    if kind == "q" and atoms > 1 and minor >= _ATOMS_ARE_CENTRED:
        value_head = None  # It shifts all atoms alike, which the softmax undoes.
    network = Network(
        kind,
        encoder(next(filter(weights.has, places), "")),
        head(pi),
        encoder("encoder.critic_encoder.") or None,
        value_head,
        weights.optional(f"{pi}.log_std"),
        limit,
        (low, high, atoms),
    )
    weights.finish()
    return network
