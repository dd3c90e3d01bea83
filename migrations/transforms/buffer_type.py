"""From 2.43 on, Ray asks `"EpisodeReplayBuffer" in type`, which a class cannot answer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.subclass import subclass
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global
from rlckpt.formats.values import name_of
from rlckpt.rules import Step, change

KEY = "replay_buffer_config.type"
_PACKAGE = "ray.rllib.utils.replay_buffers"


def make_type_testable(agent: Agent, step: Step) -> Iterator[Finding]:
    """A bare name serves for Ray's own buffers, except in old-stack DQN.

    Its `validate` turns any name into the class, so Ray cannot build it at all from a plain
    config. There, and for the user's own buffers, the class gets a subclass that can answer.
    """
    needs_class = step.algorithm == "DQN" and agent.stack == "old"
    for config in agent.holding(KEY):
        old = config[KEY]
        path = old if isinstance(old, str) else name_of(old)
        if not path:
            continue
        module, _, name = path.rpartition(".")
        is_rays = module.startswith(_PACKAGE) or (not module and isinstance(old, str))
        if is_rays and not needs_class:
            if old != name:
                config[KEY] = name
                yield change(f"name the replay buffer {name} by text")
        elif not isinstance(old, str) or agent.stack == "old":
            base = Global(module or _PACKAGE, name) if isinstance(old, str) else old
            config[KEY] = _testable(base, name)
            summary = f"the replay buffer becomes an empty subclass of {name} that Ray can test"
            yield change(summary)


def _testable(base: Any, name: str) -> Call:
    # A builtin is not bound as a method, so `text in cls` is `callable(text)`: False.
    metaclass = subclass(
        Global("abc", "ABCMeta"),
        "NameTestable",
        _PACKAGE,
        Global("builtins", "type"),
        __contains__=Global("builtins", "callable"),
    )
    return subclass(base, name, _PACKAGE, metaclass)
