"""Take a value out of a `torch.save` archive, so that it can stand in a plain pickle."""

from __future__ import annotations

import struct
from typing import Any

from rlckpt.formats.arrays import Array, as_array, c_strides
from rlckpt.formats.blob import Blob
from rlckpt.formats.documents import Document, TorchArchive
from rlckpt.formats.graph import Call, Global, Persistent, Pickle, calls, dig, mapping

# What `torch.load` expects ahead of a storage: its magic number, format version and platform.
_PREAMBLE = (
    0x1950A86A20F9469CFC6C,
    1001,
    {
        "protocol_version": 1001,
        "little_endian": True,
        "type_sizes": {"short": 2, "int": 4, "long": 4},
    },
)


def unpacked(document: Document) -> Any:
    """The document's value, each tensor holding its own storage as it does under `pickle`."""
    if isinstance(document, TorchArchive):
        members = {name.partition("/")[2]: blob for name, blob in document.members.items()}
        for call in list(calls(document.value)):
            if isinstance(reference := dig(call.args, 0), Persistent):
                call.args = (_storage(reference, members), *call.args[1:])
    return document.value


def unpacked_weights(document: Document) -> dict[str, Any]:
    """A state dict as numpy arrays, which is how a module stores it in a plain pickle."""
    stored = mapping(unpacked(document))
    arrays = {name: as_array(value) for name, value in stored.items()}
    return {
        name: array.node() if array and array.data is not None else stored[name]
        for name, array in arrays.items()
    }


def make_tensor(array: Array) -> Call:
    """A tensor as `pickle` stores it, from a float32 array in C order."""
    reference = Persistent(("storage", Global("torch", "FloatStorage"), "0", "cpu", array.size))
    storage = _storage(reference, {"data/0": Blob.of(array.data)})
    strides = c_strides(array.shape)
    hooks = Call(Global("collections", "OrderedDict"))
    arguments = (storage, 0, array.shape, strides, False, hooks)
    return Call(Global("torch._utils", "_rebuild_tensor_v2"), arguments)


def _storage(reference: Persistent, members: dict[str, Blob]) -> Call:
    _, kind, key, device, count = reference.key
    rest: Pickle | Blob = Blob.of(struct.pack("<q", count)) + members[f"data/{key}"]
    for part in reversed(
        [*_PREAMBLE, Persistent(("storage", kind, key, device, count, None)), [key]]
    ):
        rest = Pickle(part, protocol=2, rest=rest)
    return Call(Global("torch.storage", "_load_from_bytes"), (rest,))
