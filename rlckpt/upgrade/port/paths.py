"""What can be told of an expression that is given to Ray as a path."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from enum import Enum, auto

from rlckpt.code.file import FunctionNode, SourceFile
from rlckpt.code.flow import Flow
from rlckpt.code.items import parameters
from rlckpt.code.values import Function, Text, argument, only
from rlckpt.upgrade.port.objects import PATH, Instance

UNLESS_URI = """\
def absolute_unless_uri(path):
    # Ray takes a relative path for a URI.
    import os

    is_local = isinstance(path, (str, os.PathLike)) and "://" not in str(path)
    return os.path.abspath(os.path.expanduser(path)) if path and is_local else path
"""

_ABSOLUTE = {"abspath", "realpath", "resolve", "absolute", "absolute_unless_uri", "as_uri"}
_ABSOLUTE |= {"mkdtemp", "TemporaryDirectory", "gettempdir", "getcwd", "cwd", "home"}
_EXTEND_AN_ARGUMENT = {"join", "Path", "str", "fspath", "dirname", "normpath", "expanduser"}
_EXTEND_THEIR_OWNER = {"format", "as_posix", "joinpath", "strip", "rstrip", "expanduser"}
_FROM_THE_USER = re.compile(r"([\w.]+\.)?(args\b|argv\b|environ\b|getenv\(|input\(|parse_args\()")


class Form(Enum):
    """In order: where an expression may have several, the last one counts."""

    SETTLED = auto()
    """An absolute path, a URI, an object of Ray's, or None."""
    UNKNOWN = auto()
    TEXT = auto()
    """It may be a relative path, but need not be."""
    RELATIVE = auto()


class Paths:
    def __init__(self, flow: Flow, file: SourceFile, within: Collection[ast.AST] = ()) -> None:
        """`within` holds the functions that have been followed to their callers on the way here."""
        self.flow, self.file, self.within = flow, file, within

    def form(self, node: ast.expr, seen: frozenset[str] = frozenset()) -> Form:
        match node:
            case ast.Constant(value=str(text)):
                return _of_text(text)
            case ast.Constant() | ast.Name(id="__file__"):
                return Form.SETTLED
            case ast.IfExp(body=body, orelse=orelse):
                return _either([self.form(body, seen), self.form(orelse, seen)])
            case ast.BoolOp(op=op, values=values):
                given = values if isinstance(op, ast.Or) else values[-1:]
                return _either([self.form(each, seen) for each in given])
            case ast.JoinedStr(values=[start, *_]) | ast.BinOp(left=start):
                return self._beginning_with(start, seen)
            case ast.FormattedValue(value=value) | ast.Attribute(value=value, attr="parent"):
                return self.form(value, seen)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name) as func, args=args):
                if name in _ABSOLUTE:
                    return Form.SETTLED
                if name in _EXTEND_AN_ARGUMENT and args:
                    return self._beginning_with(args[0], seen)
                if name in _EXTEND_THEIR_OWNER and isinstance(func, ast.Attribute):
                    return self._beginning_with(func.value, seen)
            case ast.Name(id=name) if name not in seen and (assigned := self._assigned(name)):
                return _either([self.form(each, seen | {name}) for each in assigned])
            case ast.Name() if {Form.TEXT, Form.RELATIVE} & {*self._passed(node)}:
                return Form.TEXT
        return self._traced(node)

    def _beginning_with(self, start: ast.expr, seen: frozenset[str]) -> Form:
        form = self.form(start, seen)
        # A placeholder may stand for a URI, and a bare word for the scheme of one.
        is_open = isinstance(start, ast.Constant) and re.match(r"[{%]|\w*:?/?$", str(start.value))
        is_joined = isinstance(self.file.parents[start], ast.Call)
        return Form.TEXT if form is Form.UNKNOWN or (is_open and not is_joined) else form

    def _assigned(self, name: str) -> list[ast.expr]:
        """All that the file gives a name, unless it also comes by a value in another way."""
        values = []
        for node in self.file.nodes:
            if isinstance(node, ast.arg) and node.arg == name:
                return []
            if isinstance(node, ast.Name) and node.id == name and type(node.ctx) is ast.Store:
                match self.file.parents[node]:
                    case ast.Assign(value=value) | ast.withitem(context_expr=value):
                        values.append(value)
                    case ast.AnnAssign(value=ast.expr() as value):
                        values.append(value)
                    case _:
                        return []
        return values

    def _passed(self, name: ast.Name) -> Iterator[Form]:
        """If it is a parameter, what each of the project's calls gives for it."""
        around = (each for each in self.file.ancestors(name) if isinstance(each, FunctionNode))
        owner = next((f for f in around if name.id in (a.arg for a in parameters(f.args))), None)
        if owner is None or owner in self.within:
            return
        positional = [each.arg for each in (*owner.args.posonlyargs, *owner.args.args)]
        for file in self.flow.files.values():
            for call in (each for each in file.nodes if isinstance(each, ast.Call)):
                for function in (each for each in self._called(call) if each.node is owner):
                    names = positional[function.is_method :]
                    index = names.index(name.id) if name.id in names else None
                    if given := argument(call, index, name.id):
                        yield Paths(self.flow, file, {*self.within, owner}).form(given)

    def _called(self, call: ast.Call) -> list[Function]:
        called = self.flow.of(call.func)
        constructors = self.flow.attribute(self.flow.instances(called), "__init__")
        return only(Function, called | constructors)

    def _traced(self, node: ast.expr) -> Form:
        """A flow holds only the values that it could follow, so there may be others."""
        values = self.flow.of(node)
        texts = {_of_text(each.value) for each in only(Text, values)}
        if Form.RELATIVE in texts or _FROM_THE_USER.match(ast.unparse(node)):
            return Form.TEXT
        return Form.SETTLED if texts or PATH in values or only(Instance, values) else Form.UNKNOWN


def _of_text(text: str) -> Form:
    return Form.SETTLED if re.match(r"[/\\]|\w:[/\\]|[\w+]+://", text) else Form.RELATIVE


def _either(forms: list[Form]) -> Form:
    last = max(forms, key=lambda form: form.value)
    return Form.TEXT if last is Form.RELATIVE and len(set(forms)) > 1 else last
