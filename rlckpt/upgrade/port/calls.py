"""Calls of Ray's functions and methods: their arguments, and what they return."""

from __future__ import annotations

import ast
import fnmatch
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from rlckpt.code.file import SourceFile, Span
from rlckpt.code.flow import Flow
from rlckpt.code.values import Class, Function, Imported, Values, argument, only
from rlckpt.findings import Kind
from rlckpt.releases import Release
from rlckpt.releases.interface import Interface, Signature
from rlckpt.rules.source import (
    DropArgument,
    ExtendCall,
    GatherKeywords,
    RenameArgument,
    ReplaceArgument,
    ServeArgument,
    TrimPath,
    WrapPath,
)
from rlckpt.upgrade.port.keys import literal_of
from rlckpt.upgrade.port.members import renamed_member
from rlckpt.upgrade.port.objects import Instance, Member
from rlckpt.upgrade.port.paths import UNLESS_URI, Form, Paths
from rlckpt.upgrade.port.route import Route
from rlckpt.upgrade.port.work import Work

_Rule = TypeVar("_Rule")


@dataclass(frozen=True)
class Callee:
    subjects: frozenset[str]
    """What a rule may call it."""
    before: Signature | None
    after: Signature | None
    paths: tuple[str | None, str | None]
    method: str | None

    @staticmethod
    def of_method(route: Route, owner: Instance, name: str) -> Callee:
        cls, new = owner.cls, renamed_member(route, owner.cls, name)[0]
        subjects = {f"{each}.{method}" for each in cls.names for method in (name, new)}
        before = route.before.signature(cls.before or "", name)
        after = route.after.signature(cls.after or "", new)
        return Callee(frozenset(subjects), before, after, cls.paths, new)

    @staticmethod
    def of_name(route: Route, path: str) -> Callee:
        new, cls = route.target_path(path), route.class_at(path)
        subjects = {path, new, *(cls.names if cls else ())}
        before, after = route.before.signature(path), route.after.signature(new)
        return Callee(frozenset(subjects), before, after, (path, new), None)

    def rules(
        self, route: Route, kind: type[_Rule], lingering: bool = False
    ) -> Iterator[tuple[Release, _Rule]]:
        """One from before the source counts if it is about an argument that lingers."""
        listed: list[tuple[Release, Any]] = route.rules(kind, lingering or kind is RenameArgument)
        return (each for each in listed if fnmatch.filter(self.subjects, each[1].call))


def port_calls(work: Work) -> None:
    for file, node in work.each(ast.Call):
        functions = work.flow.of(node.func)
        callees = [Callee.of_method(work.route, m.owner, m.name) for m in only(Member, functions)]
        imported = [*only(Imported, functions), *_constructing(work.flow, functions)]
        paths = sorted(each.path for each in imported if each.path[:4] == "ray.")
        callees = callees or [Callee.of_name(work.route, path) for path in paths]
        if callees and node not in work.claimed and not only(Function, functions):
            _Call(work, file, node, max(callees, key=lambda each: len(each.subjects))).port()


def _constructing(flow: Flow, called: Values) -> Iterator[Imported]:
    """The bases whose constructors serve classes of the user's that have none."""
    for cls in only(Class, called):
        has_none = not only(Function, flow.attribute([cls], "__init__"))
        if has_none and len(bases := flow.foreign_bases(cls)) == 1:
            yield bases[0]


def port_literal_paths(work: Work) -> None:
    for release, rule in work.route.rules(TrimPath):
        for file, node in work.each(ast.Constant):
            is_path = isinstance(node.value, str) and re.search(rf"{rule.pattern}\Z", node.value)
            if is_path:
                for end in list(re.finditer(rule.pattern, file.source(node)))[-1:]:
                    start = file.span(node).start
                    work.editor(file).replace(Span(start + end.start(), start + end.end()))
                    work.say(Kind.CHANGE, file, node, "name the folder", release, rule.why)


class _Call:
    def __init__(self, work: Work, file: SourceFile, node: ast.Call, callee: Callee) -> None:
        self.work, self.route, self.editor = work, work.route, work.editor(file)
        self.file, self.node, self.callee = file, node, callee
        self._optional: set[ast.expr] = set()
        """Wrapped paths that may be None."""

    def port(self) -> None:
        for release, gather in self.callee.rules(self.route, GatherKeywords):
            self._gather(release, gather)
            return
        for keyword in self.node.keywords:
            if keyword.arg:
                self._keyword(keyword, keyword.arg)
        for release, wrap in self.callee.rules(self.route, WrapPath, self._has_old_name()):
            self._wrap(release, wrap)
        for path in self._optional:
            self.editor.wrap(path, f"{self.file.source(path)} and ", "")
        for release, extend in self.callee.rules(self.route, ExtendCall):
            self._extend(release, extend)

    def _has_old_name(self) -> bool:
        old = {rule.name for _, rule in self.callee.rules(self.route, RenameArgument)}
        return any(each.arg in old for each in self.node.keywords)

    def _changed(
        self, node: ast.AST, summary: str, release: Release, why: str, breaks: bool = True
    ) -> None:
        self.work.say(Kind.CHANGE, self.file, node, summary, release, why, breaks=breaks)

    def _keyword(self, keyword: ast.keyword, name: str) -> None:
        given = {each.arg for each in self.node.keywords}
        for release, drop in self.callee.rules(self.route, DropArgument):
            if drop.name == name:
                return self._drop(keyword, release, drop)
        for release, serve in self.callee.rules(self.route, ServeArgument):
            if serve.name == name:
                return self._serve(keyword, release, serve)
        for release, rename in self.callee.rules(self.route, RenameArgument):
            if rename.name == name and rename.to not in given:
                self._changed(keyword, f"{name} becomes {rename.to}", release, rename.why)
                name = rename.to
        for release, rule in self.callee.rules(self.route, ReplaceArgument):
            matches = rule.name == name and literal_of(keyword.value) == rule.old
            if matches and not given.intersection(rule.unless):
                self.editor.replace(keyword.value, self.editor.literal(rule.new, keyword.value))
                self._changed(
                    keyword, f"{name} becomes {rule.new!r}", release, rule.why, breaks=False
                )
        if name != keyword.arg:
            return self.editor.rename(keyword, name)
        return self._check(keyword, name)

    def _drop(
        self, keyword: ast.keyword, release: Release, rule: DropArgument | ServeArgument
    ) -> None:
        self.editor.items(self.node).remove(keyword)
        self._changed(keyword, f"drop {rule.name}", release, rule.why)

    def _serve(self, keyword: ast.keyword, release: Release, rule: ServeArgument) -> None:
        if literal_of(keyword.value) is None:
            return self._drop(keyword, release, rule)
        file, node = self.file, self.node
        self.editor.items(node).remove(keyword)
        start, value = self.work.helper(file, node, rule.helper), file.span(keyword.value)
        match file.parents[node]:
            # A long chain of builders reads better with the helper on a line of its own.
            case ast.Assign(targets=[ast.Name() | ast.Attribute() as target]) as statement if (
                node.lineno != node.end_lineno and _has_its_lines(file, statement)
            ):
                whole = file.span(statement)
                call = f"\n{file.indent(whole.start)}{start}{file.source(target)}, "
                self.editor.replace(whole, whole, call, value, ")")
            case _:
                self.editor.replace(node, start, file.span(node), ", ", value, ")")
        return self._changed(keyword, f"{start}) takes over {rule.name}", release, rule.why)

    def _check(self, keyword: ast.keyword, name: str) -> None:
        before, after, method = self.callee.before, self.callee.after, self.callee.method
        if not (before and after) or name not in before.names or name in after.names:
            return
        owners = [each.partition(".")[0] for each in self.callee.subjects]
        hint = self.route.removal_hint(owners, f"{method or '__init__'}({name})")
        if after.takes_any_keyword and name not in after.retired and not hint:
            return

        def takes(interface: Interface, path: str) -> bool:
            signature = interface.signature(path, method)
            return bool(signature and name in signature.names)

        release = self.route.last_change(self.callee.paths, takes)
        called = method or (self.callee.paths[1] or "").rpartition(".")[2]
        hint = hint or f"it takes {', '.join(after.names[:8])}{', ...' * (len(after.names) > 8)}"
        kind = Kind.NOTE if name in after.retired else Kind.BLOCKER
        summary = (
            f"{called}() {'has retired' if name in after.retired else 'no longer takes'} {name}"
        )
        self.work.say(kind, self.file, keyword, summary, release, "removed", hint)

    def _wrap(self, release: Release, rule: WrapPath) -> None:
        positional = self.callee.before.positional if self.callee.before else ()
        position = next((i for i, name in enumerate(positional) if name in rule.names), None)
        node = argument(self.node, position if positional else 0, *rule.names)
        # These have never taken anything but a local folder.
        is_local = self.callee.method == "save" or node is argument(self.node, None, "local_dir")
        for each in _alternatives(node):
            form = Paths(self.work.flow, self.file).form(each)
            if rule.unless:
                is_done = re.search(rule.unless, self.file.source(each))
                if literal_of(each) is not None and not is_done:
                    self._wrap_path(each, release, rule)
            elif form is Form.RELATIVE or (is_local and form is not Form.SETTLED):
                self._wrap_path(each, release, rule)
            elif form is Form.TEXT:
                self.editor.wrap(each, self.work.helper(self.file, each, UNLESS_URI), ")")
                self._changed(each, "a local path becomes absolute", release, rule.why, False)
            elif form is Form.UNKNOWN:
                summary = "this may be a relative path"
                hint = f"if it is one, pass {rule.template.format('PATH')}"
                self.work.say(Kind.NOTE, self.file, each, summary, release, rule.why, hint)

    def _wrap_path(self, node: ast.expr, release: Release, rule: WrapPath) -> None:
        owner = getattr(self.node.func, "value", self.node.func)
        if "{self}" in rule.template and not re.fullmatch(r"[\w.]+", ast.unparse(owner)):
            summary, hint = (
                "this path needs a look",
                f"pass {rule.template.format('PATH', self='algo')}",
            )
            self.work.say(Kind.BLOCKER, self.file, node, summary, release, rule.why, hint)
            return
        template = rule.template.replace(
            "os.", f"{self.work.imports(self.file).name_for('os', node)}."
        )
        text = template.replace('"', self.file.quote(node)).format("\0", self=ast.unparse(owner))
        self.editor.wrap(node, *text.split("\0"))
        is_loading = self.callee.method and not self.callee.method.startswith("save")
        if (
            isinstance(node, ast.Name | ast.Attribute)
            and not is_loading
            and not self.work.flow.of(node)
        ):
            self._optional.add(node)
        summary = f"the path becomes {text.replace(chr(0), '...')}"
        self._changed(node, summary, release, rule.why, breaks=False)

    def _extend(self, release: Release, rule: ExtendCall) -> None:
        parent = self.file.parents[self.node]
        held = {ast.unparse(each) for each in (self.node, *getattr(parent, "targets", ()))}
        is_done = any(
            each.attr == rule.attribute.split(".")[0] and ast.unparse(each.value) in held
            for each in self.file.nodes
            if isinstance(each, ast.Attribute)
            and (each is parent or isinstance(parent, ast.Assign))
        )
        is_shown = isinstance(parent, ast.Expr)
        if not is_done and not is_shown:
            self.editor.wrap(self.node, "", f".{rule.attribute}")
            self._changed(self.node, f"take .{rule.attribute} of the result", release, rule.why)

    def _gather(self, release: Release, rule: GatherKeywords) -> None:
        node = self.node
        if node.args or not node.keywords or argument(node, None, "metrics"):
            return
        items = self.editor.items(node)
        first, last = items.spans[node.keywords[0]], items.spans[node.keywords[-1]]
        if len(node.keywords) == 1 and node.keywords[0].arg is None:
            self.editor.replace(Span(first.start, first.start + 2))
        else:
            self.editor.replace(whole := Span(first.start, last.end), "dict(", whole, ")")
        self._changed(node, "pass the metrics as one dict", release, rule.why)


def _has_its_lines(file: SourceFile, statement: ast.stmt) -> bool:
    start, end = file.span(statement)
    return file.begins_line(start) and not file.text[end : file.next_line(end)].strip()


def _alternatives(node: ast.expr | None) -> list[ast.expr]:
    if isinstance(node, ast.IfExp):
        return [*_alternatives(node.body), *_alternatives(node.orelse)]
    return [node] if node else []
