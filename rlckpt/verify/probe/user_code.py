"""Bring in the user's code, and hold a place for what cannot be imported."""

from __future__ import annotations

import importlib
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .failures import one_line

# A name missing from one of these is a fault of the checkpoint, and nothing may hide it.
_STACK = {"ray", "numpy", "torch", "tensorflow", "keras", "gym", "gymnasium", "packaging"}
_STACK |= {"cloudpickle", "tree", "scipy", "pandas", "pyarrow", "builtins", "pathlib", "enum"}
_STACK |= set(getattr(sys, "stdlib_module_names", ()))

# Dotted names, in the order in which they were missed.
missing: list[str] = []
# What the user's own modules import, and this interpreter lacks.
lacking_modules: list[str] = []
# Why a module that is there does not import, by its name.
reasons: dict[str, str] = {}


def import_module(name: str) -> ModuleType:
    """Import by dotted name, or by the path of a source file."""
    if name.endswith(".py"):
        sys.path.append(str(Path(name).parent))
        name = Path(name).stem
    return importlib.import_module(name)


def explain(name: str, error: Exception) -> None:
    """Keep the reason why the code under that name did not run, unless it is simply absent."""
    absent = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
    if not f"{name}.".startswith(f"{absent}."):
        reasons.setdefault(name, one_line(error))
        if absent and absent.partition(".")[0] not in _STACK:
            lacking_modules.append(absent)


def register(registrations: list[dict[str, str]]) -> list[str]:
    """Run the lines of the user's scripts that register what no import has. Returns notes."""
    from ray.tune.registry import _global_registry

    notes: dict[tuple[str, str], str] = {}
    for each in registrations:
        key, name, place = (each["category"], each["name"]), repr(each["name"]), each["place"]
        if _global_registry.contains(*key):
            continue
        obstacle = each["obstacle"] or _run(each)
        if obstacle:
            notes.setdefault(key, f"{place} registers {name}, but cannot run alone: {obstacle}")
        else:
            notes[key] = f"{name} is registered as at {place}"
    return [*notes.values()]


def _run(lines: dict[str, str]) -> str | None:
    """As part of a script, whose definitions Ray's registry stores by value."""
    sys.path += [str(Path(lines["file"]).parent), lines["folder"]]
    names = {"__name__": "__main__", "__file__": lines["file"], "__package__": lines["package"]}
    try:
        exec(compile(lines["source"], f"<from {lines['place']}>", "exec", dont_inherit=True), names)
    except Exception as error:
        explain(lines["place"], error)
        return one_line(error)
    return None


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
    except ImportError as error:
        if name.partition(".")[0] in _STACK:
            raise
        explain(name, error)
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
