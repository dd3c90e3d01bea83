"""From Ray 2.3, a game gets Ray's Atari wrappers only by an ALE/ id, and not by what it is."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.stock_environments import is_seen_in_colour
from rlckpt.findings import Finding
from rlckpt.rules import Step, change, loss

_LEGACY_ID = re.compile(
    r"(?P<game>[A-Za-z]+)(-ram)?(?P<kind>NoFrameskip|Deterministic)-v(?P<version>[04])"
)
# The wrappers now skip four frames when they see a frameskip of 1. This range holds nothing else.
_ONE_FRAME = (1, 2)


def keep_wrappers(agent: Agent, step: Step) -> Iterator[Finding]:
    for config in agent.holding("env"):
        old, given = config["env"], {**Entries(config.effective("env_config"))}
        if not isinstance(old, str) or config.effective("preprocessor_pref") != "deepmind":
            continue
        legacy = _LEGACY_ID.fullmatch(old)
        if not (legacy or old.startswith("ALE/")) or not is_seen_in_colour(old, given):
            continue
        options = given
        if legacy:
            config["env"] = new = f"ALE/{legacy['game']}-v5"
            options = _options_of(legacy) | given
            yield change(f"env {old} becomes {new}", name="env")
        wrappers_skipped, wrappers_will_skip = "NoFrameskip" in old, options.get("frameskip") == 1
        if wrappers_will_skip and not wrappers_skipped:
            options = options | {"frameskip": _ONE_FRAME}
        elif wrappers_skipped and not wrappers_will_skip:
            yield loss(
                "each step of the game will last a quarter of the frames that it did",
                config.file,
                name="frameskip",
                hint="accept it, and --set env_config.frameskip to four times its value",
            )
        if options is not given:
            config["env_config"] = options
            summary = "set env_config to play the game as before"
            yield change(summary, name="env_config")


def _options_of(legacy: re.Match[str]) -> dict[str, object]:
    """What ale-py registers under that id."""
    fixed_skip = 3 if legacy["game"] == "SpaceInvaders" else 4
    return {
        "frameskip": 1 if legacy["kind"] == "NoFrameskip" else fixed_skip,
        "repeat_action_probability": 0.25 if legacy["version"] == "0" else 0.0,
        "full_action_space": False,
    }
