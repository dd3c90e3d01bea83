"""Recovers a function's syntax tree from its bytecode, or refuses. Nothing is run."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from rlckpt.formats.bytecode.assignments import (
    ApartError,
    bound_names,
    delete,
    import_,
    is_settled,
    move,
    store_in,
)
from rlckpt.formats.bytecode.code import VARARGS, VARKEYWORDS, Code, Python, UntranslatableError
from rlckpt.formats.bytecode.conditions import Again, choose, connect, negate, same
from rlckpt.formats.bytecode.expressions import (
    FIRST_ITERABLE,
    AssertionClass,
    Definition,
    Saved,
    Stack,
    identifier,
)
from rlckpt.formats.bytecode.flow import Node, flow
from rlckpt.formats.bytecode.operations import declarations
from rlckpt.formats.bytecode.statements import Emit, as_expression, comprehension, lower, suite

MAX_STEPS = 50_000
_GENERATOR_FLAGS = 0x20 | 0x80 | 0x100 | 0x200
_COMPREHENSIONS: dict[type, type[ast.expr]] = {
    ast.List: ast.ListComp, ast.Set: ast.SetComp, ast.Dict: ast.DictComp,
}  # fmt: skip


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
    walk = _Walk(python)
    try:
        function = walk.function(code)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UntranslatableError("its bytecode is malformed") from error
    except RecursionError as error:
        raise UntranslatableError("it is nested too deeply") from error
    # Compiled again, each name must be local, free or global as it was.
    bound = set(bound_names(function)) - _declared(function, ast.Global)
    if (bound & set(code.freevars)) - _declared(function, ast.Nonlocal):
        raise UntranslatableError("it uses one name in two scopes")
    bound |= set(code.freevars)
    if astray := (walk.reads["load"] - bound) | (walk.reads["load_global"] & bound):
        raise UntranslatableError(f"it is not clear which variable {min(astray)!r} means")
    return function


def _declared(function: ast.FunctionDef, kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    found = (node for node in ast.walk(function) if isinstance(node, kind))
    return {identifier(name) for node in found for name in node.names}


class _Stretch(NamedTuple):
    """What a stretch of code does: its statements, then the values that it leaves."""

    statements: list[Any]
    stack: Stack


_Merged = tuple[_Stretch, Node | None]


class _Walk:
    def __init__(self, python: Python) -> None:
        self.reads: dict[str, set[str]] = {"load": set(), "load_global": set()}
        self._python, self._steps = python, 0
        self._loop: int | None = None
        # Conditions reach one branch by many paths. The stack is kept so that its ids stay unique.
        self._branches: dict[tuple[Any, ...], tuple[Stack, _Merged | None]] = {}

    def function(self, code: Code) -> ast.FunctionDef:
        if code.flags & _GENERATOR_FLAGS:
            raise UntranslatableError("it has yield or await")
        body = [*declarations(code, self._python), *lower(suite(self._statements(code)))]
        return ast.FunctionDef(code.name, _parameters(code), body, [], None)

    def _statements(self, code: Code) -> list[Any]:
        self._count(len(code.code) // 2)
        return self._run(flow(code, self._python), None, Stack()).statements

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise UntranslatableError("it is too long")

    def _run(self, node: Node | None, stop: Node | None, stack: Stack) -> _Stretch:
        statements: list[Any] = []
        stack = Stack(stack)
        while node and node is not stop:
            self._count(1 + len(stack) // 20)
            if node.name == "branch":
                merged, node = self._branch(node, stop, stack)
                statements += merged.statements
                stack = Stack(merged.stack)
            elif node.name in ("store", "swap", "unpack"):
                node = move(node, stop, stack, statements)
            elif node.name == "import_name":
                node = import_(node, stop, stack, statements)
            else:
                self._step(node, stack, statements)
                node = node.next
        return _Stretch(statements, stack)

    def _step(self, node: Node, stack: Stack, statements: list[Any]) -> None:
        name, operand = node.name, node.operand
        if name in self.reads and operand != FIRST_ITERABLE:
            self.reads[name].add(operand)
        match name:
            case "discard" | "return":
                _end_statement(name, stack, statements)
            case "throw":
                _throw(operand, stack, statements)
            case "delete":
                delete(stack, statements)
            case "store_in":
                store_in(stack, statements)
            case "emit":
                statements.append(Emit(stack.take(operand)))
            case "loop":
                self._for(node, stack, statements)
            # Only a break leads from one loop to the repeat of another.
            case "repeat" if operand != self._loop:
                raise UntranslatableError("it has a break in an inner loop")
            case "repeat":
                statements.append(ast.Continue())
            case "function":
                stack.append(self._inner(stack.take(1 + operand)[0]))
            case "refuse" | "import_from":
                raise UntranslatableError(
                    operand if name == "refuse" else "its bytecode is malformed"
                )
            case _:
                getattr(stack, name)(operand)

    def _for(self, node: Node, stack: Stack, statements: list[Any]) -> None:
        """A break needs no statement: its side of the body simply goes on to the function's end."""
        iterable, item = stack.pop(), ast.Constant(None)
        outer, self._loop = self._loop, node.operand
        try:
            first, *body = self._run(node.jump, None, Stack([item])).statements or [None]
        finally:
            self._loop = outer
        if not (isinstance(first, ast.Assign) and first.value is item):
            raise UntranslatableError("it has a kind of assignment that is not translated")
        loop = ast.For(first.targets[0], iterable, [suite(body)], [])  # type: ignore[list-item]
        if stack:
            stack.append(comprehension(_COMPREHENSIONS[type(stack.pop())], loop))
        else:
            statements.append(loop)

    def _inner(self, constant: ast.expr) -> ast.expr:
        """A function, or a comprehension that still lacks its first iterable."""
        code = getattr(constant, "value", None)
        if not isinstance(code, Code):
            raise UntranslatableError("its bytecode is malformed")
        if code.varnames[:1] != (FIRST_ITERABLE,):
            function = self.function(code)
            if code.name != "<lambda>":
                return Definition(function.args, function.body)
            if body := as_expression(function.body):
                return ast.Lambda(function.args, body)
        elif declarations(code, self._python):
            raise UntranslatableError("it has := inside a comprehension")
        else:
            match self._statements(code):
                case [ast.Return(ast.ListComp() | ast.SetComp() | ast.DictComp() as made)]:
                    return made
                case [ast.For() as loop, ast.Return()]:
                    return comprehension(ast.GeneratorExp, loop)
        raise UntranslatableError("its control flow is too tangled")

    def _branch(self, node: Node, stop: Node | None, stack: Stack) -> _Merged:
        key = (node, stop, self._loop, *map(id, stack))
        if key not in self._branches:
            self._branches[key] = stack, self._first_merge(node, stop, stack)
        if merged := self._branches[key][1]:
            return merged
        raise ApartError

    def _first_merge(self, node: Node, stop: Node | None, stack: Stack) -> _Merged | None:
        test, below = stack[-1], Stack(stack[:-1])
        for meeting in _candidates(node, stop, below):
            try:
                onward = self._run(node.next, meeting, below)
                jumped = self._run(node.jump, meeting, below)
                return _merge(test, node.operand, below, onward, jumped), meeting
            except ApartError:
                continue
        return None


def _candidates(branch: Node, stop: Node | None, waiting: Stack) -> Iterator[Node | None]:
    """Where the sides of a branch may end, those most like the source first."""
    shared_endings = []
    for node in branch.meetings():
        if node is stop or node is None:
            break
        if (
            node.is_join
            or node.name in ("return", "emit", "repeat")
            or (waiting and isinstance(waiting[-1], Again))
        ):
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
    # The subject of a match statement waits, and each case drops it.
    if all(isinstance(each, Again) for each in waiting) and not (onward.stack or jumped.stack):
        choice = choose(condition, suite(onward.statements), suite(jumped.statements))
        return _Stretch([choice], Stack())
    for statements, stack in onward, jumped:
        if statements or not stack or [*map(id, stack[:-1])] != [*map(id, waiting)]:
            raise ApartError
    value, other = onward.stack[-1], jumped.stack[-1]
    if isinstance(other, Again) and other.original is test:
        value = connect(ast.Or if jumps_if else ast.And, test, value)
    else:
        value = choose(condition, value, other)
    return _Stretch([], Stack([*waiting, value]))


def _end_statement(name: str, stack: Stack, statements: list[Any]) -> None:
    if name == "discard" and not stack:
        return  # A loop's iterator, or what a yield gives back.
    value = stack.pop()
    if name == "discard" and isinstance(value, Again | Saved):
        return
    if not is_settled(stack):
        raise ApartError
    statements.append(ast.Return(value) if name == "return" else ast.Expr(value))


def _throw(count: int, stack: Stack, statements: list[Any]) -> None:
    error, *cause = stack.take(count)
    match stack, error:
        case [AssertionClass()], ast.Call(message, [], []):
            error = ast.Call(stack.pop(), [message], [])
    if not is_settled(stack):
        raise ApartError
    statements.append(ast.Raise(error, *cause))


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
