"""numpy arrays and torch tensors in a graph, without numpy or torch."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rlckpt.formats.blob import PIECE, Blob, FormatError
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
class Strided:
    """Elements that lie in another order, or with gaps."""

    data: Any
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""

    def gathered(self) -> bytes:
        """In C order."""
        import numpy as np

        data = payload(self.data)
        if not (size := math.prod(self.shape)):
            return b""
        try:
            width = int(self.dtype[2:]) * (4 if self.dtype[1] == "U" else 1)
            last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
            # A stride of 0 repeats an element, so a few bytes could claim any size.
            if (last + 1) * width > len(data) or size * width > max(len(data), PIECE):
                raise ValueError("it is larger than its storage")
            strides = [width * stride for stride in self.strides]
            return np.ndarray(self.shape, f"V{width}", data, strides=strides).tobytes()
        except (ValueError, TypeError, OverflowError) as error:
            raise FormatError(f"an array is damaged: {error}") from error


@dataclass(unsafe_hash=True, slots=True)
class Array:
    """A read-only view of a stored array, tensor or numpy scalar."""

    dtype: str
    """As numpy spells it: `<f4`."""
    shape: tuple[int, ...]
    data: Any
    """Its elements, for `payload`. None where they lie outside the pickle."""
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
    if type(value) is Call and value.path == "numpy.dtype":
        match value.args, value.state:
            case (kind, *_), (_, "<" | ">" | "|" | "=" as order, *_) if type(kind) is str:
                return f"{order}{kind}"
    return None


def stored_bytes(value: Any) -> bytes | Blob:
    """The bytes that a stored value stands for, left in their file where that can be."""
    match value:
        case bytes() | bytearray():
            return bytes(value)
        case (Blob() as blob) | Pickle(source=Blob() as blob):
            return blob
        case Strided():
            return value.gathered()
        # Protocol 2 has no opcode for bytes.
        case Call(path="_codecs.encode", args=(Blob() | str() as text, *_)):
            with suppress(UnicodeError):
                return (text.read().decode() if isinstance(text, Blob) else text).encode("latin-1")
        case Call(path="__builtin__.bytes" | "builtins.bytes", args=()):
            return b""
    raise FormatError("an array's elements are not stored as plain bytes")


def payload(value: Any) -> bytes:
    """The same, read into memory."""
    data = stored_bytes(value)
    return data.read() if isinstance(data, Blob) else data


def as_array(value: Any) -> Array | None:
    """A view of `value` if it is an array, a tensor or a numpy scalar."""
    if type(value) is not Call or type(value.func) is not Global:
        return None
    module, name = value.func.module, value.func.name
    if module == "torch._utils":
        return _tensor(dig(value.args, 0) if name == "_rebuild_parameter" else value)
    if module != "numpy" and not module.startswith("numpy."):
        return None
    match name, value.args, value.state:
        case "_reconstruct", _, (_, shape, dtype, fortran, data):
            return _array(dtype_of(dtype), shape, data, fortran is True)
        case "scalar", (dtype, data), _:
            return _array(dtype_of(dtype), (), data)
        # numpy 2.3 and later store a permuted array as it lies. For older ones, we transpose it.
        case ("_frombuffer", (data, dtype, shape, "K", tuple(axes)), _) | (
            "transpose",
            (Call(Global(name="_frombuffer"), (data, dtype, shape, "C")), tuple(axes)),
            _,
        ):
            return _permuted(_array(dtype_of(dtype), shape, data), axes)
        case "_frombuffer", (data, dtype, shape, order, *_), _:
            return _array(dtype_of(dtype), shape, data, order == "F")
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


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _are_sizes(numbers: Any) -> bool:
    if type(numbers) is not tuple or len(numbers) > 64:
        return False
    for number in numbers:  # noqa: SIM110 - twice as fast, and every array comes this way
        if type(number) is not int or not 0 <= number < 1 << 63:
            return False
    return True


def _array(dtype: str | None, shape: Any, data: Any, fortran: bool = False) -> Array | None:
    return Array(dtype, shape, data, fortran) if dtype and _are_sizes(shape) else None


def _permuted(array: Array | None, axes: tuple[Any, ...]) -> Array | None:
    if not array or not _are_sizes(axes) or sorted(axes) != [*range(len(array.shape))]:
        return None
    shape, strides = (
        tuple(sizes[axis] for axis in axes) for sizes in (array.shape, c_strides(array.shape))
    )
    return Array(array.dtype, shape, Strided(array.data, array.dtype, shape, strides))


def _tensor(call: Any) -> Array | None:
    if not isinstance(call, Call) or call.path != "torch._utils._rebuild_tensor_v2":
        return None
    if type(call.args) is not tuple or len(call.args) < 4:
        return None
    storage, offset, shape, strides = call.args[:4]
    # Outside torch.save, a storage is bytes: three pickles, its own, a list of keys, its elements.
    part = dig(storage.args, 0) if isinstance(storage, Call) else None
    for _ in range(3):
        part = getattr(part, "rest", None)
    kind = dig(getattr(getattr(part, "value", storage), "key", None), 1)
    array = _array(_TORCH_DTYPES.get(getattr(kind, "name", ""), "|V1"), shape, None)
    elements = getattr(getattr(part, "rest", None), "rest", None)
    if array is None or not isinstance(elements, Blob) or not _are_sizes((offset,)):
        return array
    start, width = 8 + offset * int(array.dtype[2:]), int(array.dtype[2:])
    if all(dig(strides, at) == step for at, step in enumerate(c_strides(shape)) if shape[at] > 1):
        return Array(array.dtype, shape, elements.slice(start, array.size * width))
    if not _are_sizes(strides):
        return array
    rest = elements.slice(start, max(0, elements.size - start))
    return Array(array.dtype, shape, Strided(rest, array.dtype, shape, strides))
