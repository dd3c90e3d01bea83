"""Where the new stack's tree of components keeps things, from Ray 2.39 on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.formats.graph import attributes, dig, mapping

LEARNER_STATE = "learner_group/learner/state"
RUNNER_STATE = "env_runner/state"


def constructor_file(module: agent.Policy) -> str:
    return module.file.rpartition("module_state")[0] + CONSTRUCTOR


def keywords(constructor: Any) -> dict[Any, Any]:
    """The live keyword arguments in the content of a `class_and_ctor_args.pkl`."""
    return mapping(dig(constructor, "ctor_args_and_kwargs", 1))


def module_keywords(checkpoint: Checkpoint, module: agent.Policy) -> dict[Any, Any]:
    return keywords(checkpoint.get(constructor_file(module)))


def settings_in(model_config: Any) -> dict[Any, Any]:
    """The live entries of a model config, which is a dict or a DefaultModelConfig."""
    return attributes(model_config) or mapping(model_config)


def model_configs(checkpoint: Checkpoint) -> Iterator[tuple[str, dict[Any, Any]]]:
    """The live entries of every model config that an RLModule is built from, with its file."""
    stored = [(each.file, each.get("_model_config")) for each in checkpoint.configs]
    for file, spec in checkpoint.instances("RLModuleSpec"):
        stored.append((file, dig(spec, "model_config")))
    for module in agent.policies(checkpoint):
        given = module_keywords(checkpoint, module).get("model_config")
        stored.append((constructor_file(module), given))
    return ((file, settings_in(each)) for file, each in stored if each is not None)


def optimizers(checkpoint: Checkpoint) -> dict[Any, Any]:
    return mapping(dig(checkpoint.state(LEARNER_STATE), "optimizer"))


def module_ids(config: Config) -> list[Any]:
    policies = config.effective("policies")
    return list(mapping(policies) or (policies if isinstance(policies, list | tuple | set) else ()))


def is_multi_agent(config: Config) -> bool:
    return module_ids(config) != [agent.DEFAULT_POLICY]


def is_offline(config: Config) -> bool:
    """Whether the new stack learns from recorded files, and so needs no environment runners."""
    source = config.effective("input_")
    return source != "sampler" and isinstance(dig(source, 0) or source, str)


def has_refused_learner(config: Config) -> bool:
    """Whether IMPALA's or APPO's `validate` objects to the learner's place in Ray 2.41 and 2.42."""
    return bool(config.get("num_learners") == (1 if config.get("num_gpus_per_learner") else 0))
