"""Stored values as Python source. Text from a checkpoint only ever becomes a literal or a name."""

from __future__ import annotations

import keyword
import math
from typing import Any

from rlckpt.agent.secrets import is_secret, mask_text
from rlckpt.agent.spaces import Space, read_space
from rlckpt.formats import by_value
from rlckpt.formats.arrays import Array, as_array, scalar
from rlckpt.formats.blob import LimitError
from rlckpt.formats.graph import Call, Global, attributes, dig
from rlckpt.formats.values import MASK, show
from rlckpt.upgrade.settings import search_space

_MAX_VALUES = 1_000_000
_SPECS = (
    "PolicySpec",
    "RLModuleSpec",
    "SingleAgentRLModuleSpec",
    "DefaultModelConfig",
    "MultiRLModuleSpec",
    "MultiAgentRLModuleSpec",
)
"""Their attributes are their constructors' arguments."""


class Literals:
    """Collects the imports and definitions that its expressions count on."""

    def __init__(self, show_secrets: bool) -> None:
        self.imports: dict[str, None] = {}
        self.definitions: dict[str, None] = {}
        self._show_secrets, self._budget = show_secrets, _MAX_VALUES
        self._names: dict[str, str] = {}
        self._functions: dict[Call, str] = {}

    def source(self, value: Any, key: Any = "") -> str:
        self._budget -= 1
        if self._budget < 0:
            raise LimitError(f"the config expands to more than {_MAX_VALUES:,} values")
        value = scalar(value)
        if value and is_secret(key) and not self._show_secrets:
            return f'"{MASK}"'
        if space := search_space(value):
            return self._call(self.name(Global("ray", "tune")) + "." + space[0], space[1])
        if isinstance(value, Call) and value.path == "collections.OrderedDict":
            value = value.entries
        if isinstance(value, dict):
            entries = (f"{self.source(k)}: {self.source(v, k)}" for k, v in value.items())
            return "{" + ", ".join(entries) + "}"
        if isinstance(value, set | frozenset):
            return "{" + ", ".join(sorted(map(self.source, value))) + "}" if value else "set()"
        if isinstance(value, list | tuple):
            # On a command line, an option names the item that follows it.
            options = (
                each if type(each) is str and each[:2] == "--" else "" for each in ("", *value)
            )
            items = ", ".join(map(self.source, value, options))
            return (
                f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
            )
        if isinstance(value, str):
            quoted = repr(value if self._show_secrets else mask_text(value))
            return quoted if "'" in value or '"' in value else f'"{quoted[1:-1]}"'
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or isinstance(value, int | float | bytes):
            return repr(value)
        return self.name(value) if isinstance(value, Global) else self._object(value)

    def name(self, value: Global) -> str:
        if not all(map(is_name, value.path.split("."))):
            return self._left_to_user(value)
        top, dot, inner = value.name.partition(".")
        if value.module == "builtins":
            return value.name
        if self._names.setdefault(top, value.module) != value.module:
            self.imports[f"import {value.module}"] = None
            return value.path
        self.imports[f"from {value.module} import {top}"] = None
        return top + dot + inner

    def _object(self, value: Any) -> str:
        if array := as_array(value):
            return self._array(array)
        if not isinstance(value, Call):
            return self._left_to_user(value)
        if code := by_value.view(value):
            return self._code(value, code)
        if value.path.startswith("gymnasium.spaces.") and (space := read_space(value)):
            return self._space(space)
        if value.path.startswith("ray.") and value.func.name in _SPECS:
            given = {k: v for k, v in attributes(value).items() if v is not None and is_name(k)}
            return self._call(self.name(value.func), [], given)
        if value.path.startswith("ray.rllib.") and not (value.new or value.state):  # an enum
            return self._call(self.name(value.func), value.args)
        if value.path == "builtins.getattr" and is_name(name := dig(value.args, 1)):
            return f"{self.source(value.args[0])}.{name}"
        if value.path.endswith(".subimport") and all(map(is_name, str(value.args[0]).split("."))):
            self.imports[f"import {value.args[0]}"] = None
            return str(value.args[0])
        return self._left_to_user(value)

    def _code(self, node: Call, code: by_value.StoredCode) -> str:
        if isinstance(code, by_value.StoredClass) and code.module.startswith("ray."):
            if not node.effects:  # it holds no code: a migration made it, to mend a fault of Ray's
                return self._call(self.source(node.args[0]), node.args[1:4])
            return self.source(code.bases[0])
        if node in self._functions:
            return self._functions[node]
        name, text = code.name.rpartition(".")[2], code.source()
        if text is None or not isinstance(code, by_value.StoredFunction):
            return self._left_to_user(node, code.place)
        self._functions[node] = name = name if text.startswith("def ") else text
        for variable, held in code.captured.items():
            if is_name(variable) and (captured := self.source(held, variable)) != variable:
                self.definitions[f"{variable} = {captured}"] = None
        if name != text:
            self.definitions[text] = None
        return name

    def _space(self, space: Space) -> str:
        kind = f"{self.name(Global('gymnasium', 'spaces'))}.{space.kind}"
        parts = {self.source(key): self._space(part) for key, part in space.parts.items()}
        low, high, counts = (space.array(name) for name in ("low", "high", "nvec"))
        if space.kind == "Dict":  # as pairs, since gymnasium sorts a dict
            return f"{kind}([{', '.join(f'({key}, {part})' for key, part in parts.items())}])"
        if space.kind == "Tuple":
            return f"{kind}([{', '.join(parts.values())}])"
        if space.kind == "Box" and low and high:
            bounds = (self._array(each, squeeze=True) for each in (low, high))
            return f"{kind}({', '.join(bounds)}, {self.source([space.shape, low.dtype])[1:-1]})"
        if space.kind == "MultiDiscrete" and counts:
            return f"{kind}({self._array(counts)})"
        if space.kind in ("Discrete", "MultiBinary"):
            start = scalar(space.fields.get("start"))
            return self._call(kind, [space.fields["n"]], {"start": start} if start else {})
        return self._left_to_user(str(space))

    def _array(self, array: Array, squeeze: bool = False) -> str:
        numbers = array.flat()
        if squeeze and len(set(numbers)) == 1:
            return self.source(numbers[0])
        self.imports["import numpy as np"] = None
        made = self._call("np.array", [numbers, array.dtype])
        order = {"order": "F"} if array.fortran else {}
        return (
            made if len(array.shape) == 1 else self._call(f"{made}.reshape", [array.shape], order)
        )

    def _call(self, function: str, args: Any, keywords: dict[str, Any] | None = None) -> str:
        named = (f"{key}={self.source(value, key)}" for key, value in (keywords or {}).items())
        return f"{function}({', '.join([*map(self.source, args), *named])})"

    def _left_to_user(self, value: Any, place: str = "") -> str:
        """A name that is defined nowhere, so that the script cannot run until it is."""
        shown = show(value, 60, hide=is_secret)
        name = shown.partition("(")[0].rpartition(".")[2]
        name = name if is_name(name) else f"value_{len(self.definitions)}"
        where = f", as in {place!a}" if place else ""
        self.definitions[f"# Define or import {name}: it was {shown!a}{where}."] = None
        return name


def is_name(text: Any) -> bool:
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)
