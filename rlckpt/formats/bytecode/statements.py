"""Turns what the decompiler found into ordinary statements, and those into text."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from rlckpt.formats.bytecode.code import Code, UntranslatableError
from rlckpt.formats.bytecode.conditions import Again, choose, negate, same
from rlckpt.formats.bytecode.expressions import (
    AssertionClass,
    Converted,
    Definition,
    InPlace,
    Saved,
)

MAX_NODES = 50_000
_OPPOSITES = {ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In}


class Suite(ast.expr):
    """Statements in the place of a value, so that `if` statements fold as expressions do."""

    _fields = ("items",)

    def __init__(self, items: list[Any]) -> None:
        self.items = items


class Emit(ast.stmt):
    """Adds an element, or a key and a value, to the comprehension around it."""

    _fields = ("values",)

    def __init__(self, values: list[ast.expr]) -> None:
        self.values = values


_UNFINISHED = (Again, Converted, Definition, Emit, Saved)


def suite(items: list[Any]) -> ast.expr:
    """Each item is a statement, or a conditional expression whose sides are suites."""
    return items[0] if len(items) == 1 and isinstance(items[0], ast.IfExp) else Suite(items)


def lower(body: ast.expr) -> list[ast.stmt]:
    """A function's body, in which no node is shared and only Python's own kinds remain."""
    statements = _statements(_Copier().copy(body))
    _drop_final_return(statements)
    return statements or [ast.Return(ast.Constant(None))]


def comprehension(kind: type[ast.expr], loop: ast.For) -> ast.expr:
    """The comprehension of this kind that `loop` carries out."""
    clauses: list[ast.comprehension] = []
    step: Any = loop
    while not isinstance(step, Emit):
        match step:
            case ast.For(target, iterable, [body]):
                clauses.append(ast.comprehension(target, iterable, [], 0))
                step = body
            case Suite(items=[only] | [only, ast.Continue()]):
                step = only
            case ast.IfExp(test, body, Suite(items=[])):
                clauses[-1].ifs.append(test)
                step = body
            case ast.IfExp(test, Suite(items=[]), body):
                clauses[-1].ifs.append(negate(test))
                step = body
            case _:
                raise UntranslatableError("its control flow is too tangled")
    parts: list[Any] = [*step.values, clauses]
    if len(parts) != len(kind._fields):
        raise UntranslatableError("its bytecode is malformed")
    return kind(*parts)


def as_expression(body: Sequence[ast.stmt]) -> ast.expr | None:
    """The body as that of a lambda, if it does nothing but choose what to return."""
    match body:
        case []:
            return ast.Constant(None)
        case [ast.Return(value), *_]:
            return value
        case [ast.If(test, yes, no), *rest] if _ends(yes) and not (no and rest):
            first, second = as_expression(yes), as_expression(no or rest)
            return first and second and choose(test, first, second)
    return None


def source(function: ast.FunctionDef) -> str:
    expression = as_expression(function.body) if function.name == "<lambda>" else None
    tree = ast.Lambda(function.args, expression) if expression else function
    try:
        return ast.unparse(ast.fix_missing_locations(tree))
    except (ValueError, RecursionError) as error:
        raise UntranslatableError("this Python cannot spell it") from error


class _Copier:
    def __init__(self) -> None:
        self._nodes = 0
        # A variable may be read again in the place of a copy, unless `:=` can have changed it.
        self._repeated: set[str] = set()
        self._rebound: set[str] = set()

    def copy(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.copy(item) for item in node]
        if not isinstance(node, ast.AST):
            return node
        self._nodes += 1
        while isinstance(node, Again) and isinstance(node.original, Again | ast.Name):
            node = node.original
            self._repeated |= {node.id} if isinstance(node, ast.Name) else set()
        if isinstance(node, ast.NamedExpr):
            self._rebound.add(node.target.id)
        stray = isinstance(node, _UNFINISHED) or self._repeated & self._rebound
        if self._nodes > MAX_NODES or stray or isinstance(getattr(node, "value", None), Code):
            raise UntranslatableError("its control flow is too tangled")
        if isinstance(node, InPlace):
            raise UntranslatableError("it has a kind of assignment that is not translated")
        kind = ast.Name if isinstance(node, AssertionClass) else type(node)
        made = kind(**{name: self.copy(value) for name, value in ast.iter_fields(node)})
        return _tidy(made)


def _tidy(node: ast.AST) -> ast.AST:
    match node:
        case ast.UnaryOp(ast.Not(), ast.Compare(left, [operator], rights)):
            if opposite := _OPPOSITES.get(type(operator)):
                return ast.Compare(left, [opposite()], rights)
    return node


def _statements(node: Any) -> list[ast.stmt]:
    match node:
        case Suite():
            return [statement for item in node.items for statement in _statements(item)]
        case ast.Return(ast.IfExp(test, yes, no)):
            return _statements(ast.IfExp(test, Suite([ast.Return(yes)]), Suite([ast.Return(no)])))
        case ast.For(target, iterable, [inside]):
            body = _statements(inside)
            body = body[:-1] if isinstance(body[-1], ast.Continue) else body
            return [ast.For(target, iterable, body or [ast.Pass()], [])]
        case ast.IfExp(test, yes, no):
            body, orelse = _statements(yes), _statements(no)
            if not body:
                test, body, orelse = negate(test), orelse or [ast.Pass()], []
            if _ends(body):
                return [ast.If(test, body, []), *orelse]
            return [ast.If(test, body, orelse)]
    return [node]


def _ends(body: Sequence[ast.stmt]) -> bool:
    return isinstance(body[-1], ast.Return | ast.Raise | ast.Continue)


def _drop_final_return(body: list[ast.stmt]) -> None:
    if body and same(body[-1], ast.Return(ast.Constant(None))):
        body.pop()
