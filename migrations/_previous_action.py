"""The old stack's LSTM that is fed its previous discrete action.

Ray sizes it with gymnasium's `Discrete.n`, a numpy integer, and recent torch takes only an int.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.checkpoint import agent
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.config import Config
from rlckpt.checkpoint.spaces import Space
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import attributes, dig, mapping
from rlckpt.rules import Step, Transform, change, note

from ._new_stack import module_ids
from ._space_objects import space_object


def _give_plain_size(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if agent.framework(checkpoint) != "torch":
        return
    for policy in agent.policies(checkpoint):
        model = dig(checkpoint[policy.file], "policy_spec", "config", "model")
        space = policy.action_space
        fed_back = dig(model, "use_lstm") and dig(model, "lstm_use_prev_action")
        if not fed_back or space is None or not _is_discrete(space):
            continue
        main = checkpoint.config
        if checkpoint.kind != "algorithm" or main is None or space.kind != "Discrete":
            yield note("load it with a torch from before 2026", policy.file)
            continue
        if _pin(main, policy.id, space):
            yield change(f"policies names {policy.id}'s action space with a plain int", main.file)
        yield note("Policy.from_checkpoint needs a torch from before 2026", policy.file)


def _is_discrete(space: Space) -> bool:
    return "Discrete" in space.kind or any(map(_is_discrete, space.parts.values()))


def _pin(config: Config, policy_id: str, space: Space) -> bool:
    """A policy's own space wins over the environment's. Returns whether that took an edit."""
    specs = mapping(config["policies"]) or dict.fromkeys(module_ids(config))
    spec: Any = specs.get(policy_id) or (None,) * 4
    if policy_id not in specs or type(dig(dig(spec, 2) or dig(spec, "action_space"), "n")) is int:
        return False
    plain = space_object(space)
    attributes(plain)["n"] = int(scalar(space.fields["n"]))
    if attributes(spec):
        attributes(spec)["action_space"] = plain
    else:
        specs[policy_id] = (*spec[:2], plain, *spec[3:])
    config["policies"] = {name: each or (None,) * 4 for name, each in specs.items()}
    return True


PLAIN_ACTION_SIZE = Transform(
    "previous-action",
    _give_plain_size,
    why="Ray sizes this LSTM with a numpy integer, which later torch refuses",
).only(stack="old")
