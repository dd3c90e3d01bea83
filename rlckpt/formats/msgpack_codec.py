"""msgpack with msgpack-numpy's arrays, which become the same nodes as in a pickle.

The library works in memory. So a random token stands in for the elements of each large array.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import Any

import msgpack

from rlckpt.formats.arrays import Array, as_array, make_scalar, stored_bytes
from rlckpt.formats.blob import LAZY_BYTES, Blob, FormatError
from rlckpt.formats.budget import Budget
from rlckpt.formats.graph import Call, mapping
from rlckpt.formats.values import show

# By tag: the width of the length that follows it, and how many bytes come besides that length.
_WIDTHS = dict(zip(b"\xc4\xc5\xc6\xc7\xc8\xc9\xd9\xda\xdb", (1, 2, 4) * 3, strict=True))
_WIDTHS |= {0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}
_FIXED = dict(enumerate((1, 1, 1, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17), 0xC7))
_FIXED |= dict(enumerate(range(32), 0xA0))
_MAPS, _ARRAYS = {*range(0x80, 0x90), 0xDE, 0xDF}, {*range(0x90, 0xA0), 0xDC, 0xDD}
_ELEMENTS = msgpack.packb(b"data")
"""The key of an array's elements. Other bytes are values that rules look into."""


def decode(source: Blob, budget: Budget) -> Any:
    data, payloads = _outline(source, budget)
    return msgpack.unpackb(
        data,
        object_pairs_hook=_map_or_array,
        ext_hook=lambda code, token: payloads.get(token) or msgpack.ExtType(code, token),
        strict_map_key=False,
    )


def encode(value: Any) -> Iterator[bytes]:
    token, payloads = os.urandom(16), []

    def plain(node: Any) -> Any:
        if isinstance(node, Blob):
            if node.size < LAZY_BYTES or node.kind == "str":
                return node.read().decode() if node.kind == "str" else node.read()
            payloads.append(node)
            return token
        array = as_array(node)
        if array and node.func.name == "scalar":
            return {b"nd": False, b"type": array.dtype, b"data": stored_bytes(array.data)}
        if array and not array.fortran:
            layout = {b"type": array.dtype, b"kind": b"", b"shape": array.shape}
            return {b"nd": True, **layout, b"data": stored_bytes(array.data)}
        if isinstance(node, Call) and node.path.startswith("collections."):
            return node.items if node.path == "collections.deque" else mapping(node)
        raise FormatError(f"msgpack cannot hold {show(node)}")

    first, *stretches = msgpack.packb(value, default=plain).split(msgpack.packb(token))
    yield first
    for blob, stretch in zip(payloads, stretches, strict=True):
        layout, tag = (">BI", 0xC6) if blob.size >> 16 else (">BH", 0xC5)
        yield struct.pack(layout, tag, blob.size)
        yield from blob.pieces()
        yield stretch


def _outline(source: Blob, budget: Budget) -> tuple[bytearray, dict[bytes, Blob]]:
    """The file without its large payloads. Its values are paid for before any is built."""
    data, payloads, awaited = bytearray(), {}, 1
    with source.open() as file:
        while awaited and (head := file.read(1)):
            awaited -= 1
            head += file.read(_WIDTHS.get(tag := head[0], 0))
            length = tag & 15 if 0x80 <= tag < 0xA0 else int.from_bytes(head[1:], "big")
            if length > source.size:
                raise ValueError("a value is longer than the file")
            if tag in _MAPS or tag in _ARRAYS:
                each = 2 if tag in _MAPS else 1
                budget.spend((12 if tag in _MAPS else 2) * length, each)
                awaited += each * length
            elif tag in b"\xc5\xc6" and length >= LAZY_BYTES and data.endswith(_ELEMENTS):
                budget.spend(objects=2)
                payloads[token := os.urandom(16)] = source.slice(file.tell(), length)
                head = msgpack.packb(msgpack.ExtType(0, token))
                file.seek(length, os.SEEK_CUR)
            elif length := length + _FIXED.get(tag, 0):
                budget.spend(
                    objects=0 if 0xCA <= tag <= 0xD3 else 1, size=length
                )  # numbers are small
                head += file.read(length)
            data += head
        data += file.read(1)  # the library refuses anything after the value
    return data, payloads


def _map_or_array(entries: list[tuple[Any, Any]]) -> Any:
    # A tuple that was a key comes back as a list.
    stored = {tuple(key) if type(key) is list else key: value for key, value in entries}
    if b"nd" not in stored or stored.get(b"kind"):
        return stored
    if stored[b"nd"]:
        return Array(stored[b"type"], tuple(stored[b"shape"]), stored[b"data"]).node()
    return make_scalar(stored[b"type"], stored[b"data"])
