"""Describe one of RLlib's config classes as JSON. Runs inside Ray's environment."""

from __future__ import annotations

import ast
import copy
import copyreg
import enum
import inspect
import math
import sys
from functools import lru_cache
from typing import Any

_NOT_BUILDERS = {"update_from_dict", "copy"}


def path_of(named: Any) -> str:
    return f"{named.__module__}:{named.__qualname__}"


def encode(value: Any) -> Any:
    """A value in the form that `rlckpt.releases.values.decode` reads."""
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [encode(item) for item in value]
    if kind is tuple:
        return {"$tuple": encode(list(value))}
    if kind is set:
        return {"$set": encode(sorted(value))}
    if kind is dict and all(type(key) is str for key in value):
        return {key: encode(item) for key, item in value.items()}
    if kind is dict:
        return {"$dict": [encode(list(pair)) for pair in value.items()]}
    if inspect.isclass(value) or inspect.isroutine(value):
        return {"$global": path_of(value)}
    if isinstance(value, enum.Enum):
        return {"$call": path_of(kind), "args": [encode(value.value)]}
    func, args, *rest = value.__reduce_ex__(4)
    state = rest[0] if rest else None
    if func is copyreg.__newobj__:  # type: ignore[attr-defined]
        return {"$new": path_of(args[0]), "args": encode(list(args[1:])), "state": encode(state)}
    return {"$call": path_of(func), "args": encode(list(args)), "state": encode(state)}


def describe(config: Any) -> dict[str, Any]:
    """The facts of a config object with its default settings."""
    kind = type(config)
    spellings = _dict_spellings(config)
    properties = {
        name: member for name, member in inspect.getmembers(kind) if isinstance(member, property)
    }
    read_only = [name for name, member in properties.items() if member.fset is None]
    builders = [method for cls in reversed(kind.__mro__[:-1]) for method in _builders(cls)]
    arguments = {name for method in builders for name in _arguments(method)}
    candidates = {*properties, *(name for name in arguments if name.startswith("evaluation_"))}
    writes = {
        name: _written(config, name) for name in sorted(candidates - {*read_only, *vars(config)})
    }
    return {
        "config_path": path_of(kind),
        "defaults": encode(vars(config)),
        "dict_spellings": spellings,
        "dict_keys": dict.fromkeys(config.to_dict(), True),
        "read_only": dict.fromkeys(read_only, True),
        "rejected": {name: True for name, keys in writes.items() if keys is None},
        "aliases": {name: keys[0] for name, keys in writes.items() if keys and keys != [name]},
        "groups": _groups(builders, list(vars(config)), spellings),
    }


def describe_dict(settings: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    """The facts of an algorithm from before config classes, keyed as `base` is."""
    spellings = {"lambda_": "lambda", **base["dict_spellings"]}
    attributes = {spelling: key for key, spelling in spellings.items()}
    flat = {**settings, **settings["multiagent"]}
    defaults = {attributes.get(key, key): flat[key] for key in flat if key != "multiagent"}
    return {
        **base,
        "config_path": None,
        "defaults": encode(defaults),
        "dict_spellings": {key: spellings[key] for key in spellings if key in defaults},
        "dict_keys": dict.fromkeys(settings, True),
    }


def _dict_spellings(config: Any) -> dict[str, str]:
    """Mark each attribute that `to_dict` leaves out, and see where the mark turns up."""
    marked = copy.copy(config)
    missing = vars(config).keys() - config.to_dict().keys()
    vars(marked).update({key: f"mark:{key}" for key in missing})
    marks = {value: key for key, value in marked.to_dict().items() if isinstance(value, str)}
    spellings = {key: marks.get(f"mark:{key}", key) for key in sorted(missing)}
    return {key: spelling for key, spelling in spellings.items() if spelling != key}


def _written(config: Any, key: str) -> list[str] | None:
    """The attributes that storing `key` sets, or None if Ray raises."""
    changed, mark = copy.deepcopy(config), 7919
    try:
        if hasattr(changed, "update_from_dict"):
            changed.update_from_dict({key: mark})
        else:
            setattr(changed, key, mark)
    except Exception:
        return None
    return [name for name, value in vars(changed).items() if value is mark]


@lru_cache(maxsize=None)
def _builders(cls: type) -> list[ast.FunctionDef]:
    """A class's own methods that return `self`, deprecated ones aside."""
    module = ast.parse(inspect.getsource(sys.modules[cls.__module__]))
    return [
        method
        for node in module.body
        if isinstance(node, ast.ClassDef) and node.name == cls.__name__
        for method in node.body
        if isinstance(method, ast.FunctionDef)
        and method.name not in _NOT_BUILDERS
        and isinstance(method.body[-1], ast.Return)
        and getattr(method.body[-1].value, "id", None) == "self"
        and not any("'Deprecated'" in ast.dump(decorator) for decorator in method.decorator_list)
    ]


def _arguments(method: ast.FunctionDef) -> dict[str, bool]:
    """Each optional argument, and whether it is still meant to be used."""
    spec = method.args
    pairs = [*zip(spec.args[::-1], spec.defaults[::-1]), *zip(spec.kwonlyargs, spec.kw_defaults)]
    return {name.arg: getattr(default, "id", None) != "DEPRECATED_VALUE" for name, default in pairs}


@lru_cache(maxsize=None)
def _assigned(method: ast.FunctionDef) -> set[str]:
    return {
        node.attr
        for node in ast.walk(method)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }


def _groups(
    builders: list[ast.FunctionDef], keys: list[str], spellings: dict[str, str]
) -> dict[str, str]:
    """The builder that takes each key as an argument, or else one that assigns it."""
    groups = {key: method.name for method in builders for key in keys if key in _assigned(method)}
    for method in builders:
        live = {name for name, is_live in _arguments(method).items() if is_live}
        for key in keys:
            if live & {key, key.strip("_"), spellings.get(key)}:
                groups[key] = method.name
    return dict(sorted(groups.items()))
