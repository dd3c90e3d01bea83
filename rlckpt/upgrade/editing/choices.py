"""Which policies a stored mapping may choose, read off its syntax tree."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from rlckpt.agent.settings import DEFAULT_POLICY
from rlckpt.formats.by_value import StoredFunction, view
from rlckpt.formats.bytecode.code import Python, UntranslatableError
from rlckpt.formats.graph import Global

_ANY = "*"
"""Stands for any text, in the patterns below. An id that has one in it only matches more."""
_DEEPEST = 8
_FIELD = re.compile(r"\{.*\}|%.*")
_LOOKUPS = {"get", "choice"}


def may_choose(mapping: Any, ids: Collection[str], python: Python | None) -> list[str]:
    """Those of `ids` that cannot be ruled out. Of code that is stored by name, none can."""
    patterns = {*_of_function(mapping, python, _DEEPEST)}
    return [name for name in ids if any(_matches(pattern, name) for pattern in patterns)]


def _matches(pattern: str, name: str) -> bool:
    first, wild, last = pattern.partition(_ANY)
    last = last.rpartition(_ANY)[2]
    return name.startswith(first) and name.endswith(last) if wild else name == pattern


def _of_function(stored: Any, python: Python | None, depth: int) -> list[str]:
    is_rays = isinstance(stored, Global) and stored.module.startswith("ray.")
    if stored is None or (is_rays and "DEFAULT_" in stored.name):
        return [DEFAULT_POLICY]
    if not isinstance(function := view(stored), StoredFunction):
        return [_ANY]
    try:
        body = _Body(function, python)
    except UntranslatableError:
        return [_ANY]
    returned = (node.value for node in body.nodes if isinstance(node, ast.Return))
    return body.of_any(returned, depth)


class _Body:
    """Gives patterns for the texts that an expression may be, or, as a container, may hold."""

    def __init__(self, function: StoredFunction, python: Python | None) -> None:
        self.nodes = [*ast.walk(function.tree(python))]
        self._captured, self._python = function.captured, python
        self._parameters = {node.arg for node in self.nodes if isinstance(node, ast.arg)}
        self._budget = iter(range(2_000))

    def of_any(self, nodes: Iterable[ast.AST | None], depth: int) -> list[str]:
        return [*{text for node in nodes if node for text in self._of(node, depth)}]

    def _of(self, node: ast.AST, depth: int) -> Iterable[str]:
        if depth < 0 or next(self._budget, None) is None:
            return [_ANY]
        match node:
            case ast.Constant(value):
                return _held(value, depth)
            case ast.Name(name):
                return self._of_variable(name, depth - 1)
            case ast.IfExp(_, first, second):
                return self.of_any([first, second], depth)
            case ast.List(parts) | ast.Tuple(parts) | ast.BoolOp(_, parts) | ast.Dict(_, parts):
                return self.of_any(parts, depth)
            case ast.JoinedStr([ast.Constant(str(start)), *_]):
                return [start + _ANY]
            case ast.BinOp(ast.Constant(str(start)), ast.Add() | ast.Mod()):
                return [_FIELD.sub("", start) + _ANY]
            case ast.Call(ast.Attribute(ast.Constant(str(form)), "format")):
                return [_FIELD.sub(_ANY, form)]
            case ast.Subscript(container, index) if self._is_container(container, index):
                return self._of(container, depth)
            case ast.Call(ast.Attribute(table, "get"), [_, *default]):
                return self.of_any([table, *default], depth)
            case ast.Call(ast.Attribute(_, "choice"), [options, *_]):
                return self._of(options, depth)
            case ast.Call(ast.Name(name)) if name in self._captured:
                return _of_function(self._captured[name], self._python, depth - 1)
        return [_ANY]

    def _is_container(self, node: ast.AST, index: ast.AST) -> bool:
        """A part of a text is another text, while a container's is one that it holds."""
        value = self._captured.get(node.id) if isinstance(node, ast.Name) else None
        value = node.value if isinstance(node, ast.Constant) else value
        is_literal = isinstance(node, ast.List | ast.Tuple | ast.Dict)
        return not isinstance(index, ast.Slice) and (
            is_literal or isinstance(value, list | tuple | dict)
        )

    def _of_variable(self, name: str, depth: int) -> Iterable[str]:
        uses = [node for node in self.nodes if isinstance(node, ast.Name) and node.id == name]
        assigned = [
            node.value
            for node in self.nodes
            if isinstance(node, ast.Assign) and any(target in uses for target in node.targets)
        ]
        stores = sum(isinstance(node.ctx, ast.Store) for node in uses)
        if name in self._parameters or stores != len(assigned) or self._may_change(uses):
            return [_ANY]
        if name in self._captured:
            return [*_held(self._captured[name], depth), *self.of_any(assigned, depth)]
        return self.of_any(assigned, depth) if assigned else [_ANY]

    def _may_change(self, uses: list[ast.Name]) -> bool:
        """Whether a method is called on it that may add to it, or an item of it is set."""
        return any(
            (isinstance(node, ast.Attribute) and node.attr not in _LOOKUPS)
            or isinstance(node.ctx, ast.Store)
            for node in self.nodes
            if isinstance(node, ast.Attribute | ast.Subscript) and node.value in uses
        )


def _held(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, list | tuple | set | frozenset | dict) and depth > 0:
        parts = value.values() if isinstance(value, dict) else value
        yield from (each if isinstance(each, str) else _ANY for each in parts)
    elif value is not None:
        yield value if isinstance(value, str) else _ANY
