"""Write a graph back as a pickle, streaming its payloads."""

from __future__ import annotations

import pickle as op
import struct
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, zip_longest
from typing import Any

from rlckpt.formats.blob import PIECE, Blob, FormatError, LimitError
from rlckpt.formats.budget import Budget
from rlckpt.formats.graph import ATOMS, Call, Fold, Global, Persistent, Pickle
from rlckpt.formats.pickle_reader import glimpse, read_pickle
from rlckpt.formats.pickle_scan import scan
from rlckpt.formats.pickle_stencils import Stencils
from rlckpt.formats.values import show

MAX_DEPTH = 100_000
"""Each level takes a generator. Python's own pickle gives up far sooner."""
_BATCH = 1000
_PAUSE = object()
"""Yielded to have what has been written so far handed on."""
_TUPLES = (op.EMPTY_TUPLE, op.TUPLE1, op.TUPLE2, op.TUPLE3)
_CONSTANTS = {None: op.NONE, True: op.NEWTRUE, False: op.NEWFALSE}


@dataclass(frozen=True)
class Renumbered:
    """The opcodes of a fold, with its back references pointed at the memo being written."""

    source: Blob
    shared: dict[int, int]
    shifts: list[tuple[int, int]]
    """For this fold and those it refers into: the first memo entry, and how far it moved."""

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces()))

    def pieces(self) -> Iterator[bytes]:
        starts = [start for start, _ in self.shifts]
        fetch = {old: _get(new) for old, new in self.shared.items()} | {-1: b""}
        window, base, done, out = b"", 0, 0, bytearray()
        for position, length, index in scan(self.source, 0):
            if position > base + len(window):
                yield bytes(out)
                out.clear()
                yield from self.source.slice(done, position - done).pieces()
                window, base, done = self.source.read(position, PIECE), position, position
            out += window[done - base : position - base]
            if index in fetch:
                out += fetch[index]
            else:
                out += _get(index + self.shifts[bisect_right(starts, index) - 1][1])
            done = position + length
        yield bytes(out)
        yield from self.source.slice(done, self.source.size - done).pieces()


Chunk = bytes | Blob | Renumbered


def pickle_chunks(
    pickle: Pickle, fold: Collection[str] = (), is_edited: bool = False
) -> Iterable[Chunk]:
    """The pickle as chunks to write in order: its very source, if nothing in it was edited.

    `fold` is what it was read with. If it `is_edited` for certain, that spares finding out.
    """
    chunks = _Writer(pickle, fold).chunks()
    if is_edited or not pickle.source or any(fold.edits for fold in pickle.found.folds):
        return chunks
    # Comparing with a fresh read finds every edit, so no rule has to remember to report one.
    try:
        unedited = read_pickle(pickle.source, fold, Budget.half())
    except LimitError:  # too large to hold twice
        return chunks
    compared = []
    for chunk, read in zip_longest(chunks, _Writer(unedited, fold).chunks()):
        compared.append(chunk)
        if chunk != read:
            return chain(filter(None, compared), chunks)
    return [pickle.source]


def pieces(chunks: Iterable[Chunk]) -> Iterator[bytes]:
    for chunk in chunks:
        yield from [chunk] if isinstance(chunk, bytes) else chunk.pieces()


def dumps(value: Any) -> bytes:
    """A value or a Pickle as bytes in memory."""
    return b"".join(pieces(pickle_chunks(value if isinstance(value, Pickle) else Pickle(value))))


def _key(value: Any) -> Any:
    """The memo has text by value, and all else by id."""
    return value if type(value) is str else id(value)


@lru_cache(maxsize=1 << 12)
def _get(index: int) -> bytes:
    return b"h%c" % index if index < 256 else struct.pack("<cI", op.LONG_BINGET, index)


def _sized(size: int, medium: bytes, long: bytes) -> bytes:
    return struct.pack("<cI", medium, size) if size < 1 << 32 else struct.pack("<cQ", long, size)


def _header(kind: str, size: int, protocol: int) -> bytes:
    if kind == "bytearray":  # as bytes, it would make the array on it read-only
        return struct.pack("<cQ", op.BYTEARRAY8, size)
    if kind == "bytes":
        return b"C%c" % size if size < 256 else _sized(size, op.BINBYTES, op.BINBYTES8)
    if size < 256 and protocol >= 4:
        return b"\x8c%c" % size
    return _sized(size, op.BINUNICODE, op.BINUNICODE8)


def _number(value: Any) -> bytes:
    if type(value) is float:
        return struct.pack(">cd", op.BINFLOAT, value)
    if 0 <= value < 256:
        return b"K%c" % value
    if -(1 << 31) <= value < 1 << 31:
        return struct.pack("<ci", op.BININT, value)
    digits = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
    size = len(digits)
    return (b"\x8a%c" % size if size < 256 else struct.pack("<ci", op.LONG4, size)) + digits  # type: ignore[no-any-return]


class _Writer:
    """Each `_method` is a generator that yields the children to write, so depth costs no stack."""

    def __init__(self, pickle: Pickle, fold: Collection[str]) -> None:
        self.pickle, self.fold_keys = pickle, fold
        self.done: list[Chunk] = []
        self.out = bytearray(b"\x80%c" % pickle.protocol)
        self.memo: dict[Any, int] = {}
        self.memo_size = 0
        self.shifts: dict[Fold, int] = {}
        # Text that takes one byte for its length, and one to be remembered.
        self.short_text = 256 if pickle.protocol >= 4 else 0
        self.alive: list[Any] = []  # or another value could take the id of one in the memo

    def chunks(self) -> Iterator[Chunk]:
        writers: dict[type, Callable[[Any], Iterable[Any]]] = {
            list: self._list,
            dict: self._dict,
            set: self._set,
            tuple: self._immutable,
            frozenset: self._immutable,
            Call: self._call,
            Global: self._global,
            Persistent: self._persistent,
        }
        done, out, memo = self.done, self.out, self.memo
        pending: list[Iterator[Any]] = [self._whole()]
        while pending:
            if done:
                yield from done
                done.clear()
            for value in pending[-1]:
                kind = type(value)
                if value is None or kind is bool:
                    out += _CONSTANTS[value]
                elif kind is int or kind is float:
                    out += _number(value)
                elif (key := value if kind is str else id(value)) in memo:
                    out += _get(memo[key])
                elif kind is str and len(value) < self.short_text and value.isascii():
                    out += b"\x8c%c%b\x94" % (len(value), value.encode())
                    memo[key] = self.memo_size
                    self.memo_size += 1
                elif value is _PAUSE:
                    break
                elif kind in writers:
                    if len(pending) > MAX_DEPTH:
                        raise LimitError(f"it nests values more than {MAX_DEPTH:,} deep")
                    pending.append(iter(writers[kind](value)))
                    break
                else:
                    self._payload(value)
                    self._memoize(value)
            else:
                pending.pop()
        yield from (*done, bytes(out))
        if isinstance(rest := self.pickle.rest, Pickle):
            yield from _Writer(rest, self.fold_keys).chunks()
        elif rest:
            yield rest

    def _whole(self) -> Iterator[Any]:
        yield from self._discarded(self.pickle.before)
        yield self.pickle.value
        yield from self._discarded(self.pickle.after)
        self.out += op.STOP

    def _discarded(self, values: Iterable[Any]) -> Iterator[Any]:
        for value in values:
            if id(value) not in self.memo:
                yield value
                self.out += op.POP

    def _memoize(self, value: Any) -> None:
        index = self.memo[value if type(value) is str else id(value)] = self.memo_size
        self.memo_size += 1
        if self.pickle.protocol >= 4:
            self.out += op.MEMOIZE
        else:
            self.out += b"q%c" % index if index < 256 else struct.pack("<cI", op.LONG_BINPUT, index)

    def _emit(self, chunks: Iterable[Chunk]) -> None:
        self.done += [bytes(self.out), *chunks]
        self.out.clear()

    def _payload(self, value: Any) -> None:
        protocol = self.pickle.protocol
        if type(value) is Pickle:
            chunks = [*pickle_chunks(value, self.fold_keys)]
            size = sum(len(chunk) if isinstance(chunk, bytes) else chunk.size for chunk in chunks)
            self.out += _header("bytes", size, protocol)
            self._emit(chunks)
        elif type(value) is Blob:
            self.out += _header(value.kind, value.size, protocol)
            self._emit([value])
        elif type(value) in (str, bytes, bytearray):
            data = value.encode("utf-8", "surrogatepass") if type(value) is str else value
            self.out += _header(type(value).__name__, len(data), protocol) + data
        else:
            raise TypeError(f"{type(value).__name__} is no value of a pickle graph")

    def _global(self, value: Global) -> Iterator[Any]:
        if self.pickle.protocol >= 4:
            yield from (value.module, value.name)
            self.out += op.STACK_GLOBAL
        else:
            self.out += f"c{value.module}\n{value.name}\n".encode()
        self._memoize(value)

    def _persistent(self, value: Persistent) -> Iterator[Any]:
        yield value.key
        self.out += op.BINPERSID
        self._memoize(value)

    def _list(self, value: list[Any]) -> Iterator[Any]:
        self.out += op.EMPTY_LIST
        self._memoize(value)
        return self._appends(value)

    def _appends(self, items: list[Any]) -> Iterator[Any]:
        batch: list[Any] = []
        stencils = None
        for held in items:
            if type(held) is Fold and held.items is None:
                yield from self._batch(batch, op.APPENDS)
                stencils = stencils or Stencils(self._unmemoized)
                yield from self._edited(held, stencils) if held.edits else self._fold(held)
                continue
            for item in (held.items or ()) if type(held) is Fold else (held,):
                batch.append(item)
                if len(batch) == _BATCH:
                    yield from self._batch(batch, op.APPENDS)
        yield from self._batch(batch, op.APPENDS)

    def _batch(self, items: list[Any], closing: bytes) -> Iterator[Any]:
        if items:
            self.out += op.MARK
            yield from items
            self.out += closing
            items.clear()

    def _unmemoized(self, value: Any) -> list[Any]:
        *chunks, last = _Forgetful(value, self).chunks()
        assert isinstance(last, bytes)
        return [*chunks, last.removesuffix(op.STOP)]

    def _edited(self, fold: Fold, stencils: Stencils) -> Iterator[Any]:
        written = all(type(each) in ATOMS or id(each) in self.memo for each in fold.shared.values())
        if written and (items := stencils.edited(fold)):
            self._emit([op.MARK, items, op.APPENDS])
            yield _PAUSE
            return
        # One fold at a time is in memory, so the memo forgets what only this one refers to.
        known = len(self.memo)
        yield from self._batch(glimpse(fold), op.APPENDS)
        self.alive += (kept := [*fold.shared.values(), *fold.defined.values()])
        keys = set(map(_key, kept))
        added = [self.memo.popitem() for _ in range(len(self.memo) - known)]  # the newest first
        self.memo.update(entry for entry in added if entry[0] in keys)
        self._emit([])
        yield _PAUSE

    def _fold(self, fold: Fold) -> Iterator[Any]:
        shared = dict(fold.shared)
        # An earlier fold that has since been parsed is written as values, and so is found as those.
        opened = [earlier for earlier in fold.earlier if earlier not in self.shifts]
        if opened:
            shared |= _reached(fold, opened)
        indices = {}
        for index, value in shared.items():
            if (key := _key(value)) not in self.memo:
                yield value
                if key not in self.memo:  # an atom, which a rule put in an object's place
                    self._memoize(value)
                self.out += op.POP
            indices[index] = self.memo[key]
        self.shifts[fold] = self.memo_size - fold.memo.start
        self.memo_size += len(fold.memo)
        moved = [each for each in (*fold.earlier, fold) if each in self.shifts]
        self.out += op.MARK
        shifts = [(each.memo.start, self.shifts[each]) for each in moved]
        self._emit([Renumbered(fold.source, indices, shifts)])

    def _dict(self, value: dict[Any, Any]) -> Iterator[Any]:
        self.out += op.EMPTY_DICT
        self._memoize(value)
        return self._entries(value)

    def _entries(self, entries: dict[Any, Any]) -> Iterator[Any]:
        if entries:
            self.out += op.MARK
            yield from chain.from_iterable(entries.items())
            self.out += op.SETITEMS

    def _set(self, value: set[Any]) -> Iterator[Any]:
        self.out += op.EMPTY_SET
        self._memoize(value)
        return self._batch(sorted(value, key=show), op.ADDITEMS)

    def _immutable(self, value: tuple[Any, ...] | frozenset[Any]) -> Iterator[Any]:
        short = isinstance(value, tuple) and len(value) < len(_TUPLES)
        self.out += b"" if short else op.MARK
        yield from value if isinstance(value, tuple) else sorted(value, key=show)
        if id(value) in self.memo:  # it holds itself, and so has just been built
            self.out += (op.POP * len(value) if short else op.POP_MARK) + _get(self.memo[id(value)])
            return
        closing = op.TUPLE if isinstance(value, tuple) else op.FROZENSET
        self.out += _TUPLES[len(value)] if short else closing
        if value:
            self._memoize(value)

    def _call(self, call: Call) -> Iterator[Any]:
        yield from (call.func, call.args)
        if call.kwargs is not None:
            yield call.kwargs
        self.out += (
            op.NEWOBJ_EX if call.kwargs is not None else op.NEWOBJ if call.new else op.REDUCE
        )
        if id(call) in self.memo:  # its arguments hold it, and so it has just been built
            self.out += op.POP + _get(self.memo[id(call)])
            return
        self._memoize(call)
        if call.items:
            yield from self._appends(call.items)
        if call.entries:
            yield from self._entries(call.entries)
        if call.state is not None:
            yield call.state
            self.out += op.BUILD
        if call.effects:
            yield from self._discarded(call.effects)


class _Forgetful(_Writer):
    """Writes one value with the memo of another writer, and adds nothing to it."""

    def __init__(self, value: Any, writer: _Writer) -> None:
        super().__init__(Pickle(value, writer.pickle.protocol), writer.fold_keys)
        self.memo, self.out, self.met = writer.memo, bytearray(), set[int]()
        self.short_text = 0

    def _memoize(self, value: Any) -> None:
        if id(value) in self.met and type(value) not in (str, bytes, tuple, Global):
            raise FormatError("it holds one object twice, which takes a memo")
        self.met.add(id(value))


def _reached(fold: Fold, opened: list[Fold]) -> dict[int, Any]:
    """The values inside the `opened` folds that `fold` refers to."""
    if not all(earlier.defined for earlier in opened):
        raise FormatError("a folded list refers to items that were removed")
    return {
        index: earlier.defined[index]
        for _, _, index in scan(fold.source, 0)
        for earlier in opened
        if index in earlier.memo
    }
