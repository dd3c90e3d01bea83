"""One file of the user's, as seen by a checkpoint that needs some of its definitions."""

from __future__ import annotations

import ast
import dis
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any

from rlckpt.code.project import Project
from rlckpt.code.values import Class, Function, Imported, Module, only
from rlckpt.releases import Release
from rlckpt.rules import source as vocabulary
from rlckpt.upgrade.port.finder import module_name
from rlckpt.upgrade.port.objects import ALGORITHM, Instance, Member
from rlckpt.upgrade.port.route import Route
from rlckpt.upgrade.port.run import port_files
from rlckpt.upgrade.port.work import SourceFinding

Definition = ast.ClassDef | ast.FunctionDef

_DEFINED, _NOT_SURELY_RUN = Class | Function, Definition | ast.If | ast.Try
_STARTING = {"train", "fit", "build", "build_algo", "from_checkpoint", "parse_args"}
_STARTING_FUNCTIONS = ("ray.init", "tune.run", "tune.run_experiments", "_script_experiment")


class Examined:
    def __init__(
        self, root: Path, path: Path, source: Release, target: Release, stack: str
    ) -> None:
        project, self.route = Project([root]), Route(source, target)
        self.file = project.read(path)
        """None if Python would not import it."""
        try:
            _compiled(*self.file.tree.body if self.file else ())
        except SyntaxError:
            self.file = None
        self._ported = port_files(project, filter(None, [self.file]), self.route, stack=stack)

    def definition(self, name: str) -> Definition | None:
        """The last that importing the file makes, or else one that it does not."""
        nodes = self.file.nodes if self.file else []
        found = [each for each in nodes if isinstance(each, Definition) and each.name == name]
        found.sort(key=lambda each: (self.is_importable(each), each.lineno))
        return found[-1] if found else None

    def provides(self, name: str) -> bool:
        """Whether it is the module of that name, or gives the name a value."""
        if not self.file:
            return False
        bound = (name for top in self.file.tree.body for name in _bound(top))
        is_starred = any(getattr(each, "name", "") == "*" for each in self.file.nodes)
        is_module = name == module_name(self.file.path).rpartition(".")[2]
        return is_module or is_starred or name in bound or bool(self.definition(name))

    def is_importable(self, definition: Definition) -> bool:
        assert self.file
        around = list(self.file.ancestors(definition))
        return not any(isinstance(each, Definition) or _is_main_guard(each) for each in around)

    def unset_on_import(self, definition: Definition) -> list[str]:
        """The globals that it or its helpers read, and that the script sets only when it is run."""
        assert self.file
        tops = self.file.tree.body
        used: list[ast.stmt] = [definition]
        read: set[str] = set()
        for each in used:
            read.update(_globals(_compiled(each), "LOAD_GLOBAL"))
            used += [top for top in tops if getattr(top, "name", None) in read and top not in used]
        others = [top for top in tops if top not in used]
        later = {name for top in others for name in _globals(_compiled(top), "STORE_GLOBAL")}
        later.update(name for top in others if _is_main_guard(top) for name in _bound(top))
        imported = (top for top in tops if isinstance(top, ast.Import | ast.ImportFrom))
        return sorted(read & later - {name for top in imported for name in _bound(top)})

    def registered_as(self, name: str) -> set[str]:
        """The names in the calls that register something as `name`."""
        calls = (n for n in (self.file.nodes if self.file else ()) if isinstance(n, ast.Call))
        given = (list(ast.walk(call)) for call in calls if "register" in ast.unparse(call.func))
        return _names(n for nodes in given if name in map(_constant, nodes) for n in nodes)

    def faults(self, names: Collection[str], imported: bool) -> list[SourceFinding]:
        """What breaks in those definitions and all that they use, or on importing the file."""
        flow = self._ported.flow
        tops = [(file, node) for file in flow.files.values() for node in file.tree.body]
        named = [(file, node) for file, node in tops if getattr(node, "name", None) in names]
        running = [each for each in named if each[0] is self.file] or named
        run_on_import = [each for each in tops if not isinstance(each[1], _NOT_SURELY_RUN)]
        running += run_on_import * imported
        for file, node in running:
            values = (value for each in ast.walk(node) for value in flow.of(each))
            used = {getattr(each, "node", None) for each in values if isinstance(each, _DEFINED)}
            needed = [each for each in tops if each[1] in used]
            needed += (each for each in run_on_import if each[0] is file is not self.file)
            running += [each for each in needed if each not in running]
        lines = {(str(file.path), line) for file, node in running for line in _lines(node)}
        unread = {str(path) for path in self._ported.flow.project.unreadable}
        found = (each for each in self._ported.findings if each.breaks and each.file not in unread)
        return sorted(
            (f for f in found if (f.file, f.line) in lines), key=lambda f: (f.file, f.line)
        )

    @cached_property
    def starting_line(self) -> int | None:
        """Where importing the file would begin to train, or to read the command line."""
        run = _run_on_import(self.file.tree) if self.file else []
        return next((each.lineno for node in run for each in self._starts(node, set())), None)

    def _starts(self, code: ast.AST, seen: set[ast.AST]) -> Iterator[ast.expr | ast.stmt]:
        flow = self._ported.flow
        for node in ast.walk(code):
            if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "sys.argv":
                yield node
            elif isinstance(node, ast.Import | ast.ImportFrom):
                files = [flow.files.get(each.path) for each in only(Module, flow.of(node))]
                trees = {file.tree for file in files if file} - seen
                seen |= trees
                if any(any(self._starts(top, seen)) for t in trees for top in _run_on_import(t)):
                    yield node
        for call in (each for each in ast.walk(code) if isinstance(each, ast.Call)):
            functions = flow.of(call.func)
            inner = {each.node for each in only(Function, functions)} - seen
            seen |= inner
            if (
                any(each.name in _STARTING for each in only(Member, functions))
                or getattr(call.func, "attr", "") in ("parse_args", "parse_known_args")
                or any(
                    each.path.endswith(_STARTING_FUNCTIONS) for each in only(Imported, functions)
                )
                or any(ALGORITHM in each.cls.names for each in only(Instance, flow.of(call)))
                or any(any(self._starts(node, seen)) for node in inner)
            ):
                yield call

    def resembles(self, definition: Definition, stored: list[Any]) -> bool:
        """Whether it has at least half of the names and texts of the stored code objects."""
        then = set(_words(stored))
        return 2 * len(then.intersection(_words([_compiled(definition)]))) >= len(then)

    def has_been_ported(self, definition: Definition, stored: list[Any]) -> bool:
        """Whether it differs from the stored code objects in something that Ray changed."""
        made = [each for each in _compiled(definition).co_consts if isinstance(each, CodeType)][-1:]
        if isinstance(definition, ast.ClassDef):
            made = [each for each in made[0].co_consts if isinstance(each, CodeType)]
        now, then = ({_field(code, "name"): code for code in each} for each in (made, stored))
        shared = now.keys() & then.keys()
        if any(_parameters(now[name]) != _parameters(then[name]) for name in shared):
            return True
        return bool((set(_words(made)) ^ set(_words(stored))) & self._changed_words)

    @cached_property
    def _changed_words(self) -> set[str]:
        kinds = (vocabulary.RenameMember, vocabulary.RenameArgument, vocabulary.MoveResult)
        rules: list[Any] = [rule for kind in kinds for _, rule in self.route.rules(kind, True)]
        words = {word for rule in rules for word in (rule.to or "").split("/")}
        words |= {rule.new for _, rule in self.route.rules(vocabulary.ReplaceArgument)}
        return words | {"config", "checkpoint", "abspath"}


def _compiled(*statements: ast.stmt) -> CodeType:
    """It is never run."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(ast.Module([*statements], []), "", "exec", dont_inherit=True)


def _bound(statement: ast.stmt) -> Iterator[str]:
    steps = dis.get_instructions(_compiled(statement))
    return (step.argval for step in steps if step.opname == "STORE_NAME")


def _globals(code: CodeType, operation: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == operation)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals(inner, operation)


def _field(code: Any, name: str) -> Any:
    """Of a code object of this Python, or of a stored one."""
    return getattr(code, f"co_{name}" if isinstance(code, CodeType) else name)


def _parameters(code: Any) -> tuple[tuple[str, ...], int]:
    count, stars = _field(code, "argcount") + _field(code, "kwonlyargcount"), 0b1100
    return _field(code, "varnames")[:count], _field(code, "flags") & stars


def _words(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, tuple | frozenset):
            yield from _words(value)
        elif isinstance(value, CodeType) or hasattr(value, "varnames"):
            yield from _words([_field(value, each) for each in ("name", "names", "consts")])


def _run_on_import(tree: ast.AST) -> Iterator[ast.stmt]:
    for node in getattr(tree, "body", ()):
        if _is_main_guard(node):
            yield from node.orelse
        elif not isinstance(node, Definition):
            yield node


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and bool(
        re.search(r"__name__ ==|== __name__", ast.unparse(node.test))
    )


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    found = (getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes)
    return set(filter(None, found))


def _constant(node: ast.AST) -> object:
    return node.value if isinstance(node, ast.Constant) else None


def _lines(node: ast.stmt) -> range:
    first = [*getattr(node, "decorator_list", ()), node][0]
    return range(first.lineno, (node.end_lineno or node.lineno) + 1)
