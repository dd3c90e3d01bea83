"""Read a pickle into a graph, importing and running nothing.

The C unpickler with stand-in classes would hold every payload in memory, cannot see discarded
calls, and crashes on some malformed files.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Callable, Collection
from itertools import product
from typing import Any

from rlckpt.formats.blob import LAZY_BYTES, Blob, File, FormatError, LimitError
from rlckpt.formats.budget import Budget
from rlckpt.formats.graph import ATOMS, Call, Fold, Found, Global, Persistent, Pickle
from rlckpt.formats.pickle_scan import MARGIN, WINDOW, is_inert, scan

MAX_NESTING = 4
"""Pickles within pickles."""
MAX_KEY_SIZE = 1000
"""Values in one dict key or set member: hashing a tuple visits all that it shares, every time."""

LAZY_TEXT = 1 << 20
_BATCH = 1000  # pickle appends this many list items at a time
_ROUND = range(1, 65)
_PADDING = bytes(MARGIN)  # no opcode, so reading past the end stops at once
_HEADERS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_PAYLOADS: dict[int, tuple[int, Any]] = {
    0x43: (1, "bytes"),
    0x42: (4, "bytes"),
    0x8E: (8, "bytes"),
    0x96: (8, "bytearray"),
    0x58: (4, "str"),
    0x8D: (8, "str"),
    0x8A: (1, "int"),
    0x8B: (4, "int"),
}
_MAKERS: dict[str, Callable[[bytes], Any]] = {
    "bytes": bytes,
    "bytearray": bytearray,
    "str": lambda data: data.decode("utf-8", "surrogatepass"),
    "int": lambda data: int.from_bytes(data, "little", signed=True),
}
_CONSTANTS = {0x4E: None, 0x88: True, 0x89: False, 0x29: ()}
_SIGNS_OF_DAMAGE = (LookupError, AttributeError, TypeError, ValueError, StopIteration, struct.error)
_float = struct.Struct(">d").unpack_from
_int32 = struct.Struct("<i").unpack_from
_uint32 = struct.Struct("<I").unpack_from


def is_pickle(head: bytes) -> bool:
    return head.startswith(_HEADERS)


def read_pickle(
    source: Blob | bytes, fold: Collection[str] = (), budget: Budget | None = None, nesting: int = 0
) -> Pickle:
    """Read one pickle. Of a list stored under a key in `fold`, only the start is parsed."""
    source = Blob.of(source) if isinstance(source, bytes) else source
    budget = budget or Budget()
    if nesting > MAX_NESTING:
        raise LimitError(f"it nests pickles more than {MAX_NESTING} deep")
    first = last = _read_one(source, fold, budget, nesting)
    if type(first.value) is int and first.value == _TORCH_MAGIC:
        for _ in range(4):
            if not isinstance(last.rest, Blob):
                raise FormatError("it is cut off")
            following = _read_one(last.rest, fold, budget, nesting)
            following.source = None  # it is only ever copied as part of the first
            first.found.extend(following.found)
            last.rest = last = following
    return first


def glimpse(fold: Fold) -> list[Any]:
    """Its items, parsed and edited. It keeps only the values that later folds refer to."""
    items, defined = _parse(fold, Found(), Budget.half())
    fold.defined = {index: defined[index] for index in fold.wanted}
    return items


def read_item(fold: Fold, opcodes: bytes, origin: File) -> Any:
    """One item of a fold, edited, with every payload as a blob in `origin`."""
    reader = _Reader(Blob(origin, 0, len(opcodes)), Pickle(None), (), Budget(), 0)
    # No back reference can reach that far, so one to anything that is not shared is an error.
    reader.memo_size, reader.lazy_bytes = 1 << 32, 0
    if len(items := _edited_items(fold, reader, opcodes)) != 1:
        raise FormatError("it is not one item")
    return items[0]


def _read_one(source: Blob, fold: Collection[str], budget: Budget, nesting: int) -> Pickle:
    head = source.read(0, WINDOW)
    if not is_pickle(head):
        raise FormatError("it is not a pickle of protocol 2 to 5" if head else "it is empty")
    pickle = Pickle(None, head[1], source=source)
    stack, end = _Reader(source, pickle, fold, budget, nesting).run(head, 2)
    if not stack:
        raise FormatError("it holds no value")
    pickle.value = stack.pop()
    pickle.before += stack
    if end < source.size:
        pickle.rest = source.slice(end, source.size - end)
    return pickle


def _open(fold: Fold, found: Found, budget: Budget) -> None:
    pending, closed = [fold], {}
    while pending:
        if (each := pending.pop()).items is None and each.memo.start not in closed:
            closed[each.memo.start] = each
            pending += each.earlier
    for _, each in sorted(closed.items()):
        each.items, each.defined = _parse(each, found, budget)


def _parse(fold: Fold, found: Found, budget: Budget) -> tuple[list[Any], dict[int, Any]]:
    opcodes = fold.source.slice(0, fold.source.size - 1)
    reader = _Reader(opcodes, Pickle(None, found=found), (), budget, 0)
    reader.folds, reader.memo_size = fold.earlier, fold.memo.start
    return _edited_items(fold, reader, opcodes.read(0, WINDOW)), reader.memo


def _edited_items(fold: Fold, reader: _Reader, window: bytes) -> list[Any]:
    reader.memo.update(fold.shared)
    items, _ = reader.run(window, 0, to_end=True)
    try:
        for edit, item in product(fold.edits, items):
            edit(item)
    except _SIGNS_OF_DAMAGE as error:
        raise FormatError(f"a late item of a long list is unlike the first ({error})") from error
    return items


class _Reader:
    def __init__(
        self, source: Blob, pickle: Pickle, fold: Collection[str], budget: Budget, nesting: int
    ) -> None:
        self.source, self.pickle, self.fold_keys = source, pickle, fold
        self.budget, self.nesting = budget, nesting
        self.memo: dict[int, Any] = {}
        self.memo_size = self.scanned = 0
        self.lazy_bytes = LAZY_BYTES
        self.folds: list[Fold] = []
        self.built_twice: set[Call] = set()

    def run(self, window: bytes, start: int, to_end: bool = False) -> tuple[list[Any], int]:
        """Return the stack at STOP (or at the end of the source), and the position after it."""
        try:
            return self._run(window, start, to_end)
        except FormatError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            raise FormatError(f"it is damaged or cut off ({type(error).__name__})") from error

    def _run(self, data: bytes, at: int, to_end: bool) -> tuple[list[Any], int]:
        # One flat loop over locals, commonest opcodes first: this is the hot path of every command.
        # The end of the window is looked for only once in a round of opcodes.
        source, memo, memo_size, found = self.source, self.memo, self.memo_size, self.pickle.found
        calls, dicts, constants = found.calls, found.dicts, _CONSTANTS
        stack: list[Any] = []
        marks: list[list[Any]] = []
        popped: list[Any] = []
        value: Any
        short = min(self.lazy_bytes, 256)
        base, limit = 0, _limit(data)
        slots = objects = skipped = 0  # in this window
        data += _PADDING
        while True:
            if at > limit:
                self.budget.spend(slots, objects, at - skipped)
                base += at
                at = slots = objects = skipped = 0
                limit = _limit(data := source.read(base, WINDOW))
                data += _PADDING
            for done in _ROUND:
                opcode = data[at]
                at += 1
                if opcode == 0x8C:  # SHORT_BINUNICODE
                    start = at + 1
                    at = start + data[at]
                    try:
                        value = data[start:at].decode()
                    except UnicodeDecodeError:
                        value = _MAKERS["str"](data[start:at])
                elif opcode == 0x68:  # BINGET
                    try:
                        stack.append(memo[data[at]])
                    except KeyError:
                        stack.append(self._fetch(data[at]))
                    at += 1
                    continue
                elif opcode in constants:
                    stack.append(constants[opcode])
                    continue
                elif opcode == 0x4B:  # BININT1
                    stack.append(data[at])
                    at += 1
                    continue
                elif opcode == 0x28:  # MARK
                    is_long = stack and type(stack[-1]) is list and len(stack[-1]) >= _BATCH
                    if is_long and (fold := self._fold(stack, base + at, memo_size)):
                        stack[-1].append(fold)
                        memo_size = fold.memo.stop
                        at, skipped = at + fold.source.size, skipped + fold.source.size
                        break
                    marks.append(stack)
                    stack = []
                    continue
                elif opcode == 0x6A:  # LONG_BINGET
                    (index,) = _uint32(data, at)
                    stack.append(memo[index] if index in memo else self._fetch(index))
                    at += 4
                    continue
                elif opcode == 0x7D:  # EMPTY_DICT
                    dicts.append(value := {})
                    objects += 1
                elif opcode == 0x52:  # REDUCE
                    calls.append(value := Call(stack.pop(-2), stack.pop()))
                    objects += 1
                elif opcode == 0x47:  # BINFLOAT
                    stack += _float(data, at)
                    at += 8
                    continue
                elif opcode == 0x75 or opcode == 0x73:  # SETITEMS, SETITEM
                    if opcode == 0x75:
                        items, stack = stack, marks.pop()
                    else:
                        items = [stack.pop(-2), stack.pop()]
                    if type(target := stack[-1]) is not dict:
                        if items and not target.entries:
                            dicts.append(target.entries)
                        target = target.entries
                    slots += 2 * len(items)
                    pairs = iter(items)
                    for key in pairs:
                        target[key if type(key) is str else _hashable(key)] = next(pairs)
                    continue
                elif opcode == 0x85:  # TUPLE1
                    value = (stack.pop(),)
                elif opcode == 0x74:  # TUPLE
                    value, stack = tuple(stack), marks.pop()
                elif opcode == 0x86:  # TUPLE2
                    value = (stack.pop(-2), stack.pop())
                elif opcode == 0x4A:  # BININT
                    stack += _int32(data, at)
                    at += 4
                    continue
                elif opcode in _PAYLOADS:
                    width, kind = _PAYLOADS[opcode]
                    size = (
                        data[at] if width == 1 else int.from_bytes(data[at : at + width], "little")
                    )
                    at += width
                    if size >= short or data[at] == 0x80:  # it may be a pickle, or pass the window
                        stack.append(self._payload(kind, base + at, size, data, at))
                        at, skipped = at + size, skipped + size
                        break
                    value = _MAKERS[kind](data[at : at + size])
                    at += size
                elif opcode == 0x93:  # STACK_GLOBAL
                    found.globals.append(value := Global(stack.pop(-2), stack.pop()))
                    if type(value.name) is not str or type(value.module) is not str:
                        raise FormatError("it names a global by something that is not text")
                elif opcode == 0x5D:  # EMPTY_LIST
                    value = []
                elif opcode == 0x62:  # BUILD
                    state = stack.pop()
                    if stack[-1].state is not None and stack[-1] not in self.built_twice:
                        raise FormatError("it sets the state of one object twice")
                    stack[-1].state = state
                    continue
                elif opcode == 0x87:  # TUPLE3
                    value = (stack.pop(-3), stack.pop(-2), stack.pop())
                elif opcode == 0x71 or opcode == 0x72:  # BINPUT, LONG_BINPUT
                    index = data[at] if opcode == 0x71 else _uint32(data, at)[0]
                    at += 1 if opcode == 0x71 else 4
                    memo_size += index not in memo
                    memo[index] = stack[-1]
                    slots += 3
                    continue
                elif opcode == 0x65 or opcode == 0x61:  # APPENDS, APPEND
                    items, stack = (
                        (stack, marks.pop()) if opcode == 0x65 else ([stack.pop()], stack)
                    )
                    (stack[-1] if type(stack[-1]) is list else stack[-1].items).extend(items)
                    continue
                elif opcode == 0x4D:  # BININT2
                    stack.append(data[at] | data[at + 1] << 8)
                    at += 2
                    continue
                elif opcode == 0x81 or opcode == 0x92:  # NEWOBJ, NEWOBJ_EX
                    kwargs = stack.pop() if opcode == 0x92 else None
                    calls.append(value := Call(stack.pop(-2), stack.pop(), True, kwargs))
                    objects += 1
                elif opcode == 0x2E:  # STOP
                    if marks:
                        raise FormatError("it stops in the middle of a value")
                    self.budget.spend(slots + done, objects + 4, at - skipped)
                    return stack, base + at
                elif opcode == 0x94:  # MEMOIZE
                    memo[memo_size] = stack[-1]
                    memo_size += 1
                    slots += 4
                    continue
                elif opcode == 0x95:  # FRAME is only a hint for buffering
                    at += 8
                    continue
                elif opcode == 0x30 or opcode == 0x31:  # POP, POP_MARK
                    if opcode == 0x30 and stack:
                        popped.append(stack.pop())
                    else:
                        popped += reversed(stack)
                        stack = marks.pop()
                    ahead = at + 9 if data[at] == 0x95 else at
                    if data[ahead] not in b"01":
                        self._discard(popped, not (stack or marks), self._fetched(data, ahead))
                    continue
                elif opcode == 0x63:  # GLOBAL
                    module, name, _ = data[at : at + 2048].split(b"\n", 2)
                    found.globals.append(Global(module.decode(), name.decode()))
                    stack.append(found.globals[-1])
                    at += len(module) + len(name) + 2
                    objects += 3
                    break
                elif opcode == 0x8F:  # EMPTY_SET
                    value = set()
                    objects += 1
                elif opcode == 0x90:  # ADDITEMS
                    items, stack = stack, marks.pop()
                    set.update(stack[-1], map(_hashable, items))
                    slots += 5 * len(items)
                    continue
                elif opcode == 0x91:  # FROZENSET
                    value, stack = frozenset(map(_hashable, stack)), marks.pop()
                    slots, objects = slots + 5 * len(value), objects + 1
                elif opcode == 0x51:  # BINPERSID
                    value = Persistent(stack.pop())
                elif base + at <= source.size:
                    raise FormatError(
                        f"it is damaged: byte {base + at - 1} is no opcode that Python 3 writes"
                    )
                elif to_end and base + at - 1 == source.size and not marks:
                    self.budget.spend(slots, objects, at - skipped)
                    return stack, source.size
                else:
                    raise FormatError("it is cut off")
                # What has come this far is a new object, and MEMOIZE all but always follows.
                stack.append(value)
                objects += 1
                if data[at] == 0x94:
                    memo[memo_size] = value
                    memo_size += 1
                    at += 1
            slots += done

    def _payload(self, kind: Any, position: int, size: int, window: bytes, at: int) -> Any:
        if position + size > self.source.size:
            raise FormatError("it is cut off")
        small = kind == "int" or size < (LAZY_TEXT if kind == "str" else self.lazy_bytes)
        nested = kind == "bytes" and size > 3 and window.startswith(_HEADERS, at)
        data = None
        self.budget.spend(objects=2, size=size if small else 0)
        if small or (nested and size < WINDOW):
            at_hand = at + size <= len(window) - MARGIN
            data = window[at : at + size] if at_hand else self.source.read(position, size)
        if nested:
            try:
                inner = data or self.source.slice(position, size, kind)
                pickle = read_pickle(inner, self.fold_keys, self.budget, self.nesting + 1)
                self.pickle.found.extend(pickle.found)
                return pickle
            except LimitError:
                raise
            except FormatError:
                pass  # an array that happens to start like a pickle
        if data is None or not small:
            return self.source.slice(position, size, kind)
        return _MAKERS[kind](data)

    def _fetched(self, data: bytes, at: int) -> Any:
        """What the opcode at `at` takes from the memo, if anything."""
        if data[at] not in b"hj":
            return None
        return self._fetch(data[at + 1] if data[at] == 0x68 else _uint32(data, at + 1)[0])

    def _discard(self, popped: list[Any], early: bool, then: Any) -> None:
        """Keep what POP threw away, since making it may have changed something else."""
        # To close a cycle, pickle may build a value twice, drop the second and fetch the first.
        if type(then) is type(popped[-1]) is Call and then.func is popped[-1].func:
            self.built_twice.add(then)
            if self.pickle.found.calls[-1] is popped.pop():
                self.pickle.found.calls.pop()
        fetched = set(map(id, then)) if type(then) in (tuple, frozenset) else ()
        for value in (value for value in popped if id(value) not in fetched):
            args = value.args if type(value) is Call else None
            if type(args) is tuple and args and type(args[0]) is Call:
                args[0].effects.append(value)
            elif type(value) not in ATOMS and value != ():
                (self.pickle.before if early else self.pickle.after).append(value)
        popped.clear()

    def _fold(self, stack: list[Any], start: int, memo_size: int) -> Fold | None:
        if len(stack) < 2 or type(stack[-2]) is not str or stack[-2] not in self.fold_keys:
            return None
        if start <= self.scanned:  # or lists within lists would be scanned again and again
            return None
        outside, frames, steps = set(), [], scan(self.source, start)
        try:
            while True:
                position, _, index = next(steps)
                if index < memo_size and index not in outside:
                    if index < 0:
                        frames.append(position - start)
                    else:
                        outside.add(index)
                    self.budget.spend(slots=10)
        except StopIteration as stop:
            self.scanned, count = stop.value
        if count is None:
            return None
        shared = {index: self.memo[index] for index in sorted(outside & self.memo.keys())}
        if not all(map(is_inert, shared.values())):
            return None
        earlier = set()
        for index in outside - self.memo.keys():
            earlier.add(holder := self._fold_of(index))
            holder.wanted.add(index)
        fold = Fold(
            self.source.slice(start, self.scanned + 1 - start),
            range(memo_size, memo_size + count),
            shared,
            sorted(earlier, key=_memo_start),
            frames,
        )
        self.budget.spend(objects=6)
        self.folds.append(fold)
        self.pickle.found.folds.append(fold)
        return fold

    def _fold_of(self, index: int) -> Fold:
        fold = self.folds[bisect_right(self.folds, index, key=_memo_start) - 1]
        if index not in fold.memo:
            raise KeyError(index)
        return fold

    def _fetch(self, index: int) -> Any:
        if index in self.memo:
            return self.memo[index]
        fold = self._fold_of(index)
        if index not in fold.defined:
            _open(fold, self.pickle.found, self.budget)
        return fold.defined[index]


def _memo_start(fold: Fold) -> int:
    return fold.memo.start


def _limit(window: bytes) -> int:
    """The last position at which a round of opcodes is sure to lie whole in it."""
    return WINDOW - len(_ROUND) * MARGIN - 2048 if len(window) == WINDOW else len(window)


def _hashable(key: Any) -> Any:
    parts = [key]
    for part in parts:
        if type(part) in (tuple, frozenset):
            parts += part
            if len(parts) > MAX_KEY_SIZE:
                raise LimitError(f"it has a key of more than {MAX_KEY_SIZE} values")
    return key
