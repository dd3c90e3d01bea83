"""From torch 2.6 on, `torch.load` refuses numpy's values unless its caller says otherwise.

Ray does not say so (`TorchRLModule.load_state`, `TorchLearner._load_optimizers`), and from 2.11
to 2.32 it saves a module's weights as arrays. It takes tensors just as well.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.formats.arrays import Array, as_array, payload, scalar
from rlckpt.formats.blob import Blob
from rlckpt.formats.documents import TorchArchive
from rlckpt.formats.graph import Call, Global, Persistent
from rlckpt.rules import Step, Transform, change

_STORAGES = {
    "f2": "Half",
    "f4": "Float",
    "f8": "Double",
    "b1": "Bool",
    "u1": "Byte",
    "i1": "Char",
    "i2": "Short",
    "i4": "Int",
    "i8": "Long",
}


def _store_as_tensors(agent: Agent, step: Step) -> Iterator[Finding]:
    torch = step.target.libraries.get("torch")
    if torch and Version(torch).release < (2, 6):
        return
    for module in agent.modules:
        weights = module.tensors
        if not (weights.file and isinstance(archive := weights.file.document, TorchArchive)):
            continue
        for name, value in weights.items():
            if _is_numpys(value) and (array := as_array(value)) and array.dtype[1:] in _STORAGES:
                weights[name] = _tensor_in(archive, array)
        # Such as a learning rate that numpy worked out.
        for group in (group for optimizer in module.optimizers for group in optimizer.groups):
            group.update({key: scalar(value) for key, value in group.items() if _is_numpys(value)})
    # Where nothing tells of another torch than the one that loads it today, the gate does not ask.
    yield replace(change(TORCH_LOAD.describe()), optional=not (torch or step.moves))


def _is_numpys(value: object) -> bool:
    return isinstance(value, Call) and value.path.startswith("numpy.")


def _tensor_in(archive: TorchArchive, array: Array) -> Call:
    """A tensor as `torch.save` stores it: its elements are a member of the archive."""
    folder, key = next(iter(archive.members)).partition("/")[0], f"numpy{len(archive.members)}"
    archive.members[f"{folder}/data/{key}"] = Blob.of(payload(array.data))
    kind = Global("torch", f"{_STORAGES[array.dtype[1:]]}Storage")
    storage = Persistent(("storage", kind, key, "cpu", array.size))
    shape = array.shape
    strides = tuple(
        math.prod(shape[:axis] if array.fortran else shape[axis + 1 :])
        for axis in range(len(shape))
    )
    hooks = Call(Global("collections", "OrderedDict"))
    arguments = (storage, 0, shape, strides, False, hooks)
    return Call(Global("torch._utils", "_rebuild_tensor_v2"), arguments)


TORCH_LOAD = (
    Transform(
        "torch-load",
        _store_as_tensors,
        does="numpy's values become tensors and plain numbers",
        why="from torch 2.6 on, torch.load refuses them",
    )
    .only(stack=("hybrid", "new"))
    .for_targets("2.5", "2.32")
)
