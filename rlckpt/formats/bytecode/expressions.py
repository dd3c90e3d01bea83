"""A stack of syntax trees, on which each operation builds the expression that it would compute."""

from __future__ import annotations

import ast
import copy
import keyword
import math
import unicodedata
from typing import Any

from rlckpt.formats.bytecode.code import Code, UntranslatableError
from rlckpt.formats.bytecode.conditions import Again, same

FIRST_ITERABLE = ".0"
"""The one parameter of the function that a comprehension is compiled to."""

_DEFAULTS, _ANNOTATIONS, _CLOSURE = 1, 4, 8
Display = type[ast.Tuple] | type[ast.List] | type[ast.Set]


class InPlace(ast.BinOp):
    """`left += right`, until it is stored."""


class Converted(ast.FormattedValue):
    """`value!r`, until it is formatted."""


class AssertionClass(ast.Name):
    """What `assert` raises. From Python 3.11 it is called with its message left uncounted."""


class Definition(ast.expr):
    """An inner `def`, until it is stored under its name."""

    _fields = ("args", "body")

    def __init__(self, args: ast.arguments, body: list[ast.stmt]) -> None:
        self.args, self.body = args, body


class Saved(ast.expr):
    """A variable set aside while a comprehension uses its name, as from Python 3.12."""


def identifier(name: Any) -> str:
    if (
        not isinstance(name, str)
        or not name.isidentifier()
        or keyword.iskeyword(name)
        or not unicodedata.is_normalized("NFKC", name)
    ):
        raise UntranslatableError("it has a name that is no identifier")
    return name


def literal(value: Any) -> ast.expr:
    kind = type(value)
    if kind is tuple:
        return ast.Tuple([literal(item) for item in value], ast.Load())
    if kind is frozenset and value:
        return ast.Set([literal(item) for item in sorted(value, key=repr)])
    if kind is slice:
        return _slice([literal(part) for part in (value.start, value.stop, value.step)])
    if (kind is int and value < 0) or (kind is float and math.copysign(1, value) < 0):
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    if value is None or value is ... or kind in (bool, int, float, complex, str, bytes, Code):
        return ast.Constant(value)
    raise UntranslatableError("it has a constant of an unknown kind")


class Stack(list[ast.expr]):
    """Methods are named after operations. What lies lower was computed earlier."""

    def take(self, count: int) -> list[ast.expr]:
        if count > len(self):
            raise IndexError(count)
        taken = self[len(self) - count :]
        del self[len(self) - count :]
        return taken

    def constant(self, value: Any) -> None:
        self.append(literal(value))

    def load(self, name: str) -> None:
        self.append(ast.Name(name if name == FIRST_ITERABLE else identifier(name), ast.Load()))

    load_global = load

    def assertion_error(self, _: None) -> None:
        self.append(AssertionClass("AssertionError", ast.Load()))

    def duplicate(self, _: None) -> None:
        """The copy on top is used first, so it is the one that computes the value."""
        self.insert(-1, Again(self[-1]))

    def duplicate_two(self, _: None) -> None:
        self[-2:-2] = [Again(self[-2]), Again(self[-1])]

    def save(self, _: None) -> None:
        self.append(Saved())

    def key_first(self, _: None) -> None:
        """Python 3.7 computes the value of a dict comprehension's entry before its key."""
        self.append(self.pop(-2))

    def iterate(self, _: None) -> None:
        match self[-2:]:
            case [
                ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp() as made,
                iterable,
            ] if same(made.generators[0].iter, ast.Name(FIRST_ITERABLE, ast.Load())):
                first, *others = made.generators
                made = copy.copy(made)
                made.generators = [ast.comprehension(first.target, iterable, first.ifs, 0), *others]
                self[-2:] = [made]

    def equip(self, flag: int) -> None:
        """Gives an inner function its defaults. Its closure follows from the names that it uses."""
        value, function = self.take(2)
        if flag == _DEFAULTS and isinstance(function, ast.Lambda | Definition):
            parameters = copy.copy(function.args)
            parameters.defaults = _items(value, ast.Tuple)
            kind: Any = type(function)
            function = kind(parameters, function.body)
        elif flag not in (_CLOSURE, _ANNOTATIONS):
            raise UntranslatableError("it has an inner function with keyword-only defaults")
        self.append(function)

    def attribute(self, name: str) -> None:
        self.append(ast.Attribute(self.pop(), identifier(name), ast.Load()))

    def subscript(self, _: None) -> None:
        value, index = self.take(2)
        self.append(ast.Subscript(value, index, ast.Load()))

    def slice(self, count: int) -> None:
        self.append(_slice(self.take(count)))

    def unary(self, operator: type[ast.unaryop]) -> None:
        self.append(ast.UnaryOp(operator(), self.pop()))

    def binary(self, operator: type[ast.operator]) -> None:
        left, right = self.take(2)
        self.append(ast.BinOp(left, operator(), right))

    def inplace(self, operator: type[ast.operator]) -> None:
        left, right = self.take(2)
        self.append(InPlace(left, operator(), right))

    def compare(self, operator: type[ast.cmpop]) -> None:
        left, right = self.take(2)
        self.append(ast.Compare(left, [operator()], [right]))

    def link(self, _: None) -> None:
        """Keeps the right side of a comparison for the next one in its chain."""
        left, right = self.take(2)
        self.extend([Again(right), left, right])

    def display(self, operand: tuple[Display, int]) -> None:
        kind, count = operand
        self.append(_display(kind, self.take(count)))

    def concatenate(self, operand: tuple[Display, int]) -> None:
        kind, count = operand
        parts = self.take(count)
        self.append(_display(kind, [item for part in parts for item in _items(part, kind)]))

    def dictionary(self, count: int) -> None:
        flat = self.take(2 * count)
        self.append(ast.Dict([*flat[::2]], flat[1::2]))

    def dictionary_with_keys(self, count: int) -> None:
        keys = _items(self.pop(), ast.Tuple)
        self.append(ast.Dict([*keys], self.take(count)))

    def merge(self, count: int) -> None:
        entries = [entry for part in self.take(count) for entry in _entries(part)]
        self.append(ast.Dict([key for key, _ in entries], [value for _, value in entries]))

    def convert(self, conversion: int) -> None:
        self.append(Converted(self.pop(), conversion, None))

    def format(self, operand: tuple[int, bool]) -> None:
        conversion, has_spec = operand
        spec = ast.JoinedStr(_pieces(self.pop())) if has_spec else None
        value = self.pop()
        if isinstance(value, Converted):
            conversion, value = value.conversion, value.value
        self.append(ast.JoinedStr([ast.FormattedValue(value, conversion, spec)]))

    def string(self, count: int) -> None:
        self.append(ast.JoinedStr([piece for part in self.take(count) for piece in _pieces(part)]))

    def call(self, count: int) -> None:
        if isinstance(self[-1], Definition):
            raise UntranslatableError("it has an inner function with a decorator")
        function, *arguments = self.take(count + 1)
        self.append(ast.Call(function, arguments, []))

    def call_with_keywords(self, count: int) -> None:
        names = [identifier(getattr(name, "value", None)) for name in _items(self.pop(), ast.Tuple)]
        keywords = list(map(ast.keyword, names, self.take(len(names))))
        function, *arguments = self.take(count - len(names) + 1)
        self.append(ast.Call(function, arguments, keywords))

    def call_unpacked(self, has_keywords: bool) -> None:
        keywords = [_keyword(*entry) for entry in _entries(self.pop())] if has_keywords else []
        function, arguments = self.take(2)
        self.append(ast.Call(function, _items(arguments, ast.Tuple), keywords))


def _slice(parts: list[ast.expr]) -> ast.Slice:
    return ast.Slice(*(None if same(part, literal(None)) else part for part in parts))


def _display(kind: Display, items: list[ast.expr]) -> ast.expr:
    return ast.Set(items) if issubclass(kind, ast.Set) else kind(items, ast.Load())


def _items(value: ast.expr, into: Display) -> list[ast.expr]:
    """What `*value` adds to a display. A set has lost its order, so only a set takes its items."""
    if isinstance(value, ast.Tuple | ast.List) or (isinstance(value, ast.Set) and into is ast.Set):
        return value.elts
    return [ast.Starred(value, ast.Load())]


def _entries(value: ast.expr) -> list[tuple[ast.expr | None, ast.expr]]:
    if isinstance(value, ast.Dict):
        return list(zip(value.keys, value.values, strict=True))
    return [(None, value)]


def _keyword(key: ast.expr | None, value: ast.expr) -> ast.keyword:
    match key:
        case None:
            return ast.keyword(None, value)
        case ast.Constant(str(name)) if name.isidentifier() and not keyword.iskeyword(name):
            return ast.keyword(identifier(name), value)
    return ast.keyword(None, ast.Dict([key], [value]))


def _pieces(text: ast.expr) -> list[ast.expr]:
    match text:
        case ast.JoinedStr(values):
            return values
        case ast.Constant(str()):
            return [text]
    return [ast.FormattedValue(text, -1, None)]
