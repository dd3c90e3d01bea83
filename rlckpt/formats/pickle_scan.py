"""Step over a batch of list items in a pickle without building them."""

from __future__ import annotations

import re
import sys
from collections.abc import Generator
from typing import Any

from rlckpt.formats.blob import Blob, FormatError
from rlckpt.formats.graph import Call, Global

WINDOW = 1 << 16
MARGIN = 300
"""No opcode is longer than this, unless it states its length in four or eight bytes."""

_PLAIN = {
    **dict.fromkeys(b"N])}\x88\x89\x8f\x85\x86\x87R\x81\x92bas0", 1),
    ord("K"): 2,
    ord("M"): 3,
    ord("J"): 5,
    ord("G"): 9,
}
_SIZE = [_PLAIN.get(opcode, 0) for opcode in range(256)]
_LENGTH_WIDTH = {0x58: 4, 0x42: 4, 0x8B: 4, 0x8D: 8, 0x8E: 8, 0x96: 8}
_CLOSES_MARK = b"etu1\x90\x91"
DATA_MAKERS = (
    r"numpy\.(dtype|_?core\.\w+\.(_reconstruct|scalar|_frombuffer))"
    r"|builtins\.(dict|list|set|frozenset|bytearray|int|float|complex|slice|range)"
    r"|collections\.(OrderedDict|defaultdict|deque)|datetime\.\w+|decimal\.Decimal"
)
"""A pattern for the commonest names that pickles call to rebuild plain data."""
_INERT = re.compile(rf"{DATA_MAKERS}|numpy\.ndarray|[\w.]*cloudpickle\._make_skeleton_(class|enum)")


def is_inert(value: Any) -> bool:
    """Whether a batch that refers to it may go unseen: no call of it needs an edit or a note."""
    maker = value.func if type(value) is Call else value
    if type(maker) is Call:  # an object of a class that is stored by value
        return bool(_INERT.fullmatch(maker.path))
    if type(maker) is not Global:
        return True
    is_class = maker.name.isidentifier() and maker.name[0].isupper()
    is_pythons = maker.module.partition(".")[0] in sys.stdlib_module_names
    return bool(_INERT.fullmatch(maker.path)) or (is_class and not is_pythons)


def scan(source: Blob, start: int) -> Generator[tuple[int, int, int], None, tuple[int, int | None]]:
    """Scan from just after a MARK to the APPENDS that closes it.

    Yields (position, length, memo entry) for each back reference, and -1 as the entry for each
    frame header. Returns the position of the APPENDS and the number of memo entries defined. It
    stops early, with None as that number, at a global or whatever else only the reader can judge.
    """
    base, at, limit, data = start, 0, -1, b""
    depth, memoized, sizes = 1, 0, _SIZE
    while True:
        if at > limit:
            base += at
            data, at = source.read(base, WINDOW), 0
            if not data:
                raise FormatError("it is cut off")
            limit = len(data) - (MARGIN if len(data) == WINDOW else 1)
            data += bytes(8)
        opcode = data[at]
        if opcode == 0x94:
            memoized += 1
            at += 1
        elif size := sizes[opcode]:
            at += size
        elif opcode == 0x68:
            yield base + at, 2, data[at + 1]
            at += 2
        elif opcode == 0x6A:
            yield base + at, 5, int.from_bytes(data[at + 1 : at + 5], "little")
            at += 5
        elif opcode == 0x28:
            depth += 1
            at += 1
        elif opcode in _CLOSES_MARK:
            depth -= 1
            if not depth:
                return base + at, memoized if opcode == 0x65 else None
            at += 1
        elif opcode in b"\x8cC\x8a":
            at += 2 + data[at + 1]
        elif width := _LENGTH_WIDTH.get(opcode):
            at += 1 + width + int.from_bytes(data[at + 1 : at + 1 + width], "little")
        elif opcode == 0x95:
            yield base + at, 9, -1
            at += 9
        else:
            return base + at, None
