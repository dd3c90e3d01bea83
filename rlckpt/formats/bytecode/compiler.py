"""Makes a code object for a given Python, by handing a syntax tree to a real interpreter of it."""

from __future__ import annotations

import ast
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rlckpt.errors import RlckptError
from rlckpt.formats.bytecode.code import Code, Python, UntranslatableError, dotted
from rlckpt.formats.bytecode.expressions import identifier

_CHILD = Path(__file__).with_name("compile_child.py")
_TIME_LIMIT = 60


@cache
def find_interpreter(python: Python) -> Path | None:
    """A CPython of this version that is already installed."""
    if sys.version_info[:2] == python and sys.implementation.name == "cpython":
        return Path(sys.executable)
    from uv import find_uv_bin

    # The current folder may be a stranger's checkpoint, with a .venv or a uv.toml of its own.
    options = "--system", "--no-project", "--no-config", "--no-python-downloads"
    command = [find_uv_bin(), "python", "find", *options, f"cpython@{dotted(python)}"]
    # pyenv's shims serve only the version that is selected.
    for environ in os.environ, {**os.environ, "PYENV_VERSION": dotted(python)}:
        found = subprocess.run(
            command, capture_output=True, text=True, cwd=_CHILD.parent, env=environ
        )
        if found.returncode == 0:
            return Path(found.stdout.strip())
    return None


def compile_function(
    function: ast.FunctionDef, like: Code, python: Python, interpreter: Path
) -> Code:
    """`function` for `python`, with the name, place and free variables of `like`."""
    version, answer = _ask(interpreter, request_for(function, like))
    if version != python:
        raise RlckptError(f"{interpreter} is Python {dotted(version)}, not {dotted(python)}")
    if isinstance(answer, str):
        raise UntranslatableError(f"Python {dotted(python)} does not compile it ({answer})")
    code: Code = code_from(answer)
    return replace(code, name=like.name, qualname=code.qualname and like.name)


def request_for(function: ast.FunctionDef, like: Code) -> bytes:
    """What the child reads. A tree, unlike text, means the same to every Python."""
    # Inside a function that takes them as parameters, the free variables are free again.
    outer: Any = ast.parse("def outer(): pass")
    outer.body[0].args.args = [ast.arg(identifier(name)) for name in like.freevars]
    # Under its own name, a function that calls itself would make that name free too.
    outer.body[0].body = [type(function)(**{**dict(ast.iter_fields(function)), "name": "<it>"})]
    try:
        return pickle.dumps((_plain(outer), like.filename, like.firstlineno), 4)
    except RecursionError as error:
        raise UntranslatableError("it is nested too deeply") from error


def _plain(node: Any) -> Any:
    if isinstance(node, list):
        return [_plain(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    return {"": type(node).__name__, **{name: _plain(item) for name, item in ast.iter_fields(node)}}


def code_from(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    code = Code.from_arguments(value)
    return replace(code, consts=tuple(map(code_from, code.consts)))


@cache
def _ask(interpreter: Path, request: bytes) -> tuple[Python, Any]:
    try:
        child = subprocess.run(
            [interpreter, "-I", "-S", _CHILD],
            input=request,
            capture_output=True,
            timeout=_TIME_LIMIT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise RlckptError(
            f"{interpreter} failed to compile a stored function: {error}",
            hint="name a working interpreter with --python PATH",
        ) from error
    # Our own child wrote this, from plain values alone.
    return pickle.loads(child.stdout)  # type: ignore[no-any-return]
