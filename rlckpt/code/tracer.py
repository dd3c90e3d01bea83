"""Goes through the statements of a project, and fills the cells of its Flow."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from rlckpt.code.expressions import Evaluator, Scope
from rlckpt.code.file import FunctionNode, SourceFile, UnreadableError
from rlckpt.code.flow import BASES, INCLUDED, RETURNED, Flow
from rlckpt.code.items import parameters
from rlckpt.code.values import (
    NOTHING,
    Class,
    Function,
    Imported,
    Module,
    Value,
    Values,
)

_MOST_ROUNDS = 12


def trace(flow: Flow, files: Iterable[SourceFile]) -> None:
    """`files`, and what they import of the project. What only those import is left unread."""
    flow.files = {file.path: file for file in files}
    seeds = set(flow.files)
    tracers: dict[SourceFile, _Tracer] = {}
    for _ in range(_MOST_ROUNDS):
        flow.changed = False
        for path, file in list(flow.files.items()):
            if file not in tracers:
                tracers[file] = _Tracer(flow, file, path in seeds or path.stem == "__init__")
            try:
                tracers[file].run()
            except RecursionError:
                flow.project.unreadable[path] = UnreadableError("it is nested too deeply")
                del flow.files[path]
        if not flow.changed:
            break


class _Tracer(Evaluator):
    def __init__(self, flow: Flow, file: SourceFile, follows_imports: bool) -> None:
        super().__init__(flow, file)
        self._follows_imports = follows_imports
        self._modules: dict[tuple[str, int], Value] = {}

    def run(self) -> None:
        self.scope = Scope(self.file.tree)
        self._block(self.file.tree.body)

    def _block(self, statements: Sequence[ast.AST]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                values = self.evaluate(value)
                for target in targets:
                    self.assign(target, values, value)
            case ast.AnnAssign(target=target, annotation=annotation, value=value):
                values = self._annotated(annotation)
                self.assign(target, (value and self.evaluate(value)) or values, value)
            case ast.AugAssign(target=target, op=ast.BitOr(), value=value):
                self.merge(self.evaluate(target), self.evaluate(value))
            case ast.Return(value=ast.expr() as value):
                self.flow.put(self.scope.node, RETURNED, self.evaluate(value))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._block(node.decorator_list)
                self.scope.bind(self.flow, node.name, self.function(node))
            case ast.ClassDef():
                self._class(node)
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                self.scope.shared.update(names)
            case ast.If(test=test, body=body, orelse=orelse):
                self.evaluate(test)
                self._branches(body, orelse)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.Try(body=body, handlers=handlers, orelse=orelse, finalbody=last):
                self._branches([*body, *orelse], *([each] for each in handlers))
                self._block(last)
            case ast.withitem(context_expr=value, optional_vars=ast.expr() as target):
                self.assign(target, self.evaluate(value), None)
            case ast.expr():
                self.evaluate(node)
            case _:
                self._block(list(ast.iter_child_nodes(node)))

    def _branches(self, *blocks: Sequence[ast.AST]) -> None:
        start, merged = self.scope.current, dict[str, Values]()
        for block in blocks:
            self.scope.current = dict(start)
            self._block(block)
            for name, values in self.scope.current.items():
                merged[name] = merged[name] | values if name in merged else values
        self.scope.current = merged

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        """Each turn begins with what the last one left, as the round before found it."""
        current = self.scope.current
        if not isinstance(node, ast.While):
            self.iterate(node.target, node.iter)
        for name in self.flow.get(node, "<names>"):
            current[str(name)] = current.get(str(name), NOTHING) | self.flow.get(node, str(name))
        before = dict(current)
        self._branches([node.test, *node.body] if isinstance(node, ast.While) else node.body, [])
        for name, values in self.scope.current.items():
            if values != before.get(name, NOTHING):
                self.flow.put(node, name, values)
                self.flow.put(node, "<names>", frozenset([name]))
        self._block(node.orelse)

    def function(self, node: FunctionNode) -> Values:
        outer = self.scope
        cls = Class(outer.node, self.file) if isinstance(outer.node, ast.ClassDef) else None
        marks = {ast.unparse(each) for each in getattr(node, "decorator_list", ())}
        is_method = bool(cls) and "staticmethod" not in marks
        passed = {}
        for each, default in parameters(node.args).items():
            values = self.flow.get(node, f"<{each.arg}>")
            for base in self.flow.foreign_bases(cls) if cls else ():
                values |= {*self.flow.library.parameter(base, getattr(node, "name", ""), each.arg)}
            annotated = self._annotated(each.annotation)
            passed[each.arg] = (values or annotated) | (
                self.evaluate(default) if default else NOTHING
            )
        if cls and is_method and passed:
            owners = [cls] if "classmethod" in marks else self.flow.instances([cls])
            passed[next(iter(passed))] = frozenset(owners)
        self.flow.put(node, RETURNED, NOTHING)
        self._annotated(getattr(node, "returns", None))
        self.scope = Scope(node, outer)
        for name, values in passed.items():
            self.scope.bind(self.flow, name, values)
        if isinstance(node, ast.Lambda):
            self.flow.put(node, RETURNED, self.evaluate(node.body))
        else:
            self._block(node.body)
        self.scope = outer
        if marks & {"property", "cached_property", "functools.cached_property"}:
            return self.flow.get(node, RETURNED)
        return frozenset([Function(node, self.file, is_method)])

    def _annotated(self, annotation: ast.expr | None) -> Values:
        if annotation is None:
            return NOTHING
        classes = self.evaluate(annotation)
        match annotation:
            case ast.Constant(value=str(name)):
                classes = self.scope.look_up(self.flow, name)
            case ast.Subscript(value=ast.Name(id="Optional"), slice=inner) | ast.BinOp(left=inner):
                classes = self.flow.of(inner)
        return frozenset(self.flow.instances(classes))

    def _class(self, node: ast.ClassDef) -> None:
        self._block([*node.decorator_list, *node.keywords])
        self.flow.put(node, BASES, NOTHING.union(*map(self.evaluate, node.bases)))
        self.scope = Scope(node, outer := self.scope)
        self._block(node.body)
        self.scope = outer
        outer.bind(self.flow, node.name, frozenset([Class(node, self.file)]))

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                local = alias.asname or alias.name.partition(".")[0]
                module = self._module(alias.name if alias.asname else local, 0)
                self.scope.bind(self.flow, local, frozenset([module]))
                self.flow.seen[node] = self.flow.of(node) | {module}
                if isinstance(module, Module):
                    self.flow.include(module.path)
                continue
            module = self._module(node.module or "", node.level)
            self.flow.seen[node] = frozenset([module])
            if alias.name != "*":
                values = self.flow.attribute([module], alias.name)
                self.scope.bind(self.flow, alias.asname or alias.name, values)
            elif isinstance(module, Module):
                self.flow.include(module.path)
                if file := self.flow.files.get(module.path):
                    self.flow.put(self.file.tree, INCLUDED, frozenset([file.tree]))
            elif (node.module or "").partition(".")[0] in self.flow.library.packages:
                self.flow.put(self.file.tree, INCLUDED, frozenset([module]))

    def _module(self, name: str, level: int) -> Value:
        if (name, level) not in self._modules:
            is_foreign = not level and name.partition(".")[0] in self.flow.library.packages
            path = None if is_foreign else self.flow.project.locate(name, self.file.path, level)
            if path and (self._follows_imports or path in self.flow.files):
                self._modules[name, level] = Module(path)
            else:
                self._modules[name, level] = Imported("." * level + name)
        return self._modules[name, level]
