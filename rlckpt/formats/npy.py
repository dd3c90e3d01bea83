"""Arrays as text: numpy's `.npy` file, compressed and in base64, as serialized spaces hold them.

Importing numpy for its own codec would take half as long as a whole migration.
"""

from __future__ import annotations

import base64
import struct
import zlib

from rlckpt.formats.arrays import Array, payload
from rlckpt.formats.blob import FormatError

_MAGIC = b"\x93NUMPY\x01\x00"
_ALIGNMENT = 64
_MAX_BYTES = 1 << 28


def encode_array(array: Array) -> str:
    header = repr({"descr": array.dtype, "fortran_order": array.fortran, "shape": array.shape})
    # The length field takes two bytes, and the header ends in a newline.
    header += " " * (-(len(_MAGIC) + 2 + len(header) + 1) % _ALIGNMENT) + "\n"
    file = _MAGIC + struct.pack("<H", len(header)) + header.encode() + payload(array.data)
    return base64.b64encode(zlib.compress(file)).decode()


def decode_array(text: str) -> Array:
    import ast

    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_BYTES)
        end = 10 + int.from_bytes(data[8:10], "little")
        header = ast.literal_eval(data[10:end].decode())
        shape = tuple(map(int, header["shape"]))
        return Array(str(header["descr"]), shape, data[end:], bool(header["fortran_order"]))
    except (ValueError, TypeError, KeyError, SyntaxError, RecursionError, zlib.error) as error:
        raise FormatError("a space holds a damaged array") from error
