"""The functions and classes that cloudpickle stores by value, as views of a pickle's graph."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from rlckpt.formats.bytecode.code import (
    VARARGS,
    VARKEYWORDS,
    Code,
    Python,
    UntranslatableError,
)
from rlckpt.formats.code_objects import helper_name, is_code, read_code, write_code
from rlckpt.formats.graph import Call, Global, children, dig, mapping, walk
from rlckpt.formats.values import name_of, show

_CLASS_MAKERS = ("_make_skeleton_class", "_make_skeleton_enum")


@dataclass(frozen=True)
class StoredCode:
    """A function or class. Its name, module and file are only what the pickle claims."""

    node: Call

    @property
    def kind(self) -> str:
        return "class" if isinstance(self, StoredClass) else "function"

    @property
    def name(self) -> str:
        own = name_of(self.node) if self.kind == "class" else self.attributes.get("__qualname__")
        return _text(own) or _text(self._code_field(11)) or "<unnamed>"

    @property
    def module(self) -> str:
        return _text(self.attributes.get("__module__")) or ""

    @property
    def attributes(self) -> dict[Any, Any]:
        """What cloudpickle sets on it once it is made: live, so that edits take effect."""
        setter = self.node.effects[0].args if self.node.effects else ()
        return mapping(dig(setter, 1, 0 if self.kind == "class" else 1))

    @property
    def file(self) -> str | None:
        function, file = self._first_function(), _text(self._code_field(10))
        # Recent cloudpickle writes `<dynamic-code>` there.
        if function and (file or "").startswith("<"):
            return _text(dig(function.args, 1, "__file__")) or file
        return file

    @property
    def line(self) -> int | None:
        line = self._code_field(12)
        return line if isinstance(line, int) else None

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}" if self.file else f"module {self.module}"

    @property
    def parts(self) -> list[Any]:
        """Everything that it is made from, or that is set on it."""
        return list(children(self.node))

    def source(
        self, python: Python | None = None, speller: ast.NodeTransformer | None = None
    ) -> str | None:
        """Its text, if it is a function of the subset that can be translated.

        `speller` rewrites its constants, among which are its defaults, as stored values.
        """
        return None

    def _first_function(self) -> Call | None:
        raise NotImplementedError

    def _code_field(self, index: int) -> Any:
        """The file, name or first line, by its index among the 16 arguments of Python 3.8."""
        function = self._first_function()
        arguments = function and function.args[0].args
        if not isinstance(arguments, tuple):
            return None
        shift = -1 if len(arguments) == 15 else len(arguments) == 18 and index == 12
        return dig(arguments, index + shift)


class StoredFunction(StoredCode):
    @property
    def code(self) -> Code:
        return read_code(self.node.args[0])

    @property
    def home(self) -> str:
        """The module that defined it. `functools.wraps` changes `module`, but not this."""
        return _text(dig(self.node.args, 1, "__name__")) or self.module

    @property
    def captured(self) -> dict[str, Any]:
        """The values of the free variables and globals that it reads."""
        cells = self.attributes.get("__closure__")
        free = {
            name: dig(getattr(dig(cells, index), "args", None), 0)
            for index, name in enumerate(self.code.freevars)
        }
        return {**mapping(self.attributes.get("__globals__")), **free}

    def tree(self, python: Python | None = None) -> ast.FunctionDef:
        """Its syntax tree. `python` is needed only if Pythons read its bytecode differently."""
        from rlckpt.formats.bytecode.decompiler import decompile_any

        return decompile_any(self.code, python)

    def source(
        self, python: Python | None = None, speller: ast.NodeTransformer | None = None
    ) -> str | None:
        from rlckpt.formats.bytecode.statements import source

        try:
            function = self.tree(python)
            parameters, keywords = function.args, mapping(self.attributes.get("__kwdefaults__"))
            count = len(parameters.posonlyargs + parameters.args)
            spell = ast.Constant if speller else _shown
            parameters.defaults = [spell(value) for value in self.defaults[-count:] if count]
            parameters.kw_defaults = [
                spell(keywords[each.arg]) if each.arg in keywords else None
                for each in parameters.kwonlyargs
            ]
            return source(speller.visit(function) if speller else function)
        except UntranslatableError:
            return None

    @property
    def defaults(self) -> tuple[Any, ...]:
        defaults = self.attributes.get("__defaults__")
        return defaults if isinstance(defaults, tuple) else ()

    def accepts(self, positional: int, keywords: Collection[str] = ()) -> bool:
        """Whether it can be called with so many arguments, and then these keywords."""
        code = self.code
        ordered = code.varnames[: code.argcount]
        named = code.varnames[code.argcount : code.argcount + code.kwonlyargcount]
        by_keyword = {*ordered[code.posonlyargcount or 0 :], *named}
        required = {*ordered[positional : max(len(ordered) - len(self.defaults), 0)], *named}
        required -= mapping(self.attributes.get("__kwdefaults__")).keys()
        return (
            (positional <= len(ordered) or bool(code.flags & VARARGS))
            and (by_keyword.issuperset(keywords) or bool(code.flags & VARKEYWORDS))
            and not by_keyword.intersection(ordered[:positional], keywords)
            and required <= by_keyword.intersection(keywords)
        )

    def set_code(self, code: Code) -> None:
        """Give it other code, whose free variables are among those that it has now."""
        old = self.code
        arguments, cells = self.node.args, self.attributes.get("__closure__")

        def kept(closure: Any) -> tuple[Any, ...] | None:
            if not code.freevars:
                return None
            if not isinstance(closure, tuple) or len(closure) != len(old.freevars):
                raise UntranslatableError("its closure is malformed")
            return tuple(closure[old.freevars.index(name)] for name in code.freevars)

        if len(arguments) != 5 or not self.attributes:
            raise UntranslatableError("it is stored in a form that is not known")
        empty_cells, self.attributes["__closure__"] = kept(arguments[4]), kept(cells)
        self.node.args = (write_code(code, arguments[0].func), *arguments[1:4], empty_cells)

    def _first_function(self) -> Call:
        return self.node


class StoredClass(StoredCode):
    @property
    def is_enum(self) -> bool:
        return helper_name(self.node.func) == "_make_skeleton_enum"

    @property
    def bases(self) -> tuple[Any, ...]:
        bases = dig(self.node.args, 0 if self.is_enum else 2)
        return bases if isinstance(bases, tuple) else ()

    @property
    def module(self) -> str:
        arguments = self.node.args
        declared = dig(arguments, 4) if self.is_enum else dig(arguments, 3, "__module__")
        # cloudpickle leaves out what is the same as in a base class.
        inherited = next((base.module for base in self.bases if isinstance(base, Global)), "")
        return super().module or _text(declared) or inherited

    @property
    def methods(self) -> list[StoredFunction]:
        found = nearest(self.attributes.values())
        return [each for each in found if isinstance(each, StoredFunction)]

    @property
    def line(self) -> int | None:
        """Its own line from Python 3.13 on; before that, the line of its first method."""
        line = self.attributes.get("__firstlineno__")
        return line if isinstance(line, int) else super().line

    @property
    def place(self) -> str:
        if self.file and "__firstlineno__" not in self.attributes:
            return f"{self.file}, its first method at line {self.line}"
        return super().place

    def _first_function(self) -> Call | None:
        methods = self.methods
        # A decorator's wrapper lies in another file, under the name of what it wraps.
        own = [each for each in methods if each.home == self.module]
        first = min(own or methods, key=lambda method: method.line or 0, default=None)
        return first.node if first else None


def view(value: Any) -> StoredFunction | StoredClass | None:
    """`value` as a function or class, if it is one that is stored by value."""
    if type(value) is not Call:
        return None
    if getattr(value.func, "name", None) in _CLASS_MAKERS and helper_name(value.func):
        return StoredClass(value)
    first = value.args[0] if type(value.args) is tuple and value.args else None
    return StoredFunction(value) if type(first) is Call and is_code(first) else None


def nearest(values: Iterable[Any]) -> list[StoredCode]:
    """The functions and classes that `values` reach without passing through another."""
    return explore(values, lambda _: ())


def stored_code(values: Iterable[Any]) -> list[StoredCode]:
    """Every class stored by value, and every such function that is not just part of a class."""
    values = list(values)
    outside = explore(
        values, lambda code: code.bases if isinstance(code, StoredClass) else [code.attributes]
    )
    functions = [each for each in outside if isinstance(each, StoredFunction)]
    classes = [each for each in map(view, walk(*values)) if isinstance(each, StoredClass)]
    return [*classes, *functions]


def explore(
    values: Iterable[Any], inside: Callable[[StoredCode], Iterable[Any]]
) -> list[StoredCode]:
    """Each function and class once, going on from one only to what `inside` gives for it."""
    found: list[StoredCode] = []

    def onward(call: Call) -> Iterable[Any]:
        if code := view(call):
            found.append(code)
            return inside(code)
        return children(call)

    walk(*values, inside=onward)
    return found


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _shown(value: Any) -> ast.expr:
    return ast.Name(show(value, 60), ast.Load())
