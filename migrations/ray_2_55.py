"""Ray 2.55: SAC's critic encodes observation and action apart, and Tune's loggers are gone."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.rules import AddFields, DropKey, Harmless, Migration, Step, Transform, change
from rlckpt.rules.source import DropArgument, MoveName, Removed, ServeArgument

from .transforms import joint_critic, loggers
from .transforms.parameter_numbers import UNWRAP_NUMBERS

_NO_LOGS = "an Algorithm no longer writes logs itself"


def _turn_off_layer_norms(agent: Agent, step: Step) -> Iterator[Finding]:
    """A module of the user's own may have given these names a meaning before Ray did."""
    for model in agent.model_configs if agent.policies.all_from("ray") else ():
        for key in ("fcnet_use_layernorm", "head_fcnet_use_layernorm"):
            if model.get(key) and not _took(agent, key):
                model[key] = False
                yield change(f"turn off {key}, which Ray ignored", name=key)


def _took(agent: Agent, key: str) -> bool:
    """Whether the layer norms are there: a user's catalog, or a nightly Ray, honoured the key."""
    return any(
        len(array.shape) == 1 and ("encoder" in name) != key.startswith("head_")
        for policy in agent.policies
        for name, array in policy.weights.items()
        if ".mlp." in name and name.endswith(".weight")
    )


MIGRATION = Migration(
    UNWRAP_NUMBERS,
    DropKey(
        "logger_config", why=_NO_LOGS, neutral=(None,), hint="log through Tune's LoggerCallback"
    ),
    # Only `AlgorithmConfig.build` read it, which neither `from_checkpoint` nor Tune calls.
    DropKey(
        "logger_creator",
        why=_NO_LOGS,
        neutral=(None,),
        hint="pass it to build() as logger_creator=, and port again",
        ignored_on_load=True,
    ),
    # The other new fields have their defaults on the class, where a stored object finds them.
    AddFields("DefaultModelConfig", {"fusionnet_hiddens": [256, 256]}, why="it has new fields"),
    Transform(
        "model-config",
        _turn_off_layer_norms,
        does="turn off the layer norms that Ray ignored",
        why="it has new fields",
    ).only(stack="new"),
    Transform(
        "sac-critic",
        joint_critic.keep_joint_critic,
        does="express the critic exactly in the new encoder",
        why="the default critic now encodes observation and action apart",
    ).only(stack="new"),
    Harmless(
        "ray.rllib.examples.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
)


SOURCE = [
    MoveName(
        "ray._common.utils.get_user_temp_dir",
        to="ray._common.utils.get_default_system_temp_dir",
        why="renamed",
    ),
    DropArgument("ray.init", "local_mode", why="Ray no longer runs in one process"),
    *(
        ServeArgument(call, "logger_creator", loggers.WITH_LOGGER, why=_NO_LOGS)
        for call in ("Algorithm", "AlgorithmConfig.build*")
    ),
    *loggers.CLASSES,
    Removed(
        (
            "Algorithm.__init__(logger_creator)",
            "ray.tune.logger.*Logger",
            "ray.tune.logger.LegacyLoggerCallback",
        ),
        "pass a LoggerCallback to Tune, or write the results of train() yourself",
    ),
]
