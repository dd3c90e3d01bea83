"""Arrays as text: numpy's `.npy` file, compressed and in base64, as serialized spaces hold them."""

from __future__ import annotations

import base64
import struct
import zlib

from rlckpt.formats.arrays import Array, payload

_MAGIC = b"\x93NUMPY\x01\x00"
_ALIGNMENT = 64


def encode_array(array: Array) -> str:
    header = repr({"descr": array.dtype, "fortran_order": array.fortran, "shape": array.shape})
    # The length field takes two bytes, and the header ends in a newline.
    header += " " * (-(len(_MAGIC) + 2 + len(header) + 1) % _ALIGNMENT) + "\n"
    file = _MAGIC + struct.pack("<H", len(header)) + header.encode() + payload(array.data)
    return base64.b64encode(zlib.compress(file)).decode()
