"""Functions that a converted checkpoint brings along, in bytecode for the target's Python."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from typing import Any

from rlckpt.formats.bytecode.code import Code
from rlckpt.formats.code_objects import write_code
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import Step
from rlckpt.upgrade.python.translation import compile_for

MODULE = "converted_code"
FILTER = "ray.rllib.connectors.env_to_module.mean_std_filter.MeanStdFilter"

_CLOUDPICKLE = "ray.cloudpickle.cloudpickle"
# What a function's source may name without importing it.
_NAMES = {
    "Box": "gymnasium.spaces.box.Box",
    "Catalog": "ray.rllib.core.models.catalog.Catalog",
    "ConnectorV2": "ray.rllib.connectors.connector_v2.ConnectorV2",
    "Filter": "ray.rllib.utils.filter.MeanStdFilter",
    "MeanStdFilter": FILTER,
    "array": "numpy.array",
    "tanh": "numpy.tanh",
}


def stored_function(name: str, parameters: str, body: str, step: Step, **values: Any) -> Call:
    """A function by value, as Ray's cloudpickle would store it. Each parameter is optional."""
    tree: Any = ast.parse(f"def f({parameters}):{body}").body[0]
    blank = Code.from_arguments([0, 0, 0, 0, 0, b"", (), (), (), "", "", 1, b"", (), ()])
    code = compile_for(step.target, tree, replace(blank, name=name, filename=f"<{MODULE}>"))
    constructor = Call(Global(_CLOUDPICKLE, "_builtin_type"), ("CodeType",))
    arguments = (write_code(code, constructor), {"__name__": MODULE}, None, None, None)
    function = Call(Global(_CLOUDPICKLE, "_make_function"), arguments)
    known = {key: Global.of(path) for key, path in _NAMES.items()} | values
    words = set(re.findall(r"\w+", body))
    attributes: dict[str, Any] = {
        "__name__": name,
        "__qualname__": name,
        "__module__": MODULE,
        "__defaults__": (None,) * len(tree.args.args),
        "__closure__": None,
        "_cloudpickle_submodules": [],
        "__globals__": {key: value for key, value in known.items() if key in words},
    }
    setter = Global(_CLOUDPICKLE, "_function_setstate")
    function.effects = [Call(setter, (function, ({}, attributes)))]
    return function
