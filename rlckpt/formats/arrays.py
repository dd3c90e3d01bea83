"""numpy arrays and torch tensors in a graph, without numpy or torch."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rlckpt.formats.blob import Blob, FormatError
from rlckpt.formats.graph import Call, Global, Pickle, dig

_STRUCT_CODES = dict(
    zip(
        ("b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"),
        "?bBhHiIqQefd",
        strict=True,
    )
)
_TORCH_DTYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "|i1",
    "ByteStorage": "|u1",
    "BoolStorage": "|b1",
}


@dataclass(frozen=True, slots=True)
class Array:
    """A read-only view of a stored array, tensor or numpy scalar."""

    dtype: str
    """As numpy spells it: `<f4`."""
    shape: tuple[int, ...]
    data: Any
    """Its elements, for `payload`. None where they are not one plain run of bytes."""
    fortran: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flat(self) -> list[Any]:
        """The elements as Python numbers, in the order stored."""
        data, code = payload(self.data), _STRUCT_CODES.get(self.dtype[1:])
        if code is None or len(data) != self.size * struct.calcsize("<" + code):
            raise FormatError(f"an array of {self.dtype} holds no plain numbers")
        return list(struct.unpack(f"{self.dtype[0].replace('|', '<')}{self.size}{code}", data))

    def node(self) -> Call:
        """A new numpy array for a graph, in a form that numpy 1 and 2 both load."""
        rebuild = Global("numpy.core.multiarray", "_reconstruct")
        data = self.data
        if isinstance(data, Blob):
            data = Blob(data.origin, data.offset, data.size)
        else:
            data = payload(data)
        state = (1, self.shape, make_dtype(self.dtype), self.fortran, data)
        return Call(rebuild, (Global("numpy", "ndarray"), (0,), b"b"), state=state)


def make_array(numbers: Sequence[float], dtype: str, shape: Sequence[int] | None = None) -> Call:
    """A new numpy array from its elements in C order: `make_array([0.0, 1.0], "<f4")`."""
    data = struct.pack(f"<{len(numbers)}{_STRUCT_CODES[dtype[1:]]}", *numbers)
    return Array(dtype, (len(numbers),) if shape is None else tuple(shape), data).node()


def zeros_maker(dtype: str) -> Callable[[tuple[int, ...]], Call]:
    """Makes arrays that share their names and dtype, so that a long list of them can be folded."""
    model, kind = Array(dtype, (), b"").node(), make_dtype(dtype)

    def zeros(shape: tuple[int, ...]) -> Call:
        data = bytes(math.prod(shape) * int(dtype[2:]))
        return Call(model.func, model.args, state=(1, shape, kind, False, data))

    return zeros


def make_scalar(dtype: str, data: bytes) -> Call:
    return Call(Global("numpy.core.multiarray", "scalar"), (make_dtype(dtype), data))


def make_dtype(dtype: str) -> Call:
    order, kind, count = dtype[0], dtype[1], dtype[2:]
    sizes = {"U": (4 * int(count or 0), 4, 8), "S": (int(count or 0), 1, 0)}.get(kind, (-1, -1, 0))
    state = (3, order, None, None, None, *sizes)
    return Call(Global("numpy", "dtype"), (kind + count, False, True), state=state)


def dtype_of(value: Any) -> str | None:
    if isinstance(value, Call) and value.path == "numpy.dtype":
        order, kind = dig(value.state, 1), dig(value.args, 0)
        if order in ("<", ">", "|", "=") and isinstance(kind, str):
            return f"{order}{kind}"
    return None


def payload(value: Any) -> bytes:
    """The bytes that a stored value stands for, read into memory."""
    if isinstance(value, Pickle):
        value = value.source
    if isinstance(value, Call) and value.path == "_codecs.encode":  # bytes in protocol 2
        text = dig(value.args, 0)
        return (text.read().decode() if isinstance(text, Blob) else str(text)).encode("latin-1")
    if isinstance(value, Blob):
        return value.read()
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    raise FormatError("an array's elements are not stored as plain bytes")


def as_array(value: Any) -> Array | None:
    """A view of `value` if it is an array, a tensor or a numpy scalar."""
    if not isinstance(value, Call) or not isinstance(value.func, Global):
        return None
    name, args = value.func.name, value.args
    if value.func.module == "torch._utils":
        if name == "_rebuild_parameter":
            return _tensor(dig(args, 0))
        return _tensor(value)
    if not value.func.module.startswith("numpy."):
        return None
    if name == "scalar":
        return _array(dtype_of(dig(args, 0)), (), dig(args, 1))
    if name == "_frombuffer":
        # numpy 2.3 and later store a permuted array as it lies, under the order "K".
        data = None if dig(args, 3) == "K" else dig(args, 0)
        return _array(dtype_of(dig(args, 1)), dig(args, 2), data, dig(args, 3) == "F")
    if name == "_reconstruct":
        _, shape, dtype, fortran, data = (dig(value.state, index) for index in range(5))
        return _array(dtype_of(dtype), shape, data, fortran is True)
    return None


def scalar(value: Any) -> Any:
    """The Python number or text of a numpy scalar or 0-d array; any other value as it is."""
    array = as_array(value) if type(value) is Call else None
    if array is None or array.shape:
        return value
    try:
        if array.dtype.startswith("<U"):
            return payload(array.data).decode("utf-32-le", "replace").rstrip("\0")
        return array.flat()[0]
    except FormatError:
        return value


def _array(dtype: str | None, shape: Any, data: Any, fortran: bool = False) -> Array | None:
    if not dtype or not isinstance(shape, tuple) or len(shape) > 64:
        return None
    sound = all(type(length) is int and 0 <= length < 1 << 63 for length in shape)
    return Array(dtype, shape, data, fortran) if sound else None


def _tensor(call: Any) -> Array | None:
    if not isinstance(call, Call) or call.path != "torch._utils._rebuild_tensor_v2":
        return None
    storage, offset, shape, strides = (dig(call.args, index) for index in range(4))
    # Outside torch.save, a storage is bytes: three pickles, its own, a list of keys, its elements.
    part = dig(storage.args, 0) if isinstance(storage, Call) else None
    for _ in range(3):
        part = getattr(part, "rest", None)
    kind = dig(getattr(getattr(part, "value", storage), "key", None), 1)
    array = _array(_TORCH_DTYPES.get(getattr(kind, "name", ""), "|V1"), shape, None)
    elements = getattr(getattr(part, "rest", None), "rest", None)
    if array is None or not isinstance(elements, Blob) or type(offset) is not int:
        return array
    contiguous = [math.prod(array.shape[axis + 1 :]) for axis in range(len(array.shape))]
    if any(dig(strides, axis) != step for axis, step in enumerate(contiguous) if shape[axis] > 1):
        return array
    width = int(array.dtype[2:])
    return Array(array.dtype, shape, elements.slice(8 + offset * width, array.size * width))
