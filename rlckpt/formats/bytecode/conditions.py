"""Folds the two-way branches of bytecode back into `and`, `or` and chained comparisons.

Every rule keeps the order of evaluation, and evaluates nothing twice.
"""

from __future__ import annotations

import ast
from typing import Any


class Again(ast.expr):
    """A second use of a value that was computed once. No source says that, so none may remain."""

    def __init__(self, original: ast.expr) -> None:
        super().__init__()
        self.original = original


def negate(test: ast.expr) -> ast.expr:
    """A test of the opposite truth."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
    return ast.UnaryOp(ast.Not(), test)


def connect(operator: type[ast.boolop], *operands: ast.expr) -> ast.expr:
    values: list[ast.expr] = []
    for operand in operands:
        for value in _operands(operator, operand):
            if values and (chain := _chain(operator, values[-1], value)):
                values[-1] = chain
            else:
                values.append(value)
    return ast.BoolOp(operator(), values) if len(values) > 1 else values[0]


def choose(test: ast.expr, yes: ast.expr, no: ast.expr) -> ast.expr:
    """`yes if test else no`, with what the two sides have in common said once."""
    if isinstance(yes, ast.IfExp) and isinstance(no, ast.IfExp):
        if same([yes.body, yes.orelse], [no.body, no.orelse]):
            return ast.IfExp(choose(test, yes.test, no.test), no.body, no.orelse)
        if same([yes.body, yes.orelse], [no.orelse, no.body]):
            return ast.IfExp(choose(test, negate(yes.test), no.test), no.body, no.orelse)
    return _absorb(test, yes, no) or _absorb(negate(test), no, yes) or ast.IfExp(test, yes, no)


def same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, Again):
        return one.original is other.original
    if isinstance(one, ast.AST):
        return all(same(value, getattr(other, name)) for name, value in ast.iter_fields(one))
    if isinstance(one, list):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other)


def _absorb(test: ast.expr, yes: ast.expr, no: ast.expr) -> ast.expr | None:
    """The choice as one expression, if `yes` is a further test that may lead to `no` as well."""
    match yes:
        case ast.IfExp(inner, body, orelse) if same(orelse, no):
            return ast.IfExp(connect(ast.And, test, inner), body, no)
        case ast.IfExp(inner, body, orelse) if same(body, no):
            return ast.IfExp(connect(ast.Or, negate(test), inner), no, orelse)
        case ast.BoolOp(operator, values):
            outer = type(operator)
            ending = _operands(outer, no)
            start = values[: -len(ending)]
            if start and same(values[len(start) :], ending):
                rest = connect(outer, *start)
                if outer is ast.Or:
                    return connect(ast.Or, connect(ast.And, test, rest), no)
                return connect(ast.And, connect(ast.Or, negate(test), rest), no)
    return None


def _operands(operator: type[ast.boolop], value: ast.expr) -> list[ast.expr]:
    is_same_kind = isinstance(value, ast.BoolOp) and isinstance(value.op, operator)
    return value.values if isinstance(value, ast.BoolOp) and is_same_kind else [value]


def _chain(operator: type[ast.boolop], first: ast.expr, second: ast.expr) -> ast.expr | None:
    """`a < b < c`, from `a < b and b < c` or its negation, where `b` was computed once."""
    if operator is ast.Or:
        chain = _chain(ast.And, negate(first), negate(second))
        return chain and negate(chain)
    match first, second:
        case ast.Compare(left, ops, rights), ast.Compare(Again() as link, more_ops, more):
            if link.original is rights[-1]:
                return ast.Compare(left, ops + more_ops, rights + more)
    return None
