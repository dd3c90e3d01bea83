"""Code objects as cloudpickle stores them in a pickle's graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rlckpt.formats.blob import Blob
from rlckpt.formats.bytecode.code import (
    MAX_CODE_BYTES,
    Code,
    UntranslatableError,
)
from rlckpt.formats.graph import Call, Global, dig

_MAX_CONSTANTS = 20_000


def helper_name(value: Any) -> str | None:
    """Which of cloudpickle's helpers this is, in any copy of it: Ray and others vendor one."""
    is_helper = isinstance(value, Global) and "cloudpickle" in value.module.split(".")
    return value.name if is_helper else None


def builtin_type(value: Any) -> str | None:
    """The name in `types` of a type that has no importable name of its own."""
    if isinstance(value, Call) and helper_name(value.func) == "_builtin_type":
        return name if isinstance(name := dig(value.args, 0), str) else None
    return value.name if isinstance(value, Global) and value.module == "types" else None


def is_code(value: Any) -> bool:
    return isinstance(value, Call) and builtin_type(value.func) == "CodeType"


def read_code(node: Call) -> Code:
    try:
        code = _constant(node, iter(range(_MAX_CONSTANTS)))
    except (RecursionError, TypeError):
        code = None
    if not isinstance(code, Code):
        raise UntranslatableError("its code object is malformed")
    return code


def write_code(code: Code, constructor: Any) -> Call:
    """`constructor` is the value that stands for the type of code objects."""

    def stored(value: Any) -> Any:
        if isinstance(value, Code):
            return Call(constructor, stored(value.arguments()))
        if type(value) in (tuple, frozenset):
            return type(value)(map(stored, value))
        if isinstance(value, complex | slice):
            return Call(Global("builtins", type(value).__name__), stored(_parts(value)))
        return Global("builtins", "Ellipsis") if value is ... else value

    return Call(constructor, stored(code.arguments()))


def _parts(value: complex | slice) -> tuple[Any, ...]:
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return value.real, value.imag


def _bytes(value: Any) -> Any:
    is_small_blob = isinstance(value, Blob) and value.size <= MAX_CODE_BYTES
    return b"".join(value.pieces()) if is_small_blob else value


def _constant(value: Any, budget: Iterator[int]) -> Any:
    """The constant that a stored value stands for. `budget` bounds the work on shared parts."""
    if next(budget, None) is None:
        raise UntranslatableError("it has too many constants")
    match value:
        case Global("builtins", "Ellipsis"):
            return ...
        case Call(Global("builtins", "complex"), (float(real), float(imaginary))):
            return complex(real, imaginary)
        case Call(Global("builtins", "slice"), (start, stop, step)):
            return slice(start, stop, step)
        case Call(_, tuple(arguments)) if is_code(value):
            code = Code.from_arguments([_bytes(argument) for argument in arguments])
            return replace(code, consts=_constant(code.consts, budget))
        case tuple() | frozenset():
            return type(value)([_constant(item, budget) for item in value])
    return _bytes(value)
