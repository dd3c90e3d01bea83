"""Bring in the user's code, and hold a place for what cannot be imported."""

from __future__ import annotations

import importlib
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

# A name missing from one of these is a fault of the checkpoint, and nothing may hide it.
_STACK = {"ray", "numpy", "torch", "tensorflow", "keras", "gym", "gymnasium", "packaging"}
_STACK |= {"cloudpickle", "tree", "scipy", "pandas", "pyarrow", "builtins", "pathlib", "enum"}
_STACK |= set(getattr(sys, "stdlib_module_names", ()))

# Dotted names, in the order in which they were missed.
missing: list[str] = []


def import_module(name: str) -> ModuleType:
    """Import by dotted name, or by the path of a source file."""
    if name.endswith(".py"):
        sys.path.append(str(Path(name).parent))
        name = Path(name).stem
    return importlib.import_module(name)


class Placeholder:
    """Takes the place of a missing class or function, so that the rest of a pickle loads."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class LenientUnpickler(pickle.Unpickler):
    """Leaves its placeholders importable, for Ray's loaders to find too."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "subimport" and "cloudpickle" in module:
            return _module_or_stub
        if module.partition(".")[0] in _STACK:
            return super().find_class(module, name)
        holder: Any = _module_or_stub(module)
        for part in name.split("."):
            if not hasattr(holder, part):
                missing[:] = [other for other in missing if other != module]
                missing.append(f"{module}.{name}")
                setattr(holder, part, type(part, (Placeholder,), {"__module__": module}))
            holder = getattr(holder, part)
        return holder


def _module_or_stub(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        if name.partition(".")[0] in _STACK:
            raise
    missing.append(name)
    parts = name.split(".")
    for length in range(1, len(parts) + 1):
        prefix = ".".join(parts[:length])
        sys.modules.setdefault(prefix, ModuleType(prefix))
    return sys.modules[name]


def placeholders_in(value: Any, depth: int = 6) -> list[type]:
    """The placeholders that a setting holds, as classes, instances or base classes."""
    kind = value if isinstance(value, type) else type(value)
    if issubclass(kind, Placeholder):
        return [next(base for base in kind.__mro__ if Placeholder in base.__bases__)]
    if not isinstance(value, (dict, list, tuple, set)):
        value = {} if callable(value) else getattr(value, "__dict__", {})
    parts = value.values() if isinstance(value, dict) else value
    return [found for part in parts if depth for found in placeholders_in(part, depth - 1)]
