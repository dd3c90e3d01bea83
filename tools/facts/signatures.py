"""Describes a definition in Ray's source, in the notation of `rlckpt.releases.interface`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

_PROMISED = re.compile("PublicAPI|DeveloperAPI|OverrideToImplement|abstractmethod")
_SET_UP = ("__init__", "setup")
_SPECIAL = re.compile(r"__init__|__call__|_forward\w*|_compute_values")
"""The methods with an underscore that users override all the same."""


def describe(node: ast.stmt, module: str) -> Iterator[tuple[str, str]]:
    """The names that a statement at the top of a module defines, and their members."""
    is_example = ".examples." in module
    if isinstance(node, ast.FunctionDef) and not _only_raises(node):
        yield node.name, "value" if is_example or node.name[0] == "_" else _signature(node)
    elif isinstance(node, ast.ClassDef) and not _only_raises(node):
        yield node.name, "class"
        if not is_example and (module.startswith("ray.rllib") or _is_promised(node)):
            members = dict(_members(node))
            yield from ((f"{node.name}.{name}", text) for name, text in members.items())
    elif isinstance(node, ast.Assign | ast.AnnAssign) and not isinstance(node.value, ast.Name):
        is_key = module.endswith((".metrics", ".result", ".constants"))
        text = getattr(node.value, "value", None) if is_key else None
        for name in _targets(node):
            if name.isidentifier() and name[0].isupper():
                yield name, f"'{text}" if isinstance(text, str) else "value"


def raises(node: ast.stmt) -> bool:
    """Ray retires code by leaving only a `raise`, or a deprecation that is an error."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return "error=True" in map(ast.unparse, node.value.keywords)
    return isinstance(node, ast.Raise)


def _members(cls: ast.ClassDef) -> Iterator[tuple[str, str]]:
    methods = [node for node in cls.body if isinstance(node, ast.FunctionDef)]
    # The settings of an algorithm are facts of their own.
    if not (cls.name.endswith("Config") and any(map(_is_builder, methods))):
        assigned = [node for each in methods if each.name in _SET_UP for node in ast.walk(each)]
        names = [name for node in cls.body for name in _targets(node)]
        names += [name[5:] for node in assigned for name in _targets(node) if name[:5] == "self."]
        yield from ((name, "value") for name in names if name.isidentifier() and name[0] != "_")
    if any("dataclass" in each for each in _decorators(cls)):
        fields = [node for node in cls.body if isinstance(node, ast.AnnAssign)]
        listed = [_parameter(ast.unparse(each.target), each.value) for each in fields]
        yield "__init__", f"({' '.join(listed + ['**'] * bool(cls.bases))})"
    for method in methods:
        decorators = _decorators(method)
        is_public = method.name[0] != "_" or _SPECIAL.fullmatch(method.name) or _is_promised(method)
        if not is_public or any(each.endswith(".setter") for each in decorators):
            continue
        if _only_raises(method):
            yield method.name, "gone"
        elif "property" in decorators:
            yield method.name, "value"
        else:
            signature = _signature(method, bound="staticmethod" not in decorators)
            yield method.name, signature + " builder" * _is_builder(method)


def _signature(function: ast.FunctionDef, bound: bool = False) -> str:
    spec = function.args
    positional = [*spec.posonlyargs, *spec.args]
    defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults
    words = [_parameter(*pair) for pair in zip((a.arg for a in positional), defaults, strict=True)]
    if spec.vararg or spec.kwonlyargs:
        words.append("*args" if spec.vararg else "*")
    names = (each.arg for each in spec.kwonlyargs)
    words += [_parameter(*pair) for pair in zip(names, spec.kw_defaults, strict=True)]
    if spec.kwarg:
        words.append("**")
    return f"({' '.join(words[bound and bool(positional) :])})"


def _parameter(name: str, default: ast.expr | None) -> str:
    if default is None:
        return name
    return name + ("!" if "DEPRECATED" in ast.unparse(default) else "=")


def _is_builder(method: ast.FunctionDef) -> bool:
    last = method.body[-1]
    return isinstance(last, ast.Return) and getattr(last.value, "id", None) == "self"


def _only_raises(node: ast.FunctionDef | ast.ClassDef) -> bool:
    if any(re.match(r"Deprecated\(.*error=True", each) for each in _decorators(node)):
        return True
    # A plain `raise` in a method asks for an override, unless it says otherwise.
    first = node.body[bool(ast.get_docstring(node)) :][:1]
    return any(raises(each) and "deprecat" in ast.unparse(each).lower() for each in first)


def _is_promised(node: ast.FunctionDef | ast.ClassDef) -> bool:
    return any(map(_PROMISED.search, _decorators(node)))


def _decorators(node: ast.FunctionDef | ast.ClassDef) -> list[str]:
    return [ast.unparse(each) for each in node.decorator_list]


def _targets(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Assign):
        return [ast.unparse(target) for target in node.targets]
    return [ast.unparse(node.target)] if isinstance(node, ast.AnnAssign) else []
