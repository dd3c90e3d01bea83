"""Compiles a syntax tree from stdin for the Python that runs this file, which may be 3.7.

The tree is compiled and never run. A node is a dict whose "" entry names its class.
"""

import ast
import pickle
import sys
import types
import warnings
from typing import Any

FIELDS = (
    "argcount posonlyargcount kwonlyargcount nlocals stacksize flags code consts names varnames "
    "filename name qualname firstlineno linetable exceptiontable freevars cellvars"
)
VERSION = sys.version_info[:2]


def build(value: Any, line: int) -> Any:
    if isinstance(value, list):
        return [build(item, line) for item in value]
    if not isinstance(value, dict):
        return value
    kind = getattr(ast, value.pop(""))
    if value.get("posonlyargs") and VERSION < (3, 8):
        raise SyntaxError("positional-only parameters")
    fields = {name: build(item, line) for name, item in value.items() if name in kind._fields}
    if "type_params" in kind._fields:
        fields["type_params"] = []
    if kind is ast.Subscript and VERSION < (3, 9):
        fields["slice"] = old_index(fields["slice"])
    node = kind(**fields)
    node.lineno = node.end_lineno = line
    node.col_offset = node.end_col_offset = 0
    return node


def old_index(index: Any) -> Any:
    if isinstance(index, ast.Slice):
        return index
    if isinstance(index, ast.Tuple) and any(isinstance(item, ast.Slice) for item in index.elts):
        return vars(ast)["ExtSlice"]([old_index(item) for item in index.elts])
    return vars(ast)["Index"](index)


def describe(value: Any) -> Any:
    """A code object becomes the list of its constructor's arguments."""
    if not isinstance(value, types.CodeType):
        return value
    names = FIELDS if VERSION >= (3, 10) else FIELDS.replace("linetable", "lnotab")
    fields = {name: getattr(value, "co_" + name, None) for name in names.split()}
    fields["consts"] = tuple(map(describe, value.co_consts))
    return [field for field in fields.values() if field is not None]


def only_code_in(code: types.CodeType) -> types.CodeType:
    return next(value for value in code.co_consts if isinstance(value, types.CodeType))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tree, filename, line = pickle.load(sys.stdin.buffer)
    try:
        module = compile(build(tree, line), filename, "exec")
        answer = describe(only_code_in(only_code_in(module)))
    except Exception as error:
        answer = f"{type(error).__name__}: {error}"
    pickle.dump((VERSION, answer), sys.stdout.buffer, 4)
