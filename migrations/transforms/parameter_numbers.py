"""Some releases lose the optimizer's state, in silence, when they restore it.

Up to Ray 2.4 the old stack does, and from 2.41 to 2.55 the new one.
They make a tensor of every number in it, also of those by which torch matches moments to
parameters, and then none matches. An array of objects is the one thing that they leave alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import msgpack_files
from rlckpt.findings import Finding
from rlckpt.formats.arrays import Array, as_array, scalar
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import Step, Transform, change, tidy

# torch's batched update, its default on a GPU, also refuses tensors for betas.
_SEQUENCES = {"params": list, "betas": tuple}


def _groups(agent: Agent) -> list[Entries]:
    return [group for optimizer in agent.optimizers for group in optimizer.groups]


def _wrap(agent: Agent, step: Step) -> Iterator[Finding]:
    if agent.optimizers:
        msgpack_files.pickle_learner(agent)
        yield change("write the learner's state as pickle in place of msgpack")
    for group in _groups(agent):
        for key in _SEQUENCES:
            if isinstance(group.get(key), list | tuple):
                group[key] = _object_array([scalar(item) for item in group[key]], step)


def _unwrap(agent: Agent, step: Step) -> Iterator[Finding]:
    for group in _groups(agent):
        for key, kind in _SEQUENCES.items():
            if (array := as_array(group.get(key))) and isinstance(array.data, list):
                group[key] = kind(array.data)
    yield tidy("store the optimizer in torch's own form")
    msgpack_files.pack_learner(agent)
    yield tidy("write the learner's state as msgpack again")


def _object_array(items: list[Any], step: Step) -> Call:
    array = Array("|u1", (len(items),), b"").node()
    if step.target.numpy_major > 1:
        array.func = Global("numpy._core.multiarray", "_reconstruct")
    layout = (3, "|", None, None, None, -1, -1, 63)
    dtype = Call(Global("numpy", "dtype"), ("O8", False, True), state=layout)
    array.state = (1, (len(items),), dtype, False, items)
    return array


WRAP_NUMBERS = Transform(
    "optimizer-moments",
    _wrap,
    does="store the optimizer so that Ray restores its moments",
    why="this release would drop them in silence, and make tensors of Adam's betas",
)
UNWRAP_NUMBERS = Transform(
    "optimizer-moments",
    _unwrap,
    does="store the optimizer in torch's own form",
    why="a migration to an earlier release had wrapped part of it",
).only(stack="new")
