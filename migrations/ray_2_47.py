"""Ray 2.47: a setting, and no longer the input, decides whether environment runners start."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global, dig
from rlckpt.rules import AddKeys, Migration, MoveClass, Step, Transform, change

from ._new_stack import is_offline, module_keywords

_EXAMPLES = "ray.rllib.examples"
_IDLE_ENV = f"{_EXAMPLES}.envs.classes.random_env.RandomEnv"


def _give_runner(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """The runner is never asked for samples, but it does need an environment."""
    for config in checkpoint.configs:
        if not config.complete or not is_offline(config):
            continue
        if not config.get("_is_online"):
            config["_is_online"] = True
            summary = "start an idle environment runner; it still learns offline"
            yield change(summary, config.file, name="_is_online", old=False, new=True)
        if not config.get("env"):
            config["env"], config["env_config"] = copy.deepcopy(_environment(checkpoint, config))
            summary = "give that runner an environment with the agent's spaces"
            yield change(summary, config.file, name="env", old=None, new=config["env"])
            yield change(summary, config.file, name="env_config", new=config["env_config"])


def _environment(checkpoint: Checkpoint, config: Config) -> tuple[Any, Any]:
    evaluation = config.get("evaluation_config")
    if env := dig(evaluation, "env"):
        return env, dig(evaluation, "env_config") or config.get("env_config", {})
    # A runner's module gets what its own connectors put out, and not the learner's.
    has_connector = config.get("_env_to_module_connector")
    given = config if has_connector else module_keywords(checkpoint, agent.policies(checkpoint)[0])
    return Global.of(_IDLE_ENV), {key: given[key] for key in ("observation_space", "action_space")}


MIGRATION = Migration(
    AddKeys("_is_online", why="it is False for the algorithms that learn offline"),
    *(
        MoveClass(f"{_EXAMPLES}.learners.{module}", to=f"{_EXAMPLES}.algorithms.{module}")
        for module in (
            "classes.maml_lr_differentiable_learner",
            "classes.maml_lr_differentiable_rlm",
            "classes.maml_lr_meta_learner",
        )
    ),
)

STANDING = Migration(
    Transform(
        "offline-restore",
        _give_runner,
        why="restoring sends the weights to the environment runners, and fails if there are none",
    ).only(stack="new"),
)
