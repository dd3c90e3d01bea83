"""One file of the user's, as seen by a checkpoint that needs some of its definitions."""

from __future__ import annotations

import ast
import dis
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any

from rlckpt.code.file import SourceFile
from rlckpt.code.project import Project
from rlckpt.code.values import Function, Imported, only
from rlckpt.releases import Release
from rlckpt.rules import source as vocabulary
from rlckpt.upgrade.port.objects import ALGORITHM, Instance, Member
from rlckpt.upgrade.port.route import Route
from rlckpt.upgrade.port.run import port_files
from rlckpt.upgrade.port.work import SourceFinding

Definition = ast.ClassDef | ast.FunctionDef

_STARTING = {"train", "fit", "build", "build_algo", "from_checkpoint", "parse_args"}
_STARTING_FUNCTIONS = {"ray.init", "ray.tune.run", "ray.tune.run_experiments"}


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

    def is_importable(self, definition: Definition) -> bool:
        assert self.file
        around = list(self.file.ancestors(definition))
        return not any(isinstance(each, Definition) or _is_main_guard(each) for each in around)

    def unset_on_import(self, definition: Definition) -> list[str]:
        """The globals that it reads, and that only the script's `__main__` part sets."""
        assert self.file
        bound: dict[bool, set[str]] = {True: set(), False: set()}
        for statement in self.file.tree.body:
            bound[_is_main_guard(statement)].update(_bound(statement))
        return sorted((bound[True] - bound[False]) & {*_globals_read(_compiled(definition))})

    def registered_as(self, name: str) -> set[str]:
        """The names in the calls that register something as `name`."""
        calls = (n for n in (self.file.nodes if self.file else ()) if isinstance(n, ast.Call))
        given = (list(ast.walk(call)) for call in calls if "register" in ast.unparse(call.func))
        return _names(n for nodes in given if name in map(_constant, nodes) for n in nodes)

    def faults(self, names: Iterable[str], imported: bool) -> list[SourceFinding]:
        """What breaks in those definitions and all that they use, or on importing the file."""
        files = list(self._ported.flow.files.values())
        tops = [(file, node) for file in files for node in file.tree.body]
        running: list[tuple[SourceFile, ast.stmt]] = [
            (file, node)
            for file, node in tops
            if (imported or file is not self.file) and isinstance(node, ast.Import | ast.ImportFrom)
        ]
        wanted = set(names)
        while used := [
            (file, node)
            for file, node in tops
            if getattr(node, "name", None) in wanted and (file, node) not in running
        ]:
            running += used
            wanted |= _names(each for _, node in used for each in ast.walk(node))
        lines = {(str(file.path), line) for file, node in running for line in _lines(node)}
        unread = {str(path) for path in self._ported.flow.project.unreadable}
        found = (each for each in self._ported.findings if each.breaks and each.file not in unread)
        return sorted(
            (f for f in found if (f.file, f.line) in lines), key=lambda f: (f.file, f.line)
        )

    @cached_property
    def starting_line(self) -> int | None:
        """Where importing the file would begin to train, or to read the command line."""
        tops = self.file.tree.body if self.file else []
        run = (
            node for node in tops if not isinstance(node, Definition) and not _is_main_guard(node)
        )
        return next((call.lineno for node in run for call in self._starts(node, set())), None)

    def _starts(self, code: ast.AST, seen: set[ast.AST]) -> Iterator[ast.Call]:
        flow = self._ported.flow
        for call in (each for each in ast.walk(code) if isinstance(each, ast.Call)):
            functions = flow.of(call.func)
            inner = {each.node for each in only(Function, functions)} - seen
            seen |= inner
            if (
                any(each.name in _STARTING for each in only(Member, functions))
                or getattr(call.func, "attr", "") == "parse_args"
                or any(each.path in _STARTING_FUNCTIONS for each in only(Imported, functions))
                or any(ALGORITHM in each.cls.names for each in only(Instance, flow.of(call)))
                or any(any(self._starts(node, seen)) for node in inner)
            ):
                yield call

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


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)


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


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in _names(ast.walk(node.test))


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    found = (getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes)
    return set(filter(None, found))


def _constant(node: ast.AST) -> object:
    return node.value if isinstance(node, ast.Constant) else None


def _lines(node: ast.stmt) -> range:
    first = [*getattr(node, "decorator_list", ()), node][0]
    return range(first.lineno, (node.end_lineno or node.lineno) + 1)
