"""Stored values as Python source. Text from a checkpoint only ever becomes a literal or a name."""

from __future__ import annotations

import ast
import keyword
import math
import posixpath
import re
from collections.abc import Collection
from itertools import count
from typing import Any

from rlckpt.agent.secrets import Place, display
from rlckpt.agent.secrets_in_code import Speller
from rlckpt.agent.spaces import Space, read_space
from rlckpt.formats import by_value
from rlckpt.formats.arrays import Array, as_array, dtype_of, scalar
from rlckpt.formats.blob import LimitError
from rlckpt.formats.graph import Call, Global, attributes
from rlckpt.releases import Release
from rlckpt.upgrade.python.ray_code import targets_own
from rlckpt.upgrade.settings import search_space

_MAX_VALUES = 1_000_000
_RESERVED = ("config", "algo", "stored", "file")
_SPECS = (
    "PolicySpec",
    "RLModuleSpec",
    "SingleAgentRLModuleSpec",
    "DefaultModelConfig",
    "MultiRLModuleSpec",
    "MultiAgentRLModuleSpec",
)
_NETWORK_CONFIGS = "ray.rllib.core.models.configs"
"""The attributes of these are their constructors' arguments."""


class Literals:
    """Collects the imports and definitions that its expressions count on."""

    def __init__(
        self,
        release: Release | None = None,
        show_secrets: bool = False,
        harmless: Collection[str] = (),
    ) -> None:
        """`harmless` is text that is shown wherever it stands, such as the ids of policies."""
        self._release = release
        self.imports: dict[str, None] = {}
        self.definitions: dict[str, None] = {}
        self.masked: dict[str | bytes, str] = {}
        """The environment variable that the program reads in the place of each masked text."""
        self._show_secrets, self._harmless, self._budget = show_secrets, harmless, _MAX_VALUES
        self._meanings: dict[str, object] = dict.fromkeys(_RESERVED, "the program's own")
        self._functions: dict[Call, str] = {}

    def setting(self, key: str, value: Any) -> str:
        return self.source(value, Place.UNKNOWN.below(key), key)

    def source(self, value: Any, place: Place = Place.NAME, key: str = "") -> str:
        """`key` is the nearest one above it, after which masked text is named."""
        self._budget -= 1
        if self._budget < 0:
            raise LimitError(f"the config expands to more than {_MAX_VALUES:,} values")
        value = scalar(value)
        if space := search_space(value):
            arguments = ", ".join(self.source(each, place, key) for each in space[1])
            return f"{self.name(Global('ray', 'tune'))}.{space[0]}({arguments})"
        if isinstance(value, Call) and value.path == "collections.OrderedDict":
            value = value.entries
        if isinstance(value, dict):
            return "{" + ", ".join(self._entry(*each, place, key) for each in value.items()) + "}"
        if isinstance(value, list | tuple | set | frozenset):
            inside = place.among(value)
            return _collection(type(value), [self.source(each, inside, key) for each in value])
        if isinstance(value, str | bytes):
            is_shown = self._show_secrets or place.shows(value) or value in self._harmless
            return quoted(value) if is_shown else self._from_environment(value, key)
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or isinstance(value, int | float):
            return repr(value)
        return self.name(value) if isinstance(value, Global) else self._object(value, place, key)

    def name(self, value: Global) -> str:
        if value.module == "__main__" or not all(map(is_name, value.path.split("."))):
            return self._left_to_user(value)
        top, dot, inner = value.name.partition(".")
        if value.module == "builtins":
            return value.name
        local = self._free_name(top, (value.module, top))
        self.imports[f"from {value.module} import {top}" + f" as {local}" * (local != top)] = None
        return local + dot + inner

    def _free_name(self, wanted: str, meaning: object) -> str:
        """`wanted`, with a number if the program already means something else by it."""
        names = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
        return next(name for name in names if self._meanings.setdefault(name, meaning) == meaning)

    def _entry(self, name: Any, value: Any, place: Place, key: str) -> str:
        name = scalar(name)
        nearest = name if isinstance(name, str) and place.of_keys().shows(name) else key
        spelled = self.source(name, place.of_keys(), key)
        return f"{spelled}: {self.source(value, place.below(name), nearest)}"

    def _from_environment(self, text: str | bytes, key: str) -> str:
        """Read at the top of the program, which therefore stops until the variable is set."""
        if text not in self.masked:
            stem = "_".join(["MASKED", *re.findall("[A-Z0-9]+", key.upper())])
            name = self.masked[text] = self._free_name(stem, text)
            self.imports["import os"] = None
            read = f'os.environ["{name}"]' + ".encode()" * isinstance(text, bytes)
            self.definitions[f"{name} = {read}  # set it, or use --show-secrets"] = None
        return self.masked[text]

    def _object(self, value: Any, place: Place, key: str) -> str:
        if array := as_array(value):
            return self._array(array)
        if not isinstance(value, Call):
            return self._left_to_user(value)
        if code := by_value.view(value):
            return self._code(code, place, key)
        if dtype := dtype_of(value):
            self.imports["import numpy as np"] = None
            return f"np.dtype({quoted(dtype)})"
        if value.path.startswith("gymnasium.spaces.") and (space := read_space(value)):
            return self.space(space)
        if value.path == "ray.rllib.utils.from_config._NotProvided":
            return self.name(Global(value.func.module, "NotProvided"))
        if value.path.startswith("ray.") and (
            value.func.name in _SPECS or value.func.module == _NETWORK_CONFIGS
        ):
            given = {k: v for k, v in attributes(value).items() if v is not None and is_name(k)}
            return self._call(self.name(value.func), [], given)
        if value.path.startswith("ray.rllib.") and not (
            value.new or value.state
        ):  # an enum or a factory
            arguments = ", ".join(self.source(each, place, key) for each in value.args)
            return f"{self.name(value.func)}({arguments})"
        if value.path.startswith("pathlib.") and all(type(part) is str for part in value.args):
            path = self.source(posixpath.join("", *value.args), place, key)
            return f"{self.name(Global('pathlib', 'Path'))}({path})"
        if value.path == "types.MethodType":
            return self._call(self.name(value.func), value.args)
        match value.path.rpartition(".")[2], value.args:
            case "getattr", (owner, name) if is_name(name):
                return f"{self.source(owner, place, key)}.{name}"
            case "subimport", (str(module),) if all(map(is_name, module.split("."))):
                self.imports[f"import {module}"] = None
                return module
        return self._left_to_user(value, f"my_{key}".lower())

    def _code(self, code: by_value.StoredCode, place: Place, key: str) -> str:
        node = code.node
        if isinstance(code, by_value.StoredClass) and code.module.startswith("ray."):
            if not node.effects:  # it holds no code: a migration made it, to mend a fault of Ray's
                name, bases, members = node.args[1:4]
                made = f"{quoted(name)}, {self.source(bases)}, {self.source(members)}"
                return f"{self.source(node.args[0])}({made})"
            own = self._release and targets_own(code, self._release, eager=True)
            return self.source(own, place, key) if own else self._left_to_user(node)
        if node not in self._functions:
            speller = Speller(place, lambda value, at: self.source(value, at, key))
            text = code.source(speller=speller)
            if text is None or not isinstance(code, by_value.StoredFunction):
                return self._left_to_user(node, place=code.place)
            self._define(code, ast.parse(text))
        return self._functions[node]

    def _define(self, function: by_value.StoredFunction, tree: ast.Module) -> None:
        """Two functions may each have a variable of one name, so those are kept apart."""
        definition, renamed = tree.body[0], {}
        if isinstance(definition, ast.FunctionDef):
            definition.name = self._free_name(definition.name, function.node)
            self._functions[function.node] = definition.name
        for variable, held in function.captured.items():
            if is_name(variable) and (value := self.setting(variable, held)) != variable:
                renamed[variable] = self._free_name(variable, value)
                self.definitions[f"{renamed[variable]} = {value}"] = None
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = renamed.get(node.id, node.id)
            elif isinstance(node, ast.arg):
                node.arg = renamed.get(node.arg, node.arg)
        if isinstance(definition, ast.FunctionDef):
            self.definitions[ast.unparse(tree)] = None
        else:
            self._functions[function.node] = ast.unparse(tree)

    def space(self, space: Space) -> str:
        kind = f"{self.name(Global('gymnasium', 'spaces'))}.{space.kind}"
        parts = {quoted(key): self.space(part) for key, part in space.parts.items()}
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
        return self._left_to_user(Global("gymnasium.spaces", space.kind))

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
        named = (f"{key}={self.setting(key, value)}" for key, value in (keywords or {}).items())
        return f"{function}({', '.join([*map(self.source, args), *named])})"

    def _left_to_user(self, value: Any, name: str = "", place: str = "") -> str:
        """A name that is defined nowhere, so that the script cannot run until it is."""
        shown = display("unknown", value, 60)
        name = name or shown.partition("(")[0].rpartition(".")[2]
        name = self._free_name(name if is_name(name) else "my_value", (shown, place))
        where = f", as in {place!a}" if place else ""
        self.definitions[f"# Define or import {name}: it was {shown!a}{where}."] = None
        return name


def quoted(text: str | bytes) -> str:
    """In double quotes where it can be, as formatters write it."""
    spelled = repr(text)
    return spelled if '"' in spelled or "\\'" in spelled else spelled.replace("'", '"')


def _collection(kind: type, items: list[str]) -> str:
    if kind is list:
        return f"[{', '.join(items)}]"
    if kind is tuple:
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    return "{" + ", ".join(sorted(items)) + "}" if items else "set()"


def is_name(text: Any) -> bool:
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)
