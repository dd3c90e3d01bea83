"""Write arrays as safetensors' own writer does, but in pieces: it wants them all in memory."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from rlckpt.formats.arrays import Array, stored_bytes
from rlckpt.formats.blob import Blob, FormatError

# The widest come first in the file, so that every element is aligned.
_ORDER = ("u8", "i8", "f8", "f4", "u4", "i4", "f2", "u2", "i2", "i1", "u1", "b1")


def safetensors_pieces(arrays: Mapping[str, Array], metadata: dict[str, str]) -> Iterator[bytes]:
    for array in arrays.values():
        if array.dtype[1:] not in _ORDER:
            raise FormatError(f"safetensors has no type for an array of {array.dtype}")
    names = sorted(arrays, key=lambda name: (_ORDER.index(arrays[name].dtype[1:]), name))
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        array = arrays[name]
        kind, width = array.dtype[1], int(array.dtype[2:])
        start, end = end, end + array.size * width
        dtype = "BOOL" if kind == "b" else f"{kind.upper()}{8 * width}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    text += b" " * (-len(text) % 8)
    return chain([struct.pack("<Q", len(text)), text], *(_elements(arrays[name]) for name in names))


def _elements(array: Array) -> Iterator[bytes]:
    """Little-endian, in C order."""
    data = stored_bytes(array.data)
    blob = data if isinstance(data, Blob) else Blob.of(data)
    if blob.size != array.size * int(array.dtype[2:]):
        raise FormatError(f"an array is damaged: {blob.size} bytes do not fill {array.shape}")
    if array.fortran or array.dtype[0] == ">":
        flat = np.frombuffer(blob.read(), array.dtype).astype(f"<{array.dtype[1:]}", copy=False)
        yield flat.reshape(array.shape, order="F" if array.fortran else "C").tobytes()
    else:
        yield from blob.pieces()
