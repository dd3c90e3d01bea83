"""What an expression may stand for."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from rlckpt.code.file import FunctionNode, SourceFile

Value = Hashable
"""One of the classes below, or whatever a Library makes."""
Values = frozenset[Value]
NOTHING: Values = frozenset()
_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class Imported:
    """A dotted name from outside the project."""

    path: str


@dataclass(frozen=True)
class Module:
    path: Path


@dataclass(frozen=True)
class Function:
    node: FunctionNode
    file: SourceFile
    is_method: bool = False


@dataclass(frozen=True)
class Class:
    node: ast.ClassDef
    file: SourceFile


@dataclass(frozen=True)
class Object:
    cls: Class


@dataclass(frozen=True)
class Container:
    """A dict, list, set or tuple, by the expression that makes it. Its copies count as itself."""

    node: ast.expr
    file: SourceFile

    @property
    def is_dict(self) -> bool:
        return isinstance(self.node, ast.Dict | ast.DictComp | ast.Call | ast.BinOp)


@dataclass(frozen=True)
class Text:
    value: str
    node: ast.expr | None = None
    """The literal, if it is one."""
    file: SourceFile | None = None


@dataclass(frozen=True)
class Access:
    """One place where a key is written, looked up or tested."""

    file: SourceFile
    node: ast.AST
    """A subscript, a comparison, a dict, or a call such as `get` and `dict`."""
    key: ast.expr | ast.keyword
    value: ast.expr | None
    """What it stores."""
    names: frozenset[str] = field(compare=False)
    """What the key may be."""


@dataclass(frozen=True)
class Call:
    node: ast.Call
    file: SourceFile
    arguments: list[Values]
    keywords: dict[str, Values]

    def argument(self, index: int, *names: str) -> Values:
        given = (*self.arguments[index : index + 1], *(self.keywords.get(n) for n in names))
        return NOTHING.union(*filter(None, given))


class Library(Protocol):
    """Says what becomes of values from outside the project."""

    packages: frozenset[str]
    """Those that it knows. A folder of such a name is not taken for them."""

    def attribute(self, owner: Value, name: str) -> Iterable[Value]: ...

    def item(self, owner: Value, key: str | None) -> Iterable[Value]:
        """With no key, any of its elements."""

    def call(self, function: Value, call: Call) -> Iterable[Value]: ...

    def meaning(self, name: Imported, node: ast.expr, file: SourceFile) -> Value:
        """Itself, unless it is a value that counts as made anew wherever it is named."""

    def instance(self, cls: Imported) -> Iterable[Value]: ...

    def parameter(self, base: Imported, method: str, name: str) -> Iterable[Value]:
        """What the library passes to an override."""

    def text(self, value: Value) -> str | None: ...


def only(kind: type[_Kind], values: Iterable[Value]) -> list[_Kind]:
    return [each for each in values if isinstance(each, kind)]


def argument(call: ast.Call, index: int | None, *names: str) -> ast.expr | None:
    given = call.args[index : index + 1] if index is not None else []
    given += [each.value for each in call.keywords if each.arg in names]
    return next((each for each in given if not isinstance(each, ast.Starred)), None)
