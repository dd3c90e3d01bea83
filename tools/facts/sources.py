"""Which names a Ray package offers, found by reading its source and running none of it."""

from __future__ import annotations

import ast
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from tools.facts import signatures

Name = tuple[str, str]
"""A module, and a name in it."""

# What a checkpoint may name, beside the modules at the top of `ray`.
_WITH_MEMBERS = ("rllib", "tune", "air")
_PACKAGES = (*_WITH_MEMBERS, "train", "cloudpickle", "util", "_private", "_common")
# What a script may use. Of Train, that is only what Tune's users took from it.
_SCRIPTED = ("ray.rllib", "ray.tune", "ray.air", "ray.train._checkpoint")
_INIT = {("ray.worker", "init"), ("ray._private.worker", "init")}
_SKIPPED = {
    "tests",
    "tuned_examples",
    "benchmarks",
    "thirdparty",
    "thirdparty_files",
    "runtime_env",
}


@dataclass
class _Class:
    bases: list[str]
    members: set[str]
    routines: set[str]
    """The members that a pickle can name: methods and nested classes."""


@dataclass
class _Module:
    classes: dict[str, _Class] = field(default_factory=dict)
    functions: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    links: dict[str, Name] = field(default_factory=dict)
    """Imports and aliases, with where each leads."""
    stars: list[str] = field(default_factory=list)
    raises: bool = False
    interface: dict[str, str] = field(default_factory=dict)
    """What a script may use of its own definitions, as `signatures.describe` writes it."""

    @cached_property
    def defined(self) -> set[str]:
        return {*self.classes, *self.functions, *self.variables}


class Package:
    """The source of one installed `ray`."""

    def __init__(self, folder: Path) -> None:
        self._modules: dict[str, _Module] = {}
        self._exporters: set[str] = set()
        nested = (file for package in _PACKAGES for file in (folder / package).rglob("*.py"))
        for file in sorted([*folder.glob("*.py"), *nested]):
            parts = ("ray", *file.relative_to(folder).with_suffix("").parts)
            is_script = "examples" in parts and parts[1] != "rllib"
            if is_script or _SKIPPED.intersection(parts):
                continue
            package = ".".join(parts[:-1])
            name = package if parts[-1] == "__init__" else ".".join(parts)
            self._modules[name] = _parse(file.read_bytes(), name, package)
            if name == package:
                self._exporters.add(name)
        raising = tuple(f"{name}." for name, module in self._modules.items() if module.raises)
        for name in [name for name in self._modules if f"{name}.".startswith(raising)]:
            del self._modules[name]

    def classes(self) -> set[Name]:
        return {(path, name) for path, module in self._modules.items() for name in module.classes}

    def declared(self) -> Iterator[Name]:
        """What it defines or exports. A name that a module only imports for itself is not."""
        for path, module in self._modules.items():
            names = {*module.classes, *module.functions}
            # Capitals mark a class that a function made, as `make_multi_agent` does.
            names.update(
                name for name in module.variables if name[0].isupper() and not name.isupper()
            )
            for name, (source, _) in module.links.items():
                if source == path or (path in self._exporters and source.startswith("ray.")):
                    names.add(name)
            if path.startswith(tuple(f"ray.{package}." for package in _WITH_MEMBERS)):
                for name, cls in module.classes.items():
                    names.update(f"{name}.{member}" for member in cls.routines)
            yield from ((path, name) for name in names)

    def offers(self, module: str, name: str) -> bool:
        outer, _, member = name.partition(".")
        home = self._home(module, outer, set())
        return home is not None and (not member or self._has_member(home, member, set()))

    def interface(self) -> set[tuple[str, str, str]]:
        """Each module, name and description for `rlckpt.releases.interface`."""
        found = {
            (path, name, text)
            for path, module in self._modules.items()
            if path.startswith(_SCRIPTED) or path == "ray.train" or (path, "init") in _INIT
            for name, text in self._described(path, module)
        }
        return found | {("ray", "init", f"= {self._path('ray', 'init')}")}

    def _described(self, path: str, module: _Module) -> Iterator[tuple[str, str]]:
        yield "", "module"
        for name, text in module.interface.items():
            if text == "class":
                bases = (self._path(path, base) for base in module.classes[name].bases)
                text = " ".join([text, *filter(None, bases)])
            if not self._is_inherited(path, name, text):
                yield name, text
        is_facade = path in self._exporters or not (module.classes or module.functions)
        starred = (self._modules[each].interface for each in module.stars if each in self._modules)
        for name in {*module.links, *(name for each in starred for name in each)}:
            is_alias = module.links.get(name, [""])[0] == path
            if (is_facade or is_alias) and name.isidentifier() and name not in module.interface:
                if home := self._path(path, name):
                    yield name, f"= {home}"
                elif is_alias:
                    yield name, "value"

    def _path(self, module: str, name: str) -> str:
        """The dotted name of its definition, if Ray has one."""
        home = self._home(module, name, set())
        if home is None or home[1] not in self._modules[home[0]].defined:
            return ""
        return ".".join(home)

    def _is_inherited(self, path: str, name: str, text: str) -> bool:
        """Whether a member says only what the first base of its class does."""
        outer, _, member = name.partition(".")
        cls = self._modules[path].classes.get(outer)
        while member and cls and cls.bases and (home := self._home(path, cls.bases[0], set())):
            if home == (path, outer):
                break
            path, outer = home
            if inherited := self._modules[path].interface.get(f"{outer}.{member}"):
                return inherited == text
            cls = self._modules[path].classes.get(outer)
        return False

    def _home(self, path: str, name: str, seen: set[Name]) -> Name | None:
        """Follow imports and aliases to a definition, or out of the packages that were read."""
        module = self._modules.get(path)
        if module is None or (path, name) in seen:
            return None
        seen.add((path, name))
        if name in module.defined:
            return path, name
        if name in module.links:
            return self._home(*module.links[name], seen) or (path, name)
        homes = (self._home(source, name, seen) for source in module.stars)
        return next(filter(None, homes), None)

    def _has_member(self, home: Name, member: str, seen: set[Name]) -> bool:
        cls = self._modules[home[0]].classes.get(home[1])
        if cls is None or home in seen:
            return False
        seen.add(home)
        bases = filter(None, (self._home(home[0], base, set()) for base in cls.bases))
        return member in cls.members or any(self._has_member(base, member, seen) for base in bases)


@cache
def _parse(source: bytes, path: str, package: str) -> _Module:
    tree = ast.parse(source)
    module = _Module(raises=any(map(signatures.raises, tree.body)))
    for node in _run_on_import(tree.body):
        if path.startswith(_SCRIPTED) or (path, getattr(node, "name", "")) in _INIT:
            module.interface.update(signatures.describe(node, path))
        if isinstance(node, ast.ClassDef):
            module.classes[node.name] = _class(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            module.functions.add(node.name)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                if alias.name == "*":
                    module.stars.append(origin)
                else:
                    module.links[alias.asname or alias.name] = origin, alias.name
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Name):
            module.links.update(dict.fromkeys(_assigned(node), (path, node.value.id)))
        else:
            module.variables.update(_assigned(node))
    return module


def _class(node: ast.ClassDef) -> _Class:
    body = list(_run_on_import(node.body))
    definitions = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    routines = {member.name for member in body if isinstance(member, definitions)}
    # Python mangles a private name, so it cannot be reached as it is written.
    routines = {name for name in routines if not name.startswith("__") or name.endswith("__")}
    members = routines.union(*map(_assigned, body))
    bases = [base.value if isinstance(base, ast.Subscript) else base for base in node.bases]
    return _Class([base.id for base in bases if isinstance(base, ast.Name)], members, routines)


def _run_on_import(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.If):
            test = ast.unparse(node.test)
            never = test.endswith("TYPE_CHECKING") or test.startswith("__name__ ==")
            yield from _run_on_import(node.orelse if never else node.body + node.orelse)
        elif isinstance(node, ast.Try):
            handlers = [statement for handler in node.handlers for statement in handler.body]
            yield from _run_on_import(handlers + node.body + node.orelse)
        else:
            yield node


def _assigned(node: ast.stmt) -> list[str]:
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign) and node.value:
        targets = [node.target]
    return [target.id for target in targets if isinstance(target, ast.Name)]
