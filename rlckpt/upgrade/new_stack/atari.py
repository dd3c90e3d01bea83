"""The old stack put wrappers around an Atari game. The new one needs an environment with them."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy

from packaging.version import Version

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.stock_environments import is_stock_environment
from rlckpt.findings import Finding
from rlckpt.rules import Step, change
from rlckpt.upgrade.libraries.spaces import current_environment
from rlckpt.upgrade.new_stack.converted import Converted
from rlckpt.upgrade.new_stack.embedding import Embedder

_GYMNASIUM = Version("1.0")
"""The oldest that a target of the conversion has."""


def wrap(agent: Agent, policies: list[Converted], step: Step) -> Iterator[Finding]:
    if not (wrappers := policies[0].atari_wrappers):
        return
    wrapped = Embedder(step.target)["WrappedGame"]
    for config in agent.holding("env"):
        if is_stock_environment(config["env"]):
            game = current_environment(config["env"], _GYMNASIUM)
            config["env"] = deepcopy(wrapped)
            yield change("env becomes WrappedGame, which adds Ray's Atari wrappers", name="env")
            config["env_config"] = {**Entries(config.get("env_config")), "game": game, **wrappers}
            yield change(f"env_config names the game, {game}", name="env_config")
