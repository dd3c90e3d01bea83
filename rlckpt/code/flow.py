"""What each expression of a project may stand for, worked out without running any of it.

Every variable, attribute, item and return value is a cell that only gains values. The files are
gone through until no cell gains any. What cannot be told has no values at all.
"""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rlckpt.code.file import SourceFile
from rlckpt.code.project import Project, module_at
from rlckpt.code.values import (
    NOTHING,
    Access,
    Class,
    Container,
    Function,
    Imported,
    Library,
    Module,
    Object,
    Text,
    Value,
    Values,
    only,
)

RETURNED, BASES, INCLUDED, ANY, ALL = "<returned>", "<bases>", "<included>", "<any>", "<all>"
"""The cells of a function's result, a class's bases, and of a container: the others that were
merged into it, what it holds under unknown keys, and all that it holds."""

_MOST_VALUES = 200
"""In one cell. A helper that everything passes through would otherwise slow all that uses it."""


class Flow:
    library: Library

    def __init__(self, project: Project) -> None:
        self.project = project
        self.files: dict[Path, SourceFile] = {}
        self.accesses: dict[Value, dict[Access, Access]] = defaultdict(dict)
        self.changed = False
        self._cells: dict[tuple[Hashable, str], Values] = {}
        self.seen: dict[ast.AST, Values] = {}

    def of(self, node: ast.AST | None) -> Values:
        return self.seen.get(node, NOTHING) if node else NOTHING

    def get(self, owner: Hashable, name: str) -> Values:
        return self._cells.get((owner, name), NOTHING)

    def has(self, owner: Hashable, name: str) -> bool:
        return (owner, name) in self._cells

    def put(self, owner: Hashable, name: str, values: Values) -> None:
        held = self._cells.setdefault((owner, name), NOTHING)
        if not values <= held and len(held) < _MOST_VALUES:
            self._cells[owner, name] = held | values
            self.changed = True

    def include(self, path: Path) -> None:
        if path not in self.files and path.is_file() and (file := self.project.read(path)):
            self.files[path] = file
            self.changed = True

    def texts(self, values: Values) -> frozenset[str]:
        found = (
            each.value if isinstance(each, Text) else self.library.text(each) for each in values
        )
        return frozenset(each for each in found if each is not None)

    def attribute(self, owners: Iterable[Value], name: str) -> Values:
        found: set[Value] = set()
        for owner in owners:
            match owner:
                case Module(path):
                    found |= self.exported(path, name)
                case Object(cls) | (Class() as cls):
                    for each in self.lineage(cls):
                        found |= self.get(each.node, name)
                    if isinstance(owner, Class):
                        found |= self.attribute(self.foreign_bases(cls), name)
                case Imported(path) if path.count(".") < 12:
                    found |= {Imported(f"{path}.{name}"), *self.library.attribute(owner, name)}
                case _:
                    found.update(self.library.attribute(owner, name))
        return frozenset(found)

    def exported(self, path: Path, name: str) -> Values:
        self.include(path)
        held = self.global_(self.files[path].tree, name) if path in self.files else NOTHING
        package = path.parent if path.stem == "__init__" else path
        inner = None if held or package.suffix else module_at(package / name)
        return frozenset([Module(inner)]) if inner else held

    def global_(self, tree: ast.AST, name: str) -> Values:
        if self.has(tree, name):
            return self.get(tree, name)
        found: set[Value] = set()
        for star in self.closure(self.get(tree, INCLUDED)):
            if isinstance(star, Imported) and name not in vars(builtins):
                found.add(Imported(f"{star.path}.{name}"))
            elif isinstance(star, ast.Module):
                found |= self.get(star, name)
        return frozenset(found)

    def item(self, owners: Iterable[Value], key: str | None) -> Values:
        found: set[Value] = set()
        for owner in self.closure(owners):
            if isinstance(owner, Container):
                found |= self.get(owner, ALL) if key is None else self.get(owner, key)
                found |= self.get(owner, ANY)
            else:
                found.update(self.library.item(owner, key))
        return frozenset(found)

    def store(self, owners: Iterable[Value], keys: Iterable[str], values: Values) -> None:
        for owner in only(Container, owners):
            for key in (*(keys or [ANY]), ALL):
                self.put(owner, key, values)

    def closure(self, values: Iterable[Value]) -> list[Value]:
        """With all that was merged into them."""
        found = list(values)
        seen = set(found)
        for each in found:
            if inner := self.get(each, INCLUDED) - seen:
                seen |= inner
                found += inner
        return found

    def invoke(
        self,
        functions: Iterable[Value],
        arguments: Sequence[Values] = (),
        keywords: Mapping[str, Values] | None = None,
    ) -> Values:
        """Pass values to the project's functions, and take what they return."""
        returned = NOTHING
        for function in only(Function, functions):
            node, spec = function.node, function.node.args
            names = [each.arg for each in (*spec.posonlyargs, *spec.args)][function.is_method :]
            given = {**dict(zip(names, arguments, strict=False)), **(keywords or {})}
            for name in (*names, *(each.arg for each in spec.kwonlyargs)):
                self.put(node, f"<{name}>", given.get(name, NOTHING))
            returned |= self.get(node, RETURNED)
        return returned

    def lineage(self, cls: Class) -> list[Class]:
        found = [cls]
        for each in found:
            found += [base for base in only(Class, self.get(each.node, BASES)) if base not in found]
        return found

    def foreign_bases(self, cls: Class) -> list[Imported]:
        bases = (base for each in self.lineage(cls) for base in self.get(each.node, BASES))
        return sorted(only(Imported, bases), key=lambda base: base.path)

    def instances(self, classes: Iterable[Value]) -> Iterator[Value]:
        for cls in classes:
            if isinstance(cls, Class):
                yield Object(cls)
                yield from self.instances(self.foreign_bases(cls))
            elif isinstance(cls, Imported):
                yield from self.library.instance(cls)

    def own_attribute(self, owners: Values, name: str) -> bool:
        """Whether the project's own class gives them that attribute, other than as a method."""
        lineage = (each for owner in only(Object, owners) for each in self.lineage(owner.cls))
        cells = (self.get(each.node, name) for each in lineage if self.has(each.node, name))
        return any(not only(Function, cell) for cell in cells)
