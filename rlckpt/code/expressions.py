"""The values of one file's expressions."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, product

from rlckpt.code.file import SourceFile
from rlckpt.code.flow import INCLUDED, Flow
from rlckpt.code.values import (
    NOTHING,
    Access,
    Call,
    Class,
    Container,
    Function,
    Imported,
    Object,
    Text,
    Value,
    Values,
    only,
)

_COPIERS = {Imported("copy.copy"), Imported("copy.deepcopy")}
_SAME_ELEMENTS = {"list", "tuple", "sorted", "reversed", "iter"}
_AN_ELEMENT = {"next", "max", "min"}
_KEYS = "<keys>"
_LONGEST_TEXT = 200


@dataclass
class Scope:
    """Its own code sees the latest assignments. Code that runs at another time sees them all."""

    node: ast.AST
    outer: Scope | None = None
    current: dict[str, Values] = field(default_factory=dict)
    shared: set[str] = field(default_factory=set)
    """Declared `global` or `nonlocal`."""

    def bind(self, flow: Flow, name: str, values: Values) -> None:
        self.current[name] = values
        flow.put(self._owner(flow, name).node if name in self.shared else self.node, name, values)

    def look_up(self, flow: Flow, name: str) -> Values:
        if name in self.current:
            return self.current[name]
        return flow.global_(self._owner(flow, name).node, name)

    def _owner(self, flow: Flow, name: str) -> Scope:
        scope = self
        while scope.outer and (
            isinstance(scope.node, ast.ClassDef) or not flow.has(scope.node, name)
        ):
            scope = scope.outer
        return scope


class Evaluator:
    def __init__(self, flow: Flow, file: SourceFile) -> None:
        self.flow, self.file = flow, file
        self.scope = Scope(file.tree)

    def function(self, node: ast.Lambda) -> Values:
        raise NotImplementedError

    def evaluate(self, node: ast.expr) -> Values:
        meaning = self.flow.library.meaning
        self.flow.seen[node] = values = frozenset(
            meaning(each, node, self.file) if isinstance(each, Imported) else each
            for each in self._values(node)
        )
        return values

    def _values(self, node: ast.expr) -> Iterable[Value]:
        match node:
            case ast.Name(id=name):
                return self.scope.look_up(self.flow, name)
            case ast.Constant(value=value):
                return [Text(value, node, self.file)] if isinstance(value, str) else ()
            case ast.Attribute(value=owner, attr=name):
                return self.flow.attribute(self.evaluate(owner), name)
            case ast.Call():
                return self._call(node)
            case ast.Subscript(value=owner, slice=key):
                owners = self.evaluate(owner)
                if isinstance(key, ast.Slice):
                    self.evaluate(key)
                    return owners
                return self._look_up(owners, node, key)
            case ast.Dict(keys=keys, values=values):
                made = frozenset([Container(node, self.file)])
                for each, held in zip(keys, values, strict=True):
                    self._enter(made, node, each, held)
                return made
            case ast.List(elts=elements) | ast.Tuple(elts=elements) | ast.Set(elts=elements):
                made = frozenset([Container(node, self.file)])
                for index, element in enumerate(elements):
                    keys_ = [f"<{index}>"] if isinstance(node, ast.Tuple) else []
                    self.flow.store(made, keys_, self.evaluate(element))
                return made
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                self.evaluate(test)
                return self.evaluate(body) | self.evaluate(orelse)
            case ast.BoolOp(values=values):
                return NOTHING.union(*map(self.evaluate, values))
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                made = frozenset([Container(node, self.file)])
                self.merge(made, self.evaluate(left) | self.evaluate(right))
                return made
            case ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[owner]):
                self._look_up(self.evaluate(owner), node, key)
                return ()
            case ast.NamedExpr(target=target, value=value):
                self.assign(target, values_ := self.evaluate(value), value)
                return values_
            case ast.Lambda():
                return self.function(node)
            case ast.JoinedStr(values=values):
                pieces = [self.flow.texts(self.evaluate(each)) for each in values]
                joined = map("".join, islice(product(*pieces), 4))
                return [Text(text) for text in joined if len(text) < _LONGEST_TEXT]
            case ast.FormattedValue(value=value, format_spec=None) | ast.Await(value=value):
                return self.evaluate(value)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child)
        return ()

    def assign(self, target: ast.expr, values: Values, source: ast.expr | None) -> None:
        match target:
            case ast.Name(id=name):
                self.scope.bind(self.flow, name, values)
            case ast.Attribute(value=owner, attr=name):
                for each in self.evaluate(owner):
                    if isinstance(each, Object | Class):
                        cls = each.cls if isinstance(each, Object) else each
                        self.flow.put(cls.node, name, values)
            case ast.Subscript(value=owner, slice=key):
                owners = self.evaluate(owner)
                self.flow.store(owners, self._access(owners, target, key, source), values)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                self.flow.seen[target] = values
                for index, inner in enumerate(targets):
                    self.assign(inner, self.flow.item(values, f"<{index}>"), None)

    def iterate(self, target: ast.expr, iterable: ast.expr) -> None:
        values = self.evaluate(iterable)
        match target, iterable:
            case ast.Tuple(elts=[key, value]), ast.Call(func=ast.Attribute(owner, "items")):
                self.assign(key, self._keys(self.flow.of(owner)), None)
                self.assign(value, self.flow.item(self.flow.of(owner), None), None)
            case ast.Tuple(elts=[_, value]), ast.Call(func=ast.Name("enumerate"), args=[inner, *_]):
                self.assign(value, self.flow.item(self.flow.of(inner), None), None)
            case _:
                others = [each for each in values if not getattr(each, "is_dict", False)]
                self.assign(target, self.flow.item(others, None) | self._keys(values), None)

    def merge(self, owners: Values, others: Values) -> None:
        for owner in owners:
            self.flow.put(owner, INCLUDED, others - {owner})

    def _keys(self, owners: Values) -> Values:
        return NOTHING.union(*(self.flow.get(each, _KEYS) for each in owners))

    def _access(
        self, owners: Values, node: ast.AST, key: ast.expr | ast.keyword, value: ast.expr | None
    ) -> frozenset[str]:
        if isinstance(key, ast.keyword):
            names = frozenset([key.arg or ""])
        else:
            names = self.flow.texts(self.evaluate(key))
        access = Access(self.file, node, key, value, names)
        for owner in owners:
            self.flow.accesses[owner][access] = access
            if value and isinstance(owner, Container):
                self.flow.put(owner, _KEYS, frozenset(map(Text, names)))
        return names

    def _look_up(self, owners: Values, node: ast.AST, key: ast.expr) -> Values:
        names: Iterable[str | None] = self._access(owners, node, key, None)
        if isinstance(key, ast.Constant) and type(key.value) is int:
            names = [f"<{key.value}>"]
        return NOTHING.union(*(self.flow.item(owners, name) for name in names or [None]))

    def _enter(
        self, owners: Values, node: ast.AST, key: ast.expr | ast.keyword | None, value: ast.expr
    ) -> None:
        if key is None or (isinstance(key, ast.keyword) and key.arg is None):
            self.merge(owners, self.evaluate(value))
        else:
            self.flow.store(owners, self._access(owners, node, key, value), self.evaluate(value))

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
    ) -> Values:
        outside = dict(self.scope.current)
        for each in node.generators:
            self.iterate(each.target, each.iter)
            for condition in each.ifs:
                self.evaluate(condition)
        made = frozenset([Container(node, self.file)])
        if isinstance(node, ast.DictComp):
            self.evaluate(node.key)
        element = node.value if isinstance(node, ast.DictComp) else node.elt
        self.flow.store(made, [], self.evaluate(element))
        self.scope.current = outside
        return made

    def _call(self, node: ast.Call) -> Values:
        functions = self.evaluate(node.func)
        arguments = [self.evaluate(each) for each in node.args]
        keywords = {each.arg or "**": self.evaluate(each.value) for each in node.keywords}
        call = Call(node, self.file, arguments, keywords)
        found = set(self.flow.invoke(functions, arguments, keywords))
        if functions & _COPIERS:
            return call.argument(0)
        is_overridden = isinstance(node.func, ast.Attribute) and only(Function, functions)
        for function in () if is_overridden else functions:
            if isinstance(function, Class):
                found.add(Object(function))
                self.flow.invoke(self.flow.attribute([function], "__init__"), arguments, keywords)
                for base in self.flow.foreign_bases(function):
                    found.update(self.flow.library.call(base, call))
            else:
                found.update(self.flow.library.call(function, call))
        if isinstance(node.func, ast.Attribute):
            found |= self._container_method(self.flow.of(node.func.value), node.func.attr, call)
        elif isinstance(node.func, ast.Name) and not functions:
            found |= self._builtin(node.func.id, call)
        return frozenset(found)

    def _container_method(self, owners: Values, name: str, call: Call) -> Values:
        node = call.node
        owners = frozenset(each for each in owners if not isinstance(each, Imported | Object))
        if name == "copy":
            return owners
        if name in ("get", "pop", "setdefault") and node.args:
            if name == "setdefault" and node.args[1:]:
                self._enter(owners, node, *node.args[:2])
            return self._look_up(owners, node, node.args[0]) | call.argument(1)
        if name == "update":
            self.merge(owners, call.argument(0))
            for each in node.keywords:
                self._enter(owners, node, each, each.value)
        elif name in ("append", "add"):
            self.flow.store(owners, [], call.argument(0))
        elif name == "values" and owners:
            return self._list(node, self.flow.item(owners, None))
        return NOTHING

    def _builtin(self, name: str, call: Call) -> Values:
        if name == "dict":
            made = frozenset([Container(call.node, self.file)])
            self.merge(made, call.argument(0))
            for each in call.node.keywords:
                self._enter(made, call.node, each, each.value)
            return made
        if name == "super":
            around = self.scope.outer and self.scope.outer.node
            if isinstance(around, ast.ClassDef):
                bases = NOTHING.union(*map(self.flow.of, around.bases))
                return frozenset(self.flow.instances(bases))
        if name in ("map", "filter"):
            self.flow.invoke(call.argument(0), [self.flow.item(call.argument(1), None)])
        if name in _AN_ELEMENT:
            element = self.flow.item(call.argument(0), None)
            self.flow.invoke(call.keywords.get("key", ()), [element])
            return element
        return call.argument(0) if name in _SAME_ELEMENTS else NOTHING

    def _list(self, call: ast.Call, elements: Values) -> Values:
        made = frozenset([Container(call.func, self.file)])
        self.flow.store(made, [], elements)
        return made
