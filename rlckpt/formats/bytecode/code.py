"""A code object, as the arguments of its constructor, and the Pythons that can have written it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

Python = tuple[int, int]

MAX_CODE_BYTES = 1 << 20
VARARGS, VARKEYWORDS = 0x04, 0x08

# The fields that the constructor lacks, by the number of arguments that it takes.
_ABSENT = {
    15: ("posonlyargcount", "qualname", "exceptiontable"),
    16: ("qualname", "exceptiontable"),
    18: (),
}
_JUMP = re.compile("JUMP|FOR_ITER|SEND$|SETUP_(?!ANNOTATIONS)|CONTINUE_LOOP|CALL_FINALLY")
_ABSOLUTE_JUMP = re.compile("JUMP_IF|JUMP_ABSOLUTE|CONTINUE_LOOP")
_LAST = re.compile("RETURN_|RAISE|JUMP")


class UntranslatableError(Exception):
    """Why some code cannot be carried to another Python, as a clause: "it has a loop"."""


class Instruction(NamedTuple):
    offset: int
    name: str
    arg: int
    target: int | None


@dataclass(frozen=True, eq=False)
class Code:
    """The fields are in the order of the constructor; None marks one that its Python lacks."""

    argcount: int
    posonlyargcount: int | None
    kwonlyargcount: int
    nlocals: int
    stacksize: int
    flags: int
    code: bytes
    consts: tuple[Any, ...]
    names: tuple[str, ...]
    varnames: tuple[str, ...]
    filename: str
    name: str
    qualname: str | None
    firstlineno: int
    linetable: bytes
    exceptiontable: bytes | None
    freevars: tuple[str, ...]
    cellvars: tuple[str, ...]

    @classmethod
    def from_arguments(cls, arguments: Sequence[Any]) -> Code:
        absent = _ABSENT.get(len(arguments))
        if absent is None:
            raise UntranslatableError("its code object is of no CPython from 3.7 on")
        values: dict[str, Any] = dict.fromkeys(absent)
        present = [field for field in fields(cls) if field.name not in absent]
        for field, value in zip(present, arguments, strict=True):
            annotation = str(field.type)
            if not annotation.startswith(type(value).__name__) or (
                annotation == "tuple[str, ...]" and not all(type(item) is str for item in value)
            ):
                raise UntranslatableError(f"its code object has a malformed co_{field.name}")
            values[field.name] = value
        return cls(**values)

    def arguments(self) -> tuple[Any, ...]:
        values = (getattr(self, field.name) for field in fields(self))
        return tuple(value for value in values if value is not None)

    def pythons(self) -> list[Python]:
        """The Pythons under which these instructions are well formed, oldest first."""
        return [python for python in _opcodes() if self.instructions(python)]

    def is_for(self, python: Python) -> bool:
        """Whether `python` can have written it, and all the code nested in it."""
        nested = (each for each in self.consts if isinstance(each, Code))
        return bool(self.instructions(python)) and all(each.is_for(python) for each in nested)

    def instructions(self, python: Python) -> list[Instruction]:
        """The instructions as `python` reads them; empty if it cannot have written them."""
        count = 15 if python < (3, 8) else 16 if python < (3, 11) else 18
        if len(self.arguments()) != count or len(self.code) % 2 or len(self.code) > MAX_CODE_BYTES:
            return []
        if count == 16 and not self._has_line_table_of(python):
            return []
        try:
            found = list(_decode(self.code, python))
        except KeyError:
            return []
        offsets = {None, *(each.offset for each in found)}
        names = {each.name for each in found}
        plausible = (
            found
            and _LAST.search(found[-1].name)
            and all(each.target in offsets for each in found)
            and (python < (3, 11) or "RESUME" in names)
            # Python 3.9 reuses the number of POP_FINALLY, which never comes alone.
            and ("POP_FINALLY" not in names or "END_FINALLY" in names)
            # From 3.9 on, `in` and `is` have opcodes of their own.
            and not (
                (3, 9) <= python < (3, 12)
                and any(each.name == "COMPARE_OP" and each.arg > 5 for each in found)
            )
        )
        return found if plausible else []

    def _has_line_table_of(self, python: Python) -> bool:
        """Python 3.10 lists spans, which add up to the whole code. Earlier ones list where lines
        start, which reach its end only if dead code was cut, and then the first is at 0."""
        is_whole = sum(self.linetable[::2]) == len(self.code)
        return is_whole if python == (3, 10) else not is_whole or self.linetable[:1] == b"\0"


def known_pythons() -> list[Python]:
    return list(_opcodes())


def dotted(python: Python) -> str:
    return f"{python[0]}.{python[1]}"


@cache
def _opcodes() -> dict[Python, dict[int, tuple[str, int]]]:
    tables = json.loads(Path(__file__).with_name("opcodes.json").read_bytes())
    return {
        (3, int(version[2:])): {int(number): tuple(entry) for number, entry in table.items()}
        for version, table in tables.items()
    }


def _decode(code: bytes, python: Python) -> Iterator[Instruction]:
    """Raises KeyError at an opcode that `python` lacks, or that has caches of another size."""
    table = _opcodes()[python]
    unit = 2 if python >= (3, 10) else 1
    start = position = arg = 0
    while position < len(code):
        name, caches = table[code[position]]
        arg = (arg << 8 | code[position + 1]) & 0xFFFFFFFF
        position += 2 + 2 * caches
        if code[position - 2 * caches : position] != bytes(2 * caches):
            raise KeyError(name)
        if name == "EXTENDED_ARG":
            continue
        target = None
        if python < (3, 11) and _ABSOLUTE_JUMP.search(name):
            target = arg * unit
        elif _JUMP.search(name) and name != "END_SEND":
            target = position + arg * (-unit if "BACKWARD" in name else unit)
        yield Instruction(start, name, arg, target)
        start, arg = position, 0
