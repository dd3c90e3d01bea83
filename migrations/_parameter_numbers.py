"""Ray 2.41 to 2.55 lose the optimizer's state on the new stack, in silence, when they restore it.

They make a tensor of every number in it, also of those by which torch matches moments to
parameters, and then none matches. An array of objects is the one thing that they leave alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.arrays import Array, as_array, scalar
from rlckpt.formats.graph import Call, Global, dig, mapping
from rlckpt.rules import Step, Transform, change, note, tidy

from ._new_stack import LEARNER_STATE, optimizers

_MENDED = (2, 56)
# torch's batched update, its default on a GPU, also refuses tensors for betas.
_SEQUENCES = {"params": list, "betas": tuple}


def _groups(checkpoint: Checkpoint) -> Iterator[dict[Any, Any]]:
    for optimizer in optimizers(checkpoint).values():
        yield from map(mapping, dig(optimizer, "state", "param_groups") or ())


def _wrap(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if step.after.version.release[:2] >= _MENDED:
        return
    file, pickled = checkpoint.state_file(LEARNER_STATE), f"{LEARNER_STATE}.pkl"
    if not step.moves:
        if any(isinstance(group.get("params"), list) for group in _groups(checkpoint)):
            yield note(
                "training on will restart the optimizer",
                why="Ray 2.41 to 2.55 drop its moments even from their own checkpoints",
                hint="migrate to any later release",
            )
        return
    for group in _groups(checkpoint):
        for key in _SEQUENCES:
            if isinstance(group.get(key), list | tuple):
                group[key] = _object_array([scalar(item) for item in group[key]])
                yield change("store the optimizer so that Ray restores its moments", pickled)
    if file and file != pickled and optimizers(checkpoint):
        checkpoint[pickled] = checkpoint[file]
        del checkpoint[file]
        yield change("write the learner's state as pickle in place of msgpack", file)


def _unwrap(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    pickled = f"{LEARNER_STATE}.pkl"
    for group in _groups(checkpoint):
        for key, kind in _SEQUENCES.items():
            if (array := as_array(group.get(key))) and isinstance(array.data, list):
                group[key] = kind(array.data)
                yield tidy("store the optimizer in torch's own form", pickled)
    if pickled in checkpoint and "algorithm_state.msgpack" in checkpoint:
        checkpoint[f"{LEARNER_STATE}.msgpack"] = checkpoint[pickled]
        del checkpoint[pickled]
        yield tidy("write the learner's state as msgpack again", pickled)


def _object_array(items: list[Any]) -> Call:
    array = Array("|u1", (len(items),), b"").node()
    layout = (3, "|", None, None, None, -1, -1, 63)
    dtype = Call(Global("numpy", "dtype"), ("O8", False, True), state=layout)
    array.state = (1, (len(items),), dtype, False, items)
    return array


WRAP_NUMBERS = Transform(
    "optimizer-moments", _wrap, why="Ray 2.41 to 2.55 would drop them in silence"
).only(stack="new")
UNWRAP_NUMBERS = Transform(
    "optimizer-moments", _unwrap, why="a migration to Ray 2.41 to 2.55 had wrapped part of it"
).only(stack="new")
