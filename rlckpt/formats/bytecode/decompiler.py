"""Recovers a function's syntax tree from its bytecode, or refuses. Nothing is run."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from rlckpt.formats.bytecode.code import VARARGS, VARKEYWORDS, Code, Python, UntranslatableError
from rlckpt.formats.bytecode.conditions import Again, choose, connect, negate, same
from rlckpt.formats.bytecode.expressions import AssertionClass, InPlace, Stack, identifier
from rlckpt.formats.bytecode.flow import Node, flow
from rlckpt.formats.bytecode.statements import lower, suite

MAX_STEPS = 50_000
_GENERATOR_FLAGS = 0x20 | 0x80 | 0x100 | 0x200
_TANGLED = "its control flow is too tangled"


def decompile_any(code: Code, likely: Python | None = None) -> ast.FunctionDef:
    """As `decompile`, for code whose Python is not known for sure."""
    pythons = code.pythons()
    trees, refusal = {}, UntranslatableError("its bytecode is of no Python that is known")
    for python in pythons:
        try:
            trees[python] = decompile(code, python)
        except UntranslatableError as error:
            if python == likely:
                raise
            refusal = error
    if not trees:
        raise refusal
    first, *others = trees.values()
    if likely not in trees and not all(same(first, other) for other in others):
        raise UntranslatableError("it is not clear which Python compiled it")
    return trees.get(likely or pythons[0], first)


def decompile(code: Code, python: Python) -> ast.FunctionDef:
    """The function that `python` compiled to `code`, without its defaults, which are not code."""
    if code.flags & _GENERATOR_FLAGS:
        raise UntranslatableError("it has yield or await")
    try:
        start = flow(code, python)
        body = lower(suite(_Walk().run(start, None, Stack()).statements))
        function = ast.FunctionDef(code.name, _parameters(code), body, [], None)
        _check_scopes(function, code, start)
    except (IndexError, KeyError, TypeError) as error:
        raise UntranslatableError("its bytecode is malformed") from error
    except RecursionError as error:
        raise UntranslatableError("it is nested too deeply") from error
    return function


class _Stretch(NamedTuple):
    """What a stretch of code does: its statements, then the values that it leaves."""

    statements: list[Any]
    stack: Stack


class _ApartError(UntranslatableError):
    """The two sides of a branch cannot be put together at this node. A later one may do."""


class _Walk:
    def __init__(self) -> None:
        self._steps = 0
        # Conditions reach one branch by many paths. The stack is kept so that its ids stay unique.
        self._branches: dict[
            tuple[Any, ...], tuple[Stack, tuple[_Stretch, Node | None] | None]
        ] = {}

    def run(self, node: Node | None, stop: Node | None, stack: Stack) -> _Stretch:
        statements: list[Any] = []
        stack = Stack(stack)
        while node and node is not stop:
            self._steps += 1
            if self._steps > MAX_STEPS:
                raise UntranslatableError(_TANGLED)
            if node.name == "branch":
                merged, node = self._branch(node, stop, stack)
                statements += merged.statements
                stack = Stack(merged.stack)
            elif node.name in ("store", "swap", "unpack"):
                node = _move(node, stop, stack, statements)
            else:
                _step(node, stack, statements)
                node = node.next
        return _Stretch(statements, stack)

    def _branch(self, node: Node, stop: Node | None, stack: Stack) -> tuple[_Stretch, Node | None]:
        key = (node, stop, *map(id, stack))
        if key not in self._branches:
            self._branches[key] = stack, self._first_merge(node, stop, stack)
        if merged := self._branches[key][1]:
            return merged
        raise _ApartError(_TANGLED)

    def _first_merge(
        self, node: Node, stop: Node | None, stack: Stack
    ) -> tuple[_Stretch, Node | None] | None:
        test, below = stack[-1], Stack(stack[:-1])
        for meeting in _candidates(node, stop, below):
            try:
                onward = self.run(node.next, meeting, below)
                jumped = self.run(node.jump, meeting, below)
                return _merge(test, node.operand, below, onward, jumped), meeting
            except _ApartError:
                continue
        return None


def _candidates(branch: Node, stop: Node | None, waiting: Stack) -> Iterator[Node | None]:
    """Where the sides of a branch may end, those most like the source first."""
    shared_endings = []
    for node in branch.meetings():
        if node is stop or node is None:
            break
        if node.is_join or node.name == "return" or (waiting and isinstance(waiting[-1], Again)):
            yield node
        elif waiting:
            shared_endings.append(node)
    yield stop
    yield from shared_endings


def _merge(
    test: ast.expr, jumps_if: bool, below: Stack, onward: _Stretch, jumped: _Stretch
) -> _Stretch:
    waiting = list(below)
    # A copy of the test, or of the middle of a chain, belongs to this branch.
    for copied in (test, *getattr(test, "comparators", [])[-1:]):
        if waiting and isinstance(waiting[-1], Again) and waiting[-1].original is copied:
            waiting.pop()
    condition = negate(test) if jumps_if else test
    if not (waiting or onward.stack or jumped.stack):
        choice = choose(condition, suite(onward.statements), suite(jumped.statements))
        return _Stretch([choice], Stack())
    for statements, stack in onward, jumped:
        if statements or not stack or [*map(id, stack[:-1])] != [*map(id, waiting)]:
            raise _ApartError(_TANGLED)
    value, other = onward.stack[-1], jumped.stack[-1]
    if isinstance(other, Again) and other.original is test:
        value = connect(ast.Or if jumps_if else ast.And, test, value)
    else:
        value = choose(condition, value, other)
    return _Stretch([], Stack([*waiting, value]))


def _step(node: Node, stack: Stack, statements: list[Any]) -> None:
    if node.name not in ("discard", "return", "throw"):
        getattr(stack, node.name)(node.operand)
        return
    value = stack.pop()
    if node.name == "discard" and isinstance(value, Again):
        return
    match node.name, stack, value:
        case "throw", [AssertionClass()], ast.Call(message, [], []):
            value = ast.Call(stack.pop(), [message], [])
    if stack:
        raise _ApartError(_TANGLED)
    statements.append(
        {"discard": ast.Expr, "return": ast.Return, "throw": ast.Raise}[node.name](value)
    )


def _move(node: Node, stop: Node | None, stack: Stack, statements: list[Any]) -> Node | None:
    """Handles what reorders or stores values, and returns the node after it."""
    under = stack[-2] if len(stack) > 1 else None
    if isinstance(under, Again):
        if (node.name, node.operand) == ("swap", 2):
            stack.append(stack.pop(-2))
            return node.next
        if node.name == "store" and under.original is stack[-1]:
            stack[-2:] = [ast.NamedExpr(_stored(node.operand), stack[-1])]
            return node.next
    # Each value, and each item of an unpacked one, waits for its target in a slot of a tuple.
    targets = ast.Tuple([*stack], ast.Store())
    slots = [(targets, index) for index in range(len(stack))]
    names = []
    following: Node | None = node
    while slots or following is node:
        if following is None or following is stop:
            raise _ApartError(_TANGLED)
        name, operand = following.name, following.operand
        if name == "swap":
            slots[-1], slots[-operand] = slots[-operand], slots[-1]
        elif name == "store":
            parent, index = slots.pop()
            parent.elts[index] = _stored(operand)
            names.append(operand)
        elif name == "unpack" and 0 < operand < 256:
            parent, index = slots.pop()
            parent.elts[index] = items = ast.Tuple([parent] * operand, ast.Store())
            slots += [(items, index) for index in reversed(range(operand))]
        else:
            raise UntranslatableError("it has an assignment to something other than local names")
        following = following.next
    if len(stack) > 1 and len(set(names)) < len(names):
        raise UntranslatableError("it assigns to one name twice at once")
    statements.append(_assignment(targets, stack.take(len(stack))))
    return following


def _assignment(targets: ast.Tuple, values: list[ast.expr]) -> ast.stmt:
    match targets.elts, values:
        case [ast.Name(name) as target], [InPlace(ast.Name() as left, operator, right)] if same(
            left.id, name
        ):
            return ast.AugAssign(target, operator, right)
        case [target], [ast.NamedExpr(first, value)]:
            return ast.Assign([first, target], value)
        case [target], [value]:
            return ast.Assign([target], value)
    return ast.Assign([targets], ast.Tuple(values, ast.Load()))


def _stored(name: str) -> ast.Name:
    return ast.Name(identifier(name), ast.Store())


def _parameters(code: Code) -> ast.arguments:
    names = [ast.arg(identifier(name)) for name in code.varnames]
    split, positional = code.posonlyargcount or 0, code.argcount
    named = positional + code.kwonlyargcount
    if not 0 <= split <= positional <= named <= len(names):
        raise IndexError(named)
    has_varargs = bool(code.flags & VARARGS)
    return ast.arguments(
        posonlyargs=names[:split],
        args=names[split:positional],
        vararg=names[named] if has_varargs else None,
        kwonlyargs=names[positional:named],
        kw_defaults=[None] * code.kwonlyargcount,
        kwarg=names[named + has_varargs] if code.flags & VARKEYWORDS else None,
        defaults=[],
    )


def _check_scopes(function: ast.FunctionDef, code: Code, start: Node | None) -> None:
    """Compiled again, each name must be local, free or global as it was."""
    nodes = list(ast.walk(function))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    pending, seen = [start], set()
    while pending:
        if (node := pending.pop()) and node not in seen:
            seen.add(node)
            pending += node.next, node.jump
            is_variable = node.name.startswith("load") and (
                node.operand in bound or node.operand in code.freevars
            )
            if node.name.startswith("load") and is_variable != (node.name == "load"):
                raise UntranslatableError(f"it reads {node.operand!r}, which it never sets")
    if bound & set(code.freevars):
        raise UntranslatableError("its bytecode is malformed")
