"""Show a stored function without the credentials in it."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from rlckpt.agent.secrets import Place
from rlckpt.formats.by_value import StoredCode
from rlckpt.formats.bytecode.code import Python
from rlckpt.formats.values import show

_TAKE_NAMES = frozenset(
    {"startswith", "endswith", "split", "rsplit", "partition", "rpartition", "replace", "strip"}
    | {"lstrip", "rstrip", "removeprefix", "removesuffix", "format", "join", "index", "find"}
    | {"choice", "str", "int"}
)
"""These only work on text. Any other function may be logging in with it."""
_TAKE_A_KEY = frozenset({"get", "pop", "setdefault", "getenv", "getattr", "hasattr"})


def display_source(code: StoredCode, key: str = "", python: Python | None = None) -> str | None:
    """The text of the function that the setting `key` holds, if that can be recovered."""
    speller = Speller(Place.UNKNOWN.below(key), lambda value, place: show(value, 60, place))
    return code.source(python, speller)


class Speller(ast.NodeTransformer):
    """Puts `spell(value, place)` for each constant. Variables and keywords count as keys."""

    def __init__(self, place: Place, spell: Callable[[Any, Place], str]) -> None:
        self._place, self._spell = place, spell

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        is_number = node.value in (None, ...) or isinstance(node.value, int | float | complex)
        if is_number or (isinstance(node.value, str) and self._place.shows(node.value)):
            return node
        return ast.Name(self._spell(node.value, self._place), ast.Load())

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = map(self.visit, node.values)
        return ast.JoinedStr(
            [ast.FormattedValue(each, -1) if isinstance(each, ast.Name) else each for each in parts]
        )

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        return ast.FormattedValue(self.visit(node.value), node.conversion, node.format_spec)

    def visit_arguments(self, node: ast.arguments) -> ast.arguments:
        ordered = [*node.posonlyargs, *node.args]
        last = ordered[len(ordered) - len(node.defaults) :]
        node.defaults = [
            self._under(each.arg, value) for each, value in zip(last, node.defaults, strict=True)
        ]
        node.kw_defaults = [
            value and self._under(each.arg, value)
            for each, value in zip(node.kwonlyargs, node.kw_defaults, strict=True)
        ]
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.Assign:
        node.value = self._under(_name(node.targets[0]), node.value)
        node.targets = [*map(self.visit, node.targets)]
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        return ast.NamedExpr(node.target, self._under(node.target.id, node.value))

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        return ast.keyword(node.arg, self._under(node.arg or "", node.value))

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        pairs = zip(node.keys, node.values, strict=True)
        values = [self._under(_name(key), value) for key, value in pairs]
        return ast.Dict([key and self._at(self._place.of_keys(), key) for key in node.keys], values)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        key = self._at(self._place.of_keys(), node.slice)
        return ast.Subscript(self.visit(node.value), key, node.ctx)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = [node.left, *node.comparators]
        places = {self._place.below(_name(each)) for each in sides if not _is_text(each)}
        place = next((each for each in (Place.SECRET, Place.NAME) if each in places), self._place)
        left, *others = (self._at(place, each) for each in sides)
        return ast.Compare(left, node.ops, others)

    def visit_List(self, node: ast.List | ast.Tuple) -> ast.expr:
        place = self._place.among(map(_text, node.elts))
        return type(node)([self._at(place, each) for each in node.elts], node.ctx)

    visit_Tuple = visit_List

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = _name(node.func)
        places = [self._place if name in _TAKE_NAMES else self._place.below("")] * len(node.args)
        if name in _TAKE_A_KEY:
            position = int(name.endswith("attr"))
            for index in range(position, len(places)):
                below = self._place.below(_name(node.args[position]))
                places[index] = self._place.of_keys() if index == position else below
        arguments = [*map(self._at, places, node.args)]
        return ast.Call(self.visit(node.func), arguments, [*map(self.visit, node.keywords)])

    def _under(self, key: str, node: ast.expr) -> ast.expr:
        return self._at(self._place.below(key), node)

    def _at(self, place: Place, node: ast.expr) -> ast.expr:
        spelled: ast.expr = Speller(place, self._spell).visit(node)
        return spelled


def _name(node: ast.expr | None) -> str:
    """The key that an expression stands for: `token`, `self.token`, `config["token"]`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Subscript(_, key):
            return _text(key)
    return _text(node)


def _text(node: ast.expr | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant)
