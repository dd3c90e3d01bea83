"""A new function by value, as a release's cloudpickle would store it."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from rlckpt.formats.bytecode.code import Code
from rlckpt.formats.code_objects import write_code
from rlckpt.formats.graph import Call, Global
from rlckpt.releases import Release
from rlckpt.rules import Platform
from rlckpt.upgrade.python.translation import compile_for

_CLOUDPICKLE = "ray.cloudpickle.cloudpickle"
_MAKER, _SETTER = "_make_function", "_function_setstate"


def blank_code(module: str) -> Code:
    """For `compile_for`, where no stored function gives a name and a place."""
    return Code.from_arguments([0, 0, 0, 0, 0, b"", (), (), (), f"<{module}>", "", 1, b"", (), ()])


def function_from(text: str, module: str, target: Platform, **variables: Any) -> Call:
    """`text` defines one function, with no defaults. `variables` are its globals."""
    tree: Any = ast.parse(text).body[0]
    code = compile_for(target, tree, replace(blank_code(module), name=tree.name))
    names = {"__name__": tree.name, "__qualname__": tree.name, "__module__": module}
    return function_of(code, {**names, "__globals__": variables}, target.release)


def function_of(code: Code, attributes: dict[str, Any], release: Release) -> Call:
    def built_in(name: str) -> Call:
        return Call(Global(_CLOUDPICKLE, "_builtin_type"), (name,))

    has_maker = release.has(_CLOUDPICKLE, _MAKER)
    scope = {"__name__": attributes["__module__"]}
    function = Call(
        Global(_CLOUDPICKLE, _MAKER) if has_maker else built_in("LambdaType"),
        (write_code(code, built_in("CodeType")), scope, None, None, None),
    )
    home = _CLOUDPICKLE if release.has(_CLOUDPICKLE, _SETTER) else f"{_CLOUDPICKLE}_fast"
    state = {"__closure__": None, "_cloudpickle_submodules": [], **attributes}
    function.effects = [Call(Global(home, _SETTER), (function, ({}, state)))]
    return function
