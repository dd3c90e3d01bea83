"""Read a pickle into a graph, importing and running nothing.

The C unpickler with stand-in classes would hold every payload in memory, cannot see discarded
calls, and crashes on some malformed files.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Collection
from itertools import product
from typing import Any

from rlckpt.formats.blob import Blob, FormatError, LimitError
from rlckpt.formats.graph import ATOMS, Call, Fold, Found, Global, Persistent, Pickle
from rlckpt.formats.pickle_scan import MARGIN, WINDOW, is_inert, scan

MAX_STRUCTURE = 128 << 20
"""Bytes of opcodes in one pickle, payloads and folded lists aside."""
MAX_NESTING = 4
"""Pickles within pickles."""
MAX_KEY_SIZE = 1000
"""Values in one dict key or set member: hashing a tuple visits all that it shares, every time."""

LAZY_BYTES, LAZY_TEXT = 1 << 10, 1 << 20
_BATCH = 1000  # pickle appends this many list items at a time
_HEADERS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_PAYLOADS: dict[int, tuple[int, Any]] = {
    0x43: (1, "bytes"),
    0x42: (4, "bytes"),
    0x8E: (8, "bytes"),
    0x96: (8, "bytearray"),
    0x58: (4, "str"),
    0x8D: (8, "str"),
}
_CONSTANTS = {0x4E: None, 0x88: True, 0x89: False, 0x29: ()}
_SIGNS_OF_DAMAGE = (LookupError, AttributeError, TypeError, ValueError, StopIteration, struct.error)
_float = struct.Struct(">d").unpack_from
_int32 = struct.Struct("<i").unpack_from
_uint32 = struct.Struct("<I").unpack_from


def is_pickle(head: bytes) -> bool:
    return head.startswith(_HEADERS)


def read_pickle(source: Blob | bytes, fold: Collection[str] = (), nesting: int = 0) -> Pickle:
    """Read one pickle. Of a list stored under a key in `fold`, only the start is parsed."""
    source = Blob.of(source) if isinstance(source, bytes) else source
    if nesting > MAX_NESTING:
        raise LimitError(f"it nests pickles more than {MAX_NESTING} deep")
    first = last = _read_one(source, fold, nesting)
    if type(first.value) is int and first.value == _TORCH_MAGIC:
        for _ in range(4):
            if not isinstance(last.rest, Blob):
                raise FormatError("it is cut off")
            following = _read_one(last.rest, fold, nesting)
            following.source = None  # it is only ever copied as part of the first
            first.found.extend(following.found)
            last.rest = last = following
    return first


def glimpse(fold: Fold) -> list[Any]:
    """Its items, parsed and edited. It keeps only the values that later folds refer to."""
    items, defined = _parse(fold, Found())
    fold.defined = {index: defined[index] for index in fold.wanted}
    return items


def _read_one(source: Blob, fold: Collection[str], nesting: int) -> Pickle:
    head = source.read(0, WINDOW)
    if not is_pickle(head):
        raise FormatError("it is not a pickle of protocol 2 to 5" if head else "it is empty")
    pickle = Pickle(None, head[1], source=source)
    stack, end = _Reader(source, pickle, fold, nesting).run(head, 2)
    if not stack:
        raise FormatError("it holds no value")
    pickle.value = stack.pop()
    pickle.before += stack
    if end < source.size:
        pickle.rest = source.slice(end, source.size - end)
    return pickle


def _open(fold: Fold, found: Found) -> None:
    pending, closed = [fold], {}
    while pending:
        if (each := pending.pop()).items is None and each.memo.start not in closed:
            closed[each.memo.start] = each
            pending += each.earlier
    for _, each in sorted(closed.items()):
        each.items, each.defined = _parse(each, found)


def _parse(fold: Fold, found: Found) -> tuple[list[Any], dict[int, Any]]:
    reader = _Reader(fold.source.slice(0, fold.source.size - 1), Pickle(None, found=found), (), 0)
    reader.memo.update(fold.shared)
    reader.folds, reader.memo_size = fold.earlier, fold.memo.start
    items, _ = reader.run(reader.source.read(0, WINDOW), 0, to_end=True)
    try:
        for edit, item in product(fold.edits, items):
            edit(item)
    except _SIGNS_OF_DAMAGE as error:
        raise FormatError(f"a late item of a long list is unlike the first ({error})") from error
    return items, reader.memo


class _Reader:
    def __init__(self, source: Blob, pickle: Pickle, fold: Collection[str], nesting: int) -> None:
        self.source, self.pickle, self.fold_keys, self.nesting = source, pickle, fold, nesting
        self.memo: dict[int, Any] = {}
        self.memo_size = 0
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
        source, memo, memo_size = self.source, self.memo, self.memo_size
        found = self.pickle.found
        calls, dicts = found.calls, found.dicts
        stack: list[Any] = []
        marks: list[list[Any]] = []
        popped: list[Any] = []
        base, limit, parsed = 0, _limit(data), 0
        while True:
            if at > limit:
                base, parsed = base + at, parsed + min(at, WINDOW)
                data, at = source.read(base, WINDOW), 0
                limit = _limit(data)
                if parsed > MAX_STRUCTURE:
                    raise LimitError(f"it has more than {MAX_STRUCTURE >> 20} MB of structure")
                if not data:
                    if to_end:
                        return stack, base
                    raise FormatError("it is cut off")
            opcode = data[at]
            at += 1
            if opcode == 0x94:  # MEMOIZE
                memo[memo_size] = stack[-1]
                memo_size += 1
                continue
            if popped and opcode not in b"01hj\x95":
                self._discard(popped, early=not (stack or marks))
            if opcode == 0x8C:  # SHORT_BINUNICODE
                end = at + 1 + data[at]
                stack.append(text := data[at + 1 : end].decode("utf-8", "surrogatepass"))
                at = end
                if at <= limit and data[at] == 0x94:  # MEMOIZE all but always follows
                    memo[memo_size] = text
                    memo_size += 1
                    at += 1
            elif opcode == 0x68 or opcode == 0x6A:  # BINGET, LONG_BINGET
                if opcode == 0x68:
                    index = data[at]
                    at += 1
                else:
                    index = _uint32(data, at)[0]
                    at += 4
                value = memo[index] if index in memo else self._from_fold(index)
                if popped:
                    self._discard(popped, early=not (stack or marks), then=value)
                stack.append(value)
            elif opcode == 0x4B:  # BININT1
                stack.append(data[at])
                at += 1
            elif opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            elif opcode == 0x28:  # MARK
                is_long = stack and type(stack[-1]) is list and len(stack[-1]) >= _BATCH
                if is_long and (fold := self._fold(stack, base + at, memo_size)):
                    stack[-1].append(fold)
                    memo_size = fold.memo.stop
                    # What was skipped does not count as structure.
                    base, at, limit = base + at + fold.source.size, 0, -1
                else:
                    marks.append(stack)
                    stack = []
            elif opcode == 0x47:  # BINFLOAT
                stack.append(_float(data, at)[0])
                at += 8
            elif opcode == 0x7D:
                stack.append({})
                dicts.append(stack[-1])
            elif opcode == 0x52:  # REDUCE
                args = stack.pop()
                stack[-1] = Call(stack[-1], args)
                calls.append(stack[-1])
            elif opcode == 0x85:  # TUPLE1
                stack[-1] = (stack[-1],)
            elif opcode == 0x86:  # TUPLE2
                stack[-1] = (stack.pop(-2), stack[-1])
            elif opcode == 0x87:  # TUPLE3
                stack[-1] = (stack.pop(-3), stack.pop(-2), stack[-1])
            elif opcode == 0x74:  # TUPLE
                items, stack = stack, marks.pop()
                stack.append(tuple(items))
            elif opcode == 0x75 or opcode == 0x73:  # SETITEMS, SETITEM
                if opcode == 0x75:
                    items, stack = stack, marks.pop()
                else:
                    items = [stack.pop(-2), stack.pop()]
                target = stack[-1] if type(stack[-1]) is dict else stack[-1].entries
                if items and not target and target is not stack[-1]:
                    dicts.append(target)
                pairs = iter(items)
                for key in pairs:
                    target[key if type(key) is str else _hashable(key)] = next(pairs)
            elif opcode == 0x5D:
                stack.append([])
            elif opcode == 0x65 or opcode == 0x61:  # APPENDS, APPEND
                items, stack = (stack, marks.pop()) if opcode == 0x65 else ([stack.pop()], stack)
                (stack[-1] if type(stack[-1]) is list else stack[-1].items).extend(items)
            elif opcode == 0x4A:  # BININT
                stack.append(_int32(data, at)[0])
                at += 4
            elif opcode == 0x4D:  # BININT2
                stack.append(data[at] | data[at + 1] << 8)
                at += 2
            elif opcode in _PAYLOADS:
                width, kind = _PAYLOADS[opcode]
                size = int.from_bytes(data[at : at + width], "little")
                at += width
                stack.append(self._payload(kind, base + at, size, data, at))
                at += size
                if at > limit:
                    parsed += at - size
                    base, at, limit = base + at, 0, -1
            elif opcode == 0x93:  # STACK_GLOBAL
                name, module = stack.pop(), stack.pop()
                if type(name) is not str or type(module) is not str:
                    raise FormatError("it names a global by something that is not text")
                stack.append(Global(module, name))
                found.globals.append(stack[-1])
            elif opcode == 0x62:  # BUILD
                state = stack.pop()
                if stack[-1].state is not None and stack[-1] not in self.built_twice:
                    raise FormatError("it sets the state of one object twice")
                stack[-1].state = state
            elif opcode == 0x81 or opcode == 0x92:  # NEWOBJ, NEWOBJ_EX
                kwargs = stack.pop() if opcode == 0x92 else None
                args = stack.pop()
                stack[-1] = Call(stack[-1], args, True, kwargs)
                calls.append(stack[-1])
            elif opcode == 0x71 or opcode == 0x72:  # BINPUT, LONG_BINPUT
                index = data[at] if opcode == 0x71 else _uint32(data, at)[0]
                at += 1 if opcode == 0x71 else 4
                memo_size += index not in memo
                memo[index] = stack[-1]
            elif opcode == 0x95:  # FRAME is only a hint for buffering
                at += 8
            elif opcode == 0x2E:  # STOP
                if marks:
                    raise FormatError("it stops in the middle of a value")
                return stack, base + at
            elif opcode == 0x30 and stack:  # POP
                popped.append(stack.pop())
            elif opcode == 0x30 or opcode == 0x31:  # POP of a bare mark, POP_MARK
                popped += reversed(stack)
                stack = marks.pop()
            elif opcode == 0x63:  # GLOBAL
                module, name, _ = source.read(base + at, 2048).split(b"\n", 2)
                stack.append(Global(module.decode(), name.decode()))
                found.globals.append(stack[-1])
                at += len(module) + len(name) + 2
            elif opcode == 0x8F:
                stack.append(set())
            elif opcode == 0x90:  # ADDITEMS
                items, stack = stack, marks.pop()
                set.update(stack[-1], map(_hashable, items))
            elif opcode == 0x91:  # FROZENSET
                items, stack = stack, marks.pop()
                stack.append(frozenset(map(_hashable, items)))
            elif opcode == 0x8A or opcode == 0x8B:  # LONG1, LONG4
                width = 1 if opcode == 0x8A else 4
                size = int.from_bytes(data[at : at + width], "little")
                digits = source.slice(base + at + width, size).read()
                stack.append(int.from_bytes(digits, "little", signed=True))
                at += width + size
            elif opcode == 0x51:  # BINPERSID
                stack[-1] = Persistent(stack[-1])
            else:
                raise FormatError(
                    f"it is damaged: byte {base + at - 1} is no opcode that Python 3 writes"
                )

    def _payload(self, kind: Any, position: int, size: int, window: bytes, at: int) -> Any:
        small = size < (LAZY_TEXT if kind == "str" else LAZY_BYTES)
        nested = kind == "bytes" and size > 3 and window.startswith(_HEADERS, at)
        data = None
        if small or (nested and size < WINDOW):
            at_hand = at + size <= len(window)
            data = window[at : at + size] if at_hand else self.source.slice(position, size).read()
        if nested:
            try:
                inner = data or self.source.slice(position, size, kind)
                pickle = read_pickle(inner, self.fold_keys, self.nesting + 1)
                self.pickle.found.extend(pickle.found)
                return pickle
            except LimitError:
                raise
            except FormatError:
                pass  # an array that happens to start like a pickle
        if data is None or not small:
            return self.source.slice(position, size, kind)
        if kind == "str":
            return data.decode("utf-8", "surrogatepass")
        return data if kind == "bytes" else bytearray(data)

    def _discard(self, popped: list[Any], early: bool, then: Any = None) -> None:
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
        outside, steps = set(), scan(self.source, start)
        try:
            while True:
                if 0 <= (index := next(steps)[2]) < memo_size:
                    outside.add(index)
        except StopIteration as stop:
            if stop.value is None:
                return None
            end, count = stop.value
        shared = {index: self.memo[index] for index in sorted(outside & self.memo.keys())}
        if not all(map(is_inert, shared.values())):
            return None
        earlier = set()
        for index in outside - self.memo.keys():
            earlier.add(holder := self._fold_of(index))
            holder.wanted.add(index)
        fold = Fold(
            self.source.slice(start, end + 1 - start),
            range(memo_size, memo_size + count),
            shared,
            sorted(earlier, key=_memo_start),
        )
        self.folds.append(fold)
        self.pickle.found.folds.append(fold)
        return fold

    def _fold_of(self, index: int) -> Fold:
        fold = self.folds[bisect_right(self.folds, index, key=_memo_start) - 1]
        if index not in fold.memo:
            raise KeyError(index)
        return fold

    def _from_fold(self, index: int) -> Any:
        fold = self._fold_of(index)
        if index not in fold.defined:
            _open(fold, self.pickle.found)
        return fold.defined[index]


def _memo_start(fold: Fold) -> int:
    return fold.memo.start


def _limit(window: bytes) -> int:
    """The last position at which an opcode is sure to lie whole in it."""
    return len(window) - (MARGIN if len(window) == WINDOW else 1)


def _hashable(key: Any) -> Any:
    parts = [key]
    for part in parts:
        if type(part) in (tuple, frozenset):
            parts += part
            if len(parts) > MAX_KEY_SIZE:
                raise LimitError(f"it has a key of more than {MAX_KEY_SIZE} values")
    return key
