"""The losses and blockers that functions yield. No rule declares those, so the source is read."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

from rlckpt.code.file import SourceFile
from rlckpt.findings import Kind

ROOT = Path(__file__).parents[2]
ANY_SETTING = "SETTING"
"""Stands for a name that is worked out as the migration runs, from the setting concerned."""

_REPORTERS = {"loss": Kind.LOSS, "blocker": Kind.BLOCKER}
_RULES_OF_A_FUNCTION = ("Transform", "EditExperiment")


class _Module:
    def __init__(self, path: Path) -> None:
        self.path = path.relative_to(ROOT)
        self.text = path.read_text(encoding="utf-8")
        parts = [part for part in self.path.with_suffix("").parts if part != "__init__"]
        self.name = ".".join(parts if parts[0] == "rlckpt" else ["rlckpt", *parts])

    @cached_property
    def file(self) -> SourceFile:
        """Parsed only if it is searched, as most are not."""
        return SourceFile(self.path, self.text.encode())

    def function_around(self, node: ast.AST) -> ast.FunctionDef | None:
        around = self.file.ancestors(node)
        return next((each for each in around if isinstance(each, ast.FunctionDef)), None)

    def uses(self, name: str) -> list[ast.AST]:
        nodes = self.file.parents if name in self.text else ()
        return [node for node in nodes if _spelling(node) == name]

    def means(self, use: ast.AST, home: _Module) -> bool:
        """Whether `use` is of what `home` defines, and not of a namesake."""
        last = home.name.rpartition(".")[2]
        imported = [
            each.name
            for node in self.file.parents
            if isinstance(node, ast.ImportFrom) and (node.module or "").rpartition(".")[2] == last
            for each in node.names
        ]
        if isinstance(use, ast.Attribute):
            holder = _spelling(use.value)
            return holder == last or (holder == "self" and bool(imported))
        return _spelling(use) in imported


class _Source:
    def __init__(self) -> None:
        paths = sorted([*ROOT.glob("rlckpt/**/*.py"), *ROOT.glob("migrations/**/*.py")])
        # The vocabulary's own findings are declared by the rules that are written in it.
        self.modules = [_Module(path) for path in paths if path.parent != ROOT / "rlckpt/rules"]

    def reports(self) -> Iterator[tuple[Kind, _Module, ast.Call, ast.expr | None]]:
        """Each place that makes a loss or a blocker, with the expression for its name."""
        for module in self.modules:
            for reporter, kind in _REPORTERS.items():
                for call in _calls_through(module, reporter):
                    given = {keyword.arg: keyword.value for keyword in call.keywords}
                    yield kind, module, call, given.get("name")
            for use in module.uses("BLOCKER") if "Finding(Kind." in module.text else ():
                made = module.file.parents[use]
                if isinstance(made, ast.Call) and _spelling(made.func) == "Finding":
                    yield Kind.BLOCKER, module, made, made.args[2]

    def values(self, module: _Module, name: ast.expr) -> Iterator[str]:
        """What an expression for a name may stand for."""
        if isinstance(name, ast.Constant):
            yield str(name.value)
            return
        variable, function = _spelling(name), module.function_around(name)
        parameters = [each.arg for each in function.args.args] if function else []
        if variable.isupper():
            yield getattr(import_module(module.name), variable)
        elif variable == "key":
            yield ANY_SETTING
        elif function and variable in parameters:
            position = [each for each in parameters if each != "self"].index(variable)
            for user, use in self._uses(module, function.name):
                if isinstance(call := user.file.parents[use], ast.Call):
                    yield from self.values(user, call.args[position])
        elif function:
            for value in _assigned(function, variable):
                yield from self.values(module, value)

    def rule_names(self, module: _Module, node: ast.AST, seen: set[ast.AST]) -> Iterator[str]:
        """Those of the rules whose functions lead to `node`."""
        for outer in module.file.ancestors(node):
            if isinstance(outer, ast.Call) and (
                _spelling(outer.func) in _RULES_OF_A_FUNCTION
                or (outer.func is node and _spelling(node)[:1].isupper() and outer.args)
            ):
                yield from self.values(module, outer.args[0])
                return
        function = module.function_around(node)
        if function is None or function in seen:
            return
        seen.add(function)
        owner = module.file.parents[function]
        is_rule = function.name == "apply" and isinstance(owner, ast.ClassDef)
        for user, use in self._uses(module, getattr(owner if is_rule else function, "name", "")):
            yield from self.rule_names(user, use, seen)

    def _uses(self, home: _Module, name: str) -> Iterator[tuple[_Module, ast.AST]]:
        for module in self.modules:
            for use in module.uses(name):
                if module is home or module.means(use, home):
                    yield module, use


@cache
def yielded() -> set[tuple[Kind, str]]:
    """Each by its kind and name."""
    source, found = _Source(), set[tuple[Kind, str]]()
    for kind, module, call, given in source.reports():
        names = source.values(module, given) if given else source.rule_names(module, call, set())
        if not (named := {(kind, name) for name in names}):
            raise LookupError(f"{module.path}:{call.lineno}: give this {kind.value} a literal name")
        found |= named
    return found


def _calls_through(module: _Module, reporter: str) -> Iterator[ast.Call]:
    """Also as in `report = loss if ... else note`, followed by `report(...)`."""
    for use in module.uses(reporter):
        parent, function = module.file.parents[use], module.function_around(use)
        if isinstance(use, ast.Name) and isinstance(parent, ast.Call) and parent.func is use:
            yield parent
        elif isinstance(parent, ast.IfExp) and function:
            choice = module.file.parents[parent]
            alias = _spelling(choice.targets[0]) if isinstance(choice, ast.Assign) else None
            calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
            yield from (call for call in calls if _spelling(call.func) == alias)


def _assigned(function: ast.FunctionDef, variable: str) -> Iterator[ast.expr]:
    for node in ast.walk(function):
        if isinstance(node, ast.Assign):
            targets, values = (
                getattr(side, "elts", [side]) for side in (node.targets[0], node.value)
            )
            pairs = zip(targets, values, strict=False)
            yield from (value for target, value in pairs if _spelling(target) == variable)


def _spelling(node: ast.AST) -> str:
    """A name, or the last part of a dotted one."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")
