"""Compare, copy and show graph values, in time bounded by their size however much they share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from rlckpt.formats.arrays import as_array, dtype_of, scalar
from rlckpt.formats.blob import Blob
from rlckpt.formats.graph import ATOMS, Call, Global, Pickle, children, dig

MASK = "***"
_HUGE = 1 << 1000
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", dict: "{}"}


def same(left: Any, right: Any) -> bool:
    """Whether two values mean the same. Dict order, and list against tuple, do not count."""
    if left is right:
        return True
    if type(left) in ATOMS and type(right) in ATOMS:
        return _equal(left, right)
    pending, seen = [(left, right)], {}
    while pending:
        left, right = map(scalar, pending.pop())
        if left is right or (id(left), id(right)) in seen:
            continue
        seen[id(left), id(right)] = left, right  # holding them keeps their ids unique
        if type(left) in ATOMS or type(right) in ATOMS:
            if not _equal(left, right):
                return False
        elif isinstance(left, list | tuple) and isinstance(right, list | tuple):
            if len(left) != len(right):
                return False
            pending += zip(left, right, strict=True)
        elif type(left) is not type(right):
            return False
        elif isinstance(left, dict):
            left, right = ({show(key): side[key] for key in side} for side in (left, right))
            if left.keys() != right.keys():
                return False
            pending += ((left[key], right[key]) for key in left)
        elif isinstance(left, set | frozenset):
            pending.append((sorted(left, key=show), sorted(right, key=show)))
        elif isinstance(left, Global):
            pending.append((left.path, right.path))
        elif isinstance(left, Blob):
            if left.size != right.size or any(map(bytes.__ne__, left.pieces(), right.pieces())):
                return False
        elif isinstance(left, bytearray):
            pending.append((bytes(left), bytes(right)))
        else:
            pending.append((list(children(left)), list(children(right))))
    return True


def _equal(left: Any, right: Any) -> bool:
    return bool(left == right or (left != left and right != right))


def fresh(value: Any) -> Any:
    """A copy of nested dicts and lists that shares none of them. Nodes stay shared."""
    if isinstance(value, dict):
        return {key: fresh(item) for key, item in value.items()}
    return [fresh(item) for item in value] if isinstance(value, list) else value


class Screen(Protocol):
    """Decides how text is printed, by where in a value it stands."""

    def spell(self, text: str | bytes | bytearray) -> str: ...
    def below(self, key: Any) -> Screen: ...
    def among(self, items: Iterable[Any]) -> Screen: ...
    def of_keys(self) -> Screen: ...


_Part = str | tuple[Any, Screen | None]
"""Text to print, or a value to print in its place."""


def show(value: Any, width: int = 200, screen: Screen | None = None) -> str:
    """A value as Python would print it, cut to `width`. Reports use `secrets.display`."""
    first = _part(value, screen)
    text, pending = (first, []) if isinstance(first, str) else ("", [_parts(value, screen)])
    while pending and len(text) <= width:
        part = next(pending[-1], None)
        if part is None:
            pending.pop()
        elif isinstance(part, str):
            text += part
        else:
            pending.append(_parts(*part))
    return text if len(text) <= width else text[: width - 1] + "…"


def name_of(value: Any) -> str | None:
    """The name of a class or function, whether it is stored by name or by value."""
    if isinstance(value, Global):
        return value.path
    if not isinstance(value, Call):
        return None
    if value.path.endswith(("._make_skeleton_class", "._make_skeleton_enum")):
        name = dig(value.args, 1)
    else:
        name = dig(value.effects[0].args, 1, 1, "__qualname__") if value.effects else None
    return name if isinstance(name, str) else None


def _part(value: Any, screen: Screen | None) -> _Part:
    """The commonest values are text at once."""
    kind = type(value)
    if kind is str or kind is bytes or kind is bytearray:
        return screen.spell(value) if screen else repr(value[:10_000])
    plain = value is None or kind is bool or kind is float
    return repr(value) if plain or (kind is int and -_HUGE < value < _HUGE) else (value, screen)


def _parts(value: Any, screen: Screen | None) -> Iterator[_Part]:
    value = scalar(value)
    if type(value) is int:
        yield repr(value) if abs(value) < _HUGE else f"<integer of {value.bit_length()} bits>"
    elif brackets := _BRACKETS.get(type(value)):
        yield brackets[0]
        unordered = isinstance(value, set | frozenset)
        inside = screen and (screen.of_keys() if type(value) is dict else screen.among(value))
        for index, item in enumerate(sorted(value, key=show) if unordered else value):
            if index:
                yield ", "
            yield _part(item, inside)
            if type(value) is dict:
                yield ": "
                yield _part(value[item], screen and screen.below(scalar(item)))
        yield ("," if type(value) is tuple and len(value) == 1 else "") + brackets[1]
    elif name := name_of(value) or dtype_of(value):
        yield name
    elif array := as_array(value):
        yield f"array({array.dtype[1:]}, shape={array.shape})"
    elif isinstance(value, Call):
        yield (name_of(value.func) or "object").rpartition(".")[2]
        content = value.entries or value.items or value.args or value.state or ()
        if type(content) is tuple and len(content) != 1:
            yield content, screen
        else:
            yield from ("(", (content[0] if type(content) is tuple else content, screen), ")")
    elif isinstance(value, Pickle):
        yield from ("pickled(", (value.value, screen), ")")
    elif type(value) in ATOMS or type(value) is bytearray:
        yield _part(value, screen)
    elif isinstance(value, Blob):
        yield repr(value)
    else:
        yield f"<{type(value).__name__.lower()}>"
