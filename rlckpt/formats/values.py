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
    pending: list[tuple[Any, Any]] = [((left,), (right,))]
    seen = {}
    while pending:
        lefts, rights = pending.pop()
        if len(lefts) != len(rights):
            return False
        for left, right in zip(lefts, rights, strict=True):
            if type(left) is Call or type(right) is Call:
                left, right = scalar(left), scalar(right)
            if type(left) in ATOMS or type(right) in ATOMS:
                if left != right and not _equal(left, right):
                    return False
            elif left is not right and (id(left), id(right)) not in seen:
                seen[id(left), id(right)] = left, right  # holding them keeps their ids unique
                if (parts := _paired(left, right)) is None:
                    return False
                pending.append(parts)
    return True


def _paired(left: Any, right: Any) -> tuple[Any, Any] | None:
    """The parts of each in matching order, or None if the two differ by themselves."""
    if isinstance(left, (list, tuple)) and isinstance(right, (list, tuple)):
        return left, right
    if type(left) is not type(right):
        return None
    if isinstance(left, dict):
        if not {str}.issuperset(map(type, (*left, *right))):
            left, right = ({show(key): side[key] for key in side} for side in (left, right))
        return (left.values(), [*map(right.get, left)]) if left.keys() == right.keys() else None
    if isinstance(left, (set, frozenset)):
        return sorted(left, key=show), sorted(right, key=show)
    if isinstance(left, Global):
        return [left.path], [right.path]
    if isinstance(left, bytearray):
        return [bytes(left)], [bytes(right)]
    if isinstance(left, Blob) and left != right:
        equal = left.size == right.size and all(map(bytes.__eq__, left.pieces(), right.pieces()))
        return ((), ()) if equal else None
    return children(left), children(right)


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
        for part in pending[-1]:
            if type(part) is tuple:
                pending.append(_parts(*part))
                break
            text += part  # type: ignore[operator]
            if len(text) > width:
                break
        else:
            pending.pop()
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
