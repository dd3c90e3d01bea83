"""What the steps of a port share: the route, the flow, and each file's edits and findings."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

from rlckpt.code.editor import Editor
from rlckpt.code.file import SourceFile
from rlckpt.code.flow import Flow
from rlckpt.code.imports import Imports, helper_name
from rlckpt.code.values import Class, only
from rlckpt.findings import Kind
from rlckpt.releases import Release
from rlckpt.upgrade.port.objects import Instance, RayObjects
from rlckpt.upgrade.port.route import Route

_Node = TypeVar("_Node", bound=ast.AST)


@dataclass(frozen=True)
class SourceFinding:
    kind: Kind
    """A `change` is in the diff, a `blocker` is yours to make, and a `note` is worth a look."""
    file: str
    line: int
    summary: str
    why: str = ""
    release: str | None = None
    hint: str | None = None
    cell: int | None = None
    """Of a notebook, from 1. `line` then counts from its top."""
    breaks: bool = True
    """Whether the code fails or acts otherwise on the target without it."""

    @property
    def place(self) -> str:
        return f"{self.file}:{f'cell {self.cell}:' if self.cell else ''}{self.line}"


class Work:
    def __init__(self, route: Route, flow: Flow, objects: RayObjects, stack: str | None) -> None:
        self.route, self.flow, self.objects = route, flow, objects
        self._stack = stack
        self.editor = cache(Editor)
        self.imports = cache(lambda file: Imports(self.editor(file)))
        self.findings: dict[SourceFinding, None] = {}
        self.claimed: set[ast.AST] = set()
        """Nodes that one step has seen to, and later ones pass over."""
        self.on_new_stack: set[SourceFile] = set()
        """Scripts that choose the new API stack by the flag of Ray's examples."""
        self.stacks: dict[SourceFile, set[str]] = {}
        """The API stacks of the configs that each file has a part in."""

    def each(self, kind: type[_Node]) -> Iterator[tuple[SourceFile, _Node]]:
        for file in self.flow.files.values():
            yield from ((file, node) for node in file.nodes if isinstance(node, kind))

    def ray_bases(self, file: SourceFile, node: ast.ClassDef) -> list[Instance]:
        """The classes of Ray's that a class of the user's derives from."""
        return only(Instance, self.flow.instances(self.flow.foreign_bases(Class(node, file))))

    @cached_property
    def has_own_module(self) -> bool:
        """Or a catalog. Either may read its model config, whichever way it is put to use."""
        bases = (base for each in self.each(ast.ClassDef) for base in self.ray_bases(*each))
        return any(base.cls.names & {"RLModule", "Catalog"} for base in bases)

    def helper(self, file: SourceFile, node: ast.AST, source: str) -> str:
        """The start of a call to the function in `source`, which the file is given."""
        self.imports(file).define(source, node)
        return f"{helper_name(source)}("

    def stacks_of(self, file: SourceFile) -> set[str]:
        if self._stack:
            return {self._stack}
        return self.stacks.get(file) or set().union(*self.stacks.values())

    def say(
        self,
        kind: Kind,
        file: SourceFile,
        node: ast.AST,
        summary: str,
        release: Release | None,
        why: str,
        hint: str | None = None,
        breaks: bool = True,
    ) -> None:
        node = node.func if isinstance(node, ast.Call) else node
        span = file.span(node)
        # In a chain of calls, each link begins where the whole chain does.
        cell, line = file.position(span.end - 1 if isinstance(node, ast.Attribute) else span.start)
        minor, breaks = release.minor if release else None, breaks and kind is not Kind.NOTE
        found = SourceFinding(kind, str(file.path), line, summary, why, minor, hint, cell, breaks)
        self.findings[found] = None
