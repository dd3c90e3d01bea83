"""Ray 2.55: SAC's critic encodes observation and action apart, and Tune's loggers are gone."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import attributes
from rlckpt.rules import DropKey, EditData, Harmless, Migration, Step, Transform, change, tidy

from . import _joint_critic
from ._new_stack import model_configs
from ._parameter_numbers import UNWRAP_NUMBERS


def _extend_model_configs(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    # The other new fields have their defaults on the class, where a stored object finds them.
    for file, stored in checkpoint.instances("DefaultModelConfig"):
        attributes(stored).setdefault("fusionnet_hiddens", [256, 256])
        yield tidy("add fusionnet_hiddens to DefaultModelConfig", file)
    for file, model in model_configs(checkpoint):
        for key in ("fcnet_use_layernorm", "head_fcnet_use_layernorm"):
            if model.get(key) and _uses_rays_modules(checkpoint) and not _took(checkpoint, key):
                model[key] = False
                yield change(f"turn off {key}, which Ray ignored", file, name=key, old=True)


def _uses_rays_modules(checkpoint: Checkpoint) -> bool:
    """A module of the user's own may have given these names a meaning before Ray did."""
    return all((each.class_name or "").startswith("ray.") for each in agent.policies(checkpoint))


def _took(checkpoint: Checkpoint, key: str) -> bool:
    """Whether the layer norms are there: a user's catalog, or a nightly Ray, honoured the key."""
    return any(
        len(array.shape) == 1 and ("encoder" in name) != key.startswith("head_")
        for policy in agent.policies(checkpoint)
        for name, array in policy.weights.items()
        if ".mlp." in name and name.endswith(".weight")
    )


MIGRATION = Migration(
    UNWRAP_NUMBERS,
    DropKey(
        "logger_creator",
        "logger_config",
        why="an Algorithm no longer writes logs itself",
        neutral=(None,),
        hint="log through Tune's LoggerCallback",
    ),
    EditData("model-config", _extend_model_configs, why="it has new fields").only(stack="new"),
    Transform(
        "sac-critic",
        _joint_critic.keep_joint_critic,
        why="the default critic now encodes observation and action apart",
    ).only(stack="new"),
    Harmless(
        "ray.rllib.examples.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
)
