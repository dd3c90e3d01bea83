"""The code in `stored/`, as Ray's cloudpickle would store it under the target's Python."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rlckpt.formats.bytecode.code import Code
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import Platform
from rlckpt.upgrade.python.making import blank_code, function_of
from rlckpt.upgrade.python.translation import CONVERTED_CODE, compile_for

_CLOUDPICKLE = "ray.cloudpickle.cloudpickle"
_FOLDER = Path(__file__).with_name("stored")
_COMPILED: dict[tuple[object, ...], dict[str, Code]] = {}


class Embedder:
    """Makes each function and class once. `values` stand for the variables of their files."""

    def __init__(self, target: Platform, **values: Any) -> None:
        self._target, self._made = target, dict(values)

    def __getitem__(self, name: str) -> Any:
        if name not in self._made:
            file, node = _definitions()[name]
            if isinstance(node, ast.ClassDef):
                self._made[name] = self._class(file, node)
            else:
                self._made[name] = self._function(file, name, node)
        return self._made[name]

    def _class(self, file: str, node: ast.ClassDef) -> Call:
        members: dict[str, Any] = {"__module__": CONVERTED_CODE}
        for each in _functions(node):
            members[each.name] = self._function(file, f"{node.name}.{each.name}", each)
        bases = tuple(self._global(file, ast.unparse(base)) for base in node.bases)
        # cloudpickle makes one class of all copies that carry the same id.
        identity = hashlib.sha256(ast.dump(node).encode()).hexdigest()[:32]
        arguments = (Global("abc", "ABCMeta"), node.name, bases, members, identity, None)
        return Call(Global(_CLOUDPICKLE, "_make_skeleton_class"), arguments)

    def _function(self, file: str, name: str, node: ast.FunctionDef) -> Call:
        code = _compiled(file, self._target)[name]
        mentioned = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        used = sorted(mentioned.intersection(_names_in(code), _scope(file)))
        keywords = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        attributes: dict[str, Any] = {
            "__name__": node.name,
            "__qualname__": name,
            "__module__": CONVERTED_CODE,
            "__defaults__": tuple(map(ast.literal_eval, node.args.defaults)),
            "__kwdefaults__": {
                key.arg: ast.literal_eval(value) for key, value in keywords if value
            },
            "__globals__": {each: self._global(file, each) for each in used},
        }
        return function_of(code, attributes, self._target.release)

    def _global(self, file: str, name: str) -> Any:
        return deepcopy(_scope(file)[name]) or self[name]


def code_for(name: str, like: Code, target: Platform) -> Code | None:
    """Compile a stored function again. Ray also stores the classes that functions have made."""
    *outer, own = [part for part in name.split(".") if not part.startswith("<")] or [""]
    owner = outer[-1] if outer else None
    file, top = _definitions().get(owner or own, ("", None))
    if top is None:
        return None
    if owner is None or isinstance(top, ast.ClassDef):
        return _compiled(file, target).get(f"{owner}.{own}" if owner else own)
    made = (node for node in ast.walk(top) if isinstance(node, ast.ClassDef))
    methods = (method for node in made for method in _functions(node) if method.name == own)
    return next((compile_for(target, method, like) for method in methods), None)


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return ast.Assign([node.target], node.value, lineno=0) if node.value else ast.Pass()

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)


@cache
def _parsed(file: str) -> list[ast.stmt]:
    return list(_WithoutAnnotations().visit(ast.parse((_FOLDER / file).read_bytes())).body)


@cache
def _definitions() -> dict[str, tuple[str, ast.ClassDef | ast.FunctionDef]]:
    return {
        node.name: (path.name, node)
        for path in sorted(_FOLDER.glob("*.py"))
        for node in _parsed(path.name)
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    }


@cache
def _scope(file: str) -> dict[str, Any]:
    """What a file imports by each name. None for what is ours, or is given as a value."""
    scope: dict[str, Any] = {}
    for node in _parsed(file):
        match node:
            case ast.Import(names):
                subimport = Global(_CLOUDPICKLE, "subimport")
                scope |= {x.asname or x.name: Call(subimport, (x.name,)) for x in names}
            case ast.ImportFrom(str(module), names, level):
                scope |= {
                    x.asname or x.name: None if level else Global(module, x.name) for x in names
                }
            case ast.ClassDef(name) | ast.FunctionDef(name) | ast.Assign([ast.Name(name)]):
                scope[name] = None
    return scope


def _functions(owner: ast.ClassDef) -> list[ast.FunctionDef]:
    return [node for node in owner.body if isinstance(node, ast.FunctionDef)]


def _compiled(file: str, target: Platform) -> dict[str, Code]:
    key = file, target.python, target.interpreter
    if key not in _COMPILED:
        _COMPILED[key] = _compile(file, target)
    return _COMPILED[key]


def _compile(file: str, target: Platform) -> dict[str, Code]:
    """All of a file's functions in one go, since each call starts an interpreter."""
    functions: dict[str, ast.FunctionDef] = {}
    for node in _parsed(file):
        if isinstance(node, ast.ClassDef):
            functions |= {f"{node.name}.{each.name}": each for each in _functions(node)}
        elif isinstance(node, ast.FunctionDef):
            functions[node.name] = node
    holder: Any = ast.parse("def holder(): pass").body[0]
    # Under their own names, they would hide globals from each other.
    holder.body = [
        ast.FunctionDef(**{**dict(ast.iter_fields(node)), "name": f"<{name}>"})
        for name, node in functions.items()
    ]
    codes = (
        each
        for each in compile_for(target, holder, blank_code(CONVERTED_CODE)).consts
        if isinstance(each, Code)
    )
    return {
        name: replace(code, name=node.name, qualname=code.qualname and name)
        for (name, node), code in zip(functions.items(), codes, strict=True)
    }


def _names_in(code: Code) -> Iterator[str]:
    yield from code.names
    for each in code.consts:
        yield from _names_in(each) if isinstance(each, Code) else ()
