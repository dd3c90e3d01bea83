"""From Ray 2.3, a game gets Ray's Atari wrappers only by an ALE/ id, and not by what it is."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import mapping
from rlckpt.rules import Step, change, holders

_LEGACY_ID = re.compile(
    r"(?P<game>[A-Za-z]+)(?P<kind>NoFrameskip|Deterministic)-v(?P<version>[04])"
)


def keep_wrappers(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in holders(checkpoint, "env"):
        old, given = config["env"], mapping(config.effective("env_config"))
        if not isinstance(old, str) or config.effective("preprocessor_pref") != "deepmind":
            continue
        if legacy := _LEGACY_ID.fullmatch(old):
            config["env"] = new = f"ALE/{legacy['game']}-v5"
            config["env_config"] = options = _options_of(legacy) | given
            yield change(f"env {old} becomes {new}", config.file, name="env", old=old, new=new)
        elif old.startswith("ALE/") and "-ram" not in old and given.get("frameskip") == 1:
            # The wrappers now skip four frames when they see a 1. This range holds nothing else.
            config["env_config"] = options = given | {"frameskip": (1, 2)}
        else:
            continue
        summary = "set env_config to play the game as before"
        yield change(summary, config.file, name="env_config", old=given, new=options)


def _options_of(legacy: re.Match[str]) -> dict[str, object]:
    """What ale-py registers under that id."""
    fixed_skip = 3 if legacy["game"] == "SpaceInvaders" else 4
    return {
        "frameskip": 1 if legacy["kind"] == "NoFrameskip" else fixed_skip,
        "repeat_action_probability": 0.25 if legacy["version"] == "0" else 0.0,
        "full_action_space": False,
    }
