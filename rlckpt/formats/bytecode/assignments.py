"""Runs of operations that make one statement: assignments and imports."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from rlckpt.formats.bytecode.code import UntranslatableError
from rlckpt.formats.bytecode.conditions import Again, same
from rlckpt.formats.bytecode.expressions import Definition, InPlace, Saved, Stack, identifier
from rlckpt.formats.bytecode.flow import Node

_EMPTY = (ast.List([], ast.Load()), ast.Set([]), ast.Dict([], []))
_REFUSAL = "it has a kind of assignment that is not translated"
_IMPORT_REFUSAL = "it has a kind of import that is not translated"


class ApartError(UntranslatableError):
    """The two sides of a branch cannot be put together at this node. A later one may do."""

    def __init__(self) -> None:
        super().__init__("its control flow is too tangled")


def is_settled(stack: list[ast.expr]) -> bool:
    """Whether a statement can stand here: no value computed before it is still to be used."""
    return all(isinstance(each, Saved) for each in stack)


def move(node: Node, stop: Node | None, stack: Stack, statements: list[Any]) -> Node | None:
    """Handles what reorders or stores values, and returns the node after it."""
    under = stack[-2] if len(stack) > 1 else None
    if node.name == "swap":
        depth = node.operand
        if depth == len(stack) + 1 == 2 and node.next and node.next.name == "discard":
            return node.next.next  # A return drops the iterator of the loop around it.
        if sum(map(_is_computed, stack[-depth:])) <= 1:
            stack[-1], stack[-depth] = stack[-depth], stack[-1]
            return node.next
    if node.name == "store" and isinstance(stack[-1], Saved):
        stack.pop()
        return node.next
    if node.name == "store" and isinstance(under, Again) and under.original is stack[-1]:
        stack[-2:] = [ast.NamedExpr(_stored(node.operand), stack[-1])]
        return node.next
    return _assign(node, stop, stack, statements)


def store_in(stack: Stack, statements: list[Any]) -> None:
    """An assignment to an attribute or an item."""
    value, place = stack.take(2)
    if not is_settled(stack):
        raise UntranslatableError(_REFUSAL)
    if isinstance(value, InPlace) and _is_read_again(value.left, place):
        statements.append(ast.AugAssign(_used(value.left, ast.Store()), value.op, value.right))
    else:
        statements.append(ast.Assign([_used(place, ast.Store())], value))


def delete(stack: Stack, statements: list[Any]) -> None:
    place = stack.pop()
    if not is_settled(stack):
        raise ApartError
    statements.append(ast.Delete([_used(place, ast.Del())]))


def import_(node: Node, stop: Node | None, stack: Stack, statements: list[Any]) -> Node | None:
    level, wanted = stack.take(2)
    if stack or not isinstance(level, ast.Constant) or type(level.value) is not int:
        raise UntranslatableError(_IMPORT_REFUSAL)
    module = node.operand and ".".join(map(identifier, node.operand.split(".")))
    following = _next(node, stop)
    if following.name == "store":
        alias = None if following.operand == module.partition(".")[0] else following.operand
        statements.append(ast.Import([ast.alias(module, alias and identifier(alias))]))
        return following.next
    # `import a.b.c as d` goes down through the packages, dropping each.
    while following.name == "import_from" and (swap := _next(following, stop)).name == "swap":
        following = _next(_next(swap, stop), stop)
    names = []
    while following.name == "import_from" and (store := _next(following, stop)).name == "store":
        name, alias = identifier(following.operand), identifier(store.operand)
        names.append(ast.alias(name, None if alias == name else alias))
        following = _next(store, stop)
    if following.name != "discard" or not names:
        raise UntranslatableError(_IMPORT_REFUSAL)
    if isinstance(wanted, ast.Tuple):
        statements.append(ast.ImportFrom(module or None, names, level.value))
    else:
        statements.append(ast.Import([ast.alias(module, names[0].asname or names[0].name)]))
    return following.next


def bound_names(function: ast.FunctionDef) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.FunctionDef(name) if node is not function:
                yield name
            case ast.arg(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0]


def _next(node: Node, stop: Node | None) -> Node:
    if node.next is None or node.next is stop:
        raise ApartError
    return node.next


def _used(place: ast.expr, context: ast.expr_context) -> Any:
    return type(place)(**{**dict(ast.iter_fields(place)), "ctx": context})


def _is_read_again(read: ast.expr, place: ast.expr) -> bool:
    """Whether `place` is the attribute or item `read`, reached through copies of its parts."""
    match read, place:
        case ast.Attribute(owner, name), ast.Attribute(copy, other):
            return name == other and same(Again(owner), copy)
        case ast.Subscript(owner, key), ast.Subscript(copy, other_key):
            return same([Again(owner), Again(key)], [copy, other_key])
    return False


def _is_computed(value: ast.expr) -> bool:
    """Whether it matters when this is evaluated."""
    return not (isinstance(value, Again | Saved) or any(same(value, each) for each in _EMPTY))


def _assign(node: Node, stop: Node | None, stack: Stack, statements: list[Any]) -> Node | None:
    values = [each for each in stack if not isinstance(each, Saved)]
    if not is_settled(stack[: len(stack) - len(values)]):
        raise UntranslatableError(_REFUSAL)
    # Each value, and each item of an unpacked one, waits for its target in a slot of a tuple.
    targets = ast.Tuple(stack.take(len(values)), ast.Store())
    slots = [(targets, index) for index in range(len(values))]
    names, stars = [], []
    while True:
        name, operand = node.name, node.operand
        if name == "swap":
            slots[-1], slots[-operand] = slots[-operand], slots[-1]
        elif name == "store":
            parent, index = slots.pop()
            parent.elts[index] = _stored(operand)
            names.append(operand)
        elif name == "unpack" and 0 < operand[0] < 256:
            (count, star), (parent, index) = operand, slots.pop()
            parent.elts[index] = items = ast.Tuple([parent] * count, ast.Store())
            slots += [(items, index) for index in reversed(range(count))]
            stars += [] if star is None else [(items, star)]
        else:
            raise UntranslatableError(_REFUSAL)
        if not slots:
            break
        node = _next(node, stop)
    if len(values) > 1 and len(set(names)) < len(names):
        raise UntranslatableError(_REFUSAL)
    for items, star in stars:
        items.elts[star] = ast.Starred(items.elts[star], ast.Store())
    statements.append(_assignment(targets, values))
    return node.next


def _assignment(targets: ast.Tuple, values: list[ast.expr]) -> ast.stmt:
    match targets.elts, values:
        case [ast.Name() as target], [InPlace(ast.Name(name), operator, right)] if (
            name == target.id
        ):
            return ast.AugAssign(target, operator, right)
        case [ast.Name(name)], [Definition() as inner]:
            return ast.FunctionDef(name, inner.args, inner.body, [], None)
        case [target], [ast.NamedExpr(first, value)]:
            return ast.Assign([first, target], value)
        case [target], [value]:
            return ast.Assign([target], value)
    return ast.Assign([targets], ast.Tuple(values, ast.Load()))


def _stored(name: str) -> ast.Name:
    return ast.Name(identifier(name), ast.Store())
