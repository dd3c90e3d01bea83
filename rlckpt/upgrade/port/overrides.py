"""The user's subclasses of Ray's classes, whose methods the target calls in another way."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from rlckpt.code.file import SourceFile, Span
from rlckpt.code.imports import helper_name
from rlckpt.code.items import parameters
from rlckpt.code.values import Class, Function, Imported, only
from rlckpt.findings import Kind
from rlckpt.releases import Release, resolve
from rlckpt.releases.interface import Interface, Signature
from rlckpt.rules.source import (
    AddBase,
    AddMethod,
    HideProperty,
    NoResult,
    RenameArgument,
    RenameMember,
    SpreadParameter,
)
from rlckpt.upgrade.port.calls import Callee
from rlckpt.upgrade.port.members import renamed_member
from rlckpt.upgrade.port.objects import Instance
from rlckpt.upgrade.port.work import Work


def port_overrides(work: Work) -> None:
    for file, node in work.each(ast.ClassDef):
        if owners := work.ray_bases(file, node):
            _Subclass(work, file, node, owners).port()


def fit_parameters(
    work: Work,
    function: Function,
    called: Signature,
    release: Release,
    why: str,
    known: Collection[str] | None = None,
) -> None:
    """Let a function take what Ray now passes. `known` is what it has had to take so far."""
    node, file, spec = function.node, function.file, function.node.args
    if node in work.claimed or isinstance(node, ast.AsyncFunctionDef):
        return
    work.claimed.add(node)
    own = {each.arg for each in parameters(spec)}
    positional = [*spec.posonlyargs, *spec.args][function.is_method :]
    known = called.positional[: len(positional)] if known is None else known
    new = [name for name in called.names if name not in own and name not in known]
    by_position = [name for name in new if name in called.positional and not spec.vararg]
    if spec.kwarg:
        by_position = [name for name in by_position if name in called.required]
    added = [f"{name}=None" for name in by_position]
    items = work.editor(file).items(node)
    for text in added:
        items.add(text, before=next(iter(spec.kwonlyargs), spec.kwarg))
    if not spec.kwarg and [name for name in new if name not in called.positional]:
        items.add(catch_all := "**_" if "kwargs" in own else "**kwargs")
        added.append(catch_all)
    if added:
        summary = f"{getattr(node, 'name', 'the lambda')} takes {', '.join(added)}"
        work.say(Kind.CHANGE, file, node, summary, release, why)


def _defines(interface: Interface, path: str, method: str) -> bool:
    """The interface leaves out private methods, which a release's names have."""
    release = resolve(str(interface.version))
    classes = (each.rpartition(".") for each in interface.lineage(path))
    is_private = method.startswith("_") and any(
        release.has(module, f"{name}.{method}") for module, _, name in classes
    )
    return is_private or interface.has_member(path, method)


def _declares(cls: ast.ClassDef, name: str) -> bool:
    """Whether its body gives the name a value."""
    given = (each for each in cls.body if getattr(each, "value", each))
    targets = (t for e in given for t in getattr(e, "targets", [getattr(e, "target", e)]))
    return any(getattr(each, "id", getattr(each, "name", "")) == name for each in targets)


class _Subclass:
    def __init__(
        self, work: Work, file: SourceFile, node: ast.ClassDef, owners: list[Instance]
    ) -> None:
        self.work, self.route, self.editor = work, work.route, work.editor(file)
        self.file, self.node, self.owners = file, node, owners
        self.names = frozenset[str]().union(*(each.cls.names for each in owners))
        self.methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]

    def port(self) -> None:
        self._add_bases()
        self._hide_properties()
        self._add_methods()
        for method in self.methods:
            if method.name == "__init__":
                self._constructor(method)
            else:
                self._method(method)

    def _add_bases(self) -> None:
        cls = self.owners[0].cls
        defined = {renamed_member(self.route, cls, each.name)[0] for each in self.methods}
        inherits = any(only(Class, self.work.flow.of(base)) for base in self.node.bases)
        for release, rule in self.route.rules(AddBase):
            lacks = rule.base.rpartition(".")[2] not in self.names
            if rule.cls in self.names and rule.method in defined and lacks:
                self.owners += only(Instance, self.work.objects.instance(Imported(rule.base)))
                if inherits and self._inherited(rule.method):
                    continue
                imports, home = self.work.imports(self.file), self.route.after.home
                known = (e.path for e in imports.bindings if home(e.path) == home(rule.base))
                name = imports.name_for(next(known, rule.base), self.node)
                self.editor.items(self.node).add(name, before=next(iter(self.node.keywords), None))
                summary = f"{self.node.name} derives from {name} too"
                self.work.say(Kind.CHANGE, self.file, self.node, summary, release, rule.why)

    def _add_methods(self) -> None:
        lineage = self.work.flow.lineage(Class(self.node, self.file))
        for release, rule in self.route.rules(AddMethod):
            name = helper_name(rule.source)
            is_needed = any(each.name == rule.beside for each in self.methods)
            is_there = any(_declares(each.node, name) for each in lineage)
            if rule.cls in self.names and is_needed and not is_there:
                self.editor.prepend(self.node, *rule.source.replace("    ", "\t").splitlines())
                summary, say = f"{self.node.name} gains {name}", self.work.say
                say(Kind.CHANGE, self.file, self.node, summary, release, rule.why, breaks=False)

    def _hide_properties(self) -> None:
        flow, cls = self.work.flow, Class(self.node, self.file)

        def sets(each: Class, name: str) -> bool:
            return any(flow.has(base.node, name) for base in flow.lineage(each))

        for release, rule in self.route.rules(HideProperty):
            own, *above = flow.lineage(cls)
            is_hidden = any(_declares(each.node, rule.name) for each in (own, *above)) or any(
                self.work.ray_bases(each.file, each.node) and sets(each, rule.name)
                for each in above
            )
            if rule.cls in self.names and sets(cls, rule.name) and not is_hidden:
                line = f"{rule.name} = None  # Hides the read-only property of {rule.cls}."
                self.editor.prepend(self.node, line)
                summary = f"{self.node.name} declares {rule.name}"
                self.work.say(Kind.CHANGE, self.file, self.node, summary, release, rule.why)

    def _inherited(self, method: str) -> bool:
        above = self.work.flow.lineage(Class(self.node, self.file))[1:]
        return any(self.work.flow.has(c.node, n) for c in above for n in (method, f"_{method}"))

    def _method(self, method: ast.FunctionDef) -> None:
        name = method.name
        for owner in self.owners:
            new, cause = renamed_member(self.route, owner.cls, method.name)
            if cause and name != new and new not in [each.name for each in self.methods]:
                self.editor.rename(method, name := new)
                self.work.say(
                    Kind.CHANGE, self.file, method, f"{method.name} becomes {new}", *cause
                )
        old = [Callee.of_method(self.route, owner, method.name) for owner in self.owners]
        new_ones = [Callee.of_method(self.route, owner, name) for owner in self.owners]
        before = next((each.before for each in old if each.before), None)
        callee = next((each for each in new_ones if each.after), None)
        self._check_decorators(method, name)
        self._check_result(method)
        if callee and callee.after and (before or name != method.name or not callee.paths[0]):
            self._fit(method, callee, callee.after, before)
        elif before and not self._exists(name):
            self._no_longer_called(method)

    def _exists(self, name: str) -> bool:
        paths = [each.cls.after for each in self.owners]
        return None in paths or any(self.route.after.has_member(p or "", name) for p in paths)

    def _check_result(self, method: ast.FunctionDef) -> None:
        if "new" not in self.work.stacks_of(self.file):
            return
        for release, rule in self.route.rules(NoResult):
            applies = rule.cls in self.names and rule.method == method.name
            if applies and self._has_result(method, release, rule.why):
                summary = f"{method.name} may no longer return a result"
                self.work.say(
                    Kind.BLOCKER, self.file, method, summary, release, rule.why, rule.hint
                )

    def _has_result(self, method: ast.FunctionDef, release: Release, why: str) -> bool:
        """After taking out each `return self.metrics.reduce()`, here or in what it returns.

        One that calls its base's method may only be handing on what that returns.
        """
        if any(getattr(each, "attr", None) == method.name for each in ast.walk(method)):
            return False
        own, found = {f"self.{each.name}": each for each in self.methods}, False
        followed = [method]
        for each in followed:
            for node in self._returns(each):
                called = ast.unparse(getattr(node.value, "func", node))
                if ast.unparse(node) == "return self.metrics.reduce()":
                    self.editor.replace(node, "return")
                    self.work.say(Kind.CHANGE, self.file, node, "return nothing", release, why)
                elif called in own:
                    followed += [own[called]] * (own[called] not in followed)
                else:
                    found |= ast.unparse(node) not in ("return", "return None")
        return found

    def _returns(self, method: ast.FunctionDef) -> Iterator[ast.Return]:
        """Without those of the functions in it."""
        for node in ast.walk(method):
            above = (
                each for each in self.file.ancestors(node) if isinstance(each, ast.FunctionDef)
            )
            if isinstance(node, ast.Return) and next(above) is method:
                yield node

    def _check_decorators(self, method: ast.FunctionDef, name: str) -> None:
        """`@override(Base)` raises unless the base has such a method."""
        for decorator in method.decorator_list:
            match decorator:
                case ast.Call(func=ast.Name(id="override"), args=[base]):
                    for each in only(Instance, self.work.flow.instances(self.work.flow.of(base))):
                        self._check_override(decorator, each, method.name, name)

    def _check_override(self, decorator: ast.expr, base: Instance, old: str, new: str) -> None:
        before, after = base.cls.before or "", base.cls.after
        had = _defines(self.route.before, before, old)
        if after and had and not _defines(self.route.after, after, new):
            span = self.file.span(decorator)
            lines = Span(self.file.line_start(span.start), self.file.next_line(span.end))
            if "#" not in self.file.source(lines):
                self.editor.replace(lines)
                release = self.route.last_change(base.cls.paths, lambda i, p: _defines(i, p, old))
                why = "that class no longer has the method"
                self.work.say(Kind.CHANGE, self.file, decorator, "drop @override", release, why)

    def _fit(
        self, method: ast.FunctionDef, callee: Callee, after: Signature, before: Signature | None
    ) -> None:
        """With no `before`, the method was not Ray's own, and its parameters stand for that."""
        stars = method.args.vararg, method.args.kwarg
        own = {each: given for each, given in parameters(method.args).items() if each not in stars}
        names = " ".join(each.arg for each in list(own)[1:])
        before = before or Signature.parse(f"({names})")
        renames = {}
        for release, rule in callee.rules(self.route, RenameArgument):
            if rule.name in before.names:
                renames[rule.name] = rule.to
            for each in own:
                if each.arg == rule.name and self._rename(method, each, rule.to):
                    summary = f"the parameter {rule.name} becomes {rule.to}"
                    cause = release, rule.why
                    self.work.say(
                        Kind.CHANGE, self.file, each, summary, *cause, breaks=not rule.lingers
                    )
        if before == after or not after.names:
            return

        def differs(interface: Interface, path: str) -> bool:
            return interface.signature(path, callee.method) != after

        release, why = self.route.last_change(callee.paths, differs), "Ray calls it in another way"
        is_method = not any(ast.unparse(each) == "staticmethod" for each in method.decorator_list)
        known = {*before.names, *renames.values(), *after.positional[: bool(before.positional)]}
        fit_parameters(
            self.work, Function(method, self.file, is_method), after, release, why, known
        )
        unpassed = set(before.names) - {*after.names, *renames, *before.positional[:1]}
        for each, default in own.items():
            if each.arg in unpassed and default is None:
                self._unpassed(method, each, release, why)

    def _unpassed(
        self, method: ast.FunctionDef, parameter: ast.arg, release: Release, why: str
    ) -> None:
        """A parameter that Ray no longer passes. None will do where the method only hands it on."""
        uses = [n for n in ast.walk(method) if isinstance(n, ast.Name) and n.id == parameter.arg]
        is_handed_on = all(isinstance(self.file.parents[n], ast.Call | ast.keyword) for n in uses)
        if is_handed_on and parameter in (method.args.args[-1], *method.args.kwonlyargs):
            self.editor.wrap(parameter, "", " = None" if parameter.annotation else "=None")
            summary = f"{parameter.arg} becomes optional"
            self.work.say(Kind.CHANGE, self.file, parameter, summary, release, why)
        else:
            summary, hint = f"{method.name} is no longer given {parameter.arg}", "do without it"
            self.work.say(Kind.BLOCKER, self.file, parameter, summary, release, why, hint)

    def _rename(self, method: ast.FunctionDef, parameter: ast.arg, new: str) -> bool:
        names = [each for each in ast.walk(method) if isinstance(each, ast.Name | ast.arg)]
        uses = [each for each in names if getattr(each, "id", None) == parameter.arg]
        spelt = [getattr(each, "id", None) or getattr(each, "arg", None) for each in names]
        if new in (each.arg for each in parameters(method.args)):
            return False
        self.editor.rename(parameter, new)
        if new not in spelt and spelt.count(parameter.arg) == len(uses) + 1:
            for each in uses:
                self.editor.rename(each, new)
        elif uses:  # The new name is taken, or the old one is shadowed, so the body keeps its own.
            first = method.body[bool(ast.get_docstring(method))]
            start = self.file.span(first).start
            joint = f"\n{self.file.indent(start)}" if self.file.begins_line(start) else "; "
            self.editor.insert(start, f"{parameter.arg} = {new}{joint}")
        return True

    def _no_longer_called(self, method: ast.FunctionDef) -> None:
        name = method.name
        owner = next(
            o for o in self.owners if self.route.before.has_member(o.cls.before or "", name)
        )
        path = owner.cls.after or ""
        release = self.route.last_change(
            owner.cls.paths, lambda interface, cls: interface.has_member(cls, name)
        )
        hint = self.route.removal_hint(self.names, name) or f"see what {path} offers in its place"
        summary = f"Ray no longer calls {name}"
        self.work.say(Kind.BLOCKER, self.file, method, summary, release, "removed", hint)

    def _constructor(self, method: ast.FunctionDef) -> None:
        for release, rule in self.route.rules(SpreadParameter):
            if rule.cls in self.names:
                self._spread(method, release, rule)

    def _spread(self, method: ast.FunctionDef, release: Release, rule: SpreadParameter) -> None:
        """`__init__(self, config)` becomes `__init__(self, **kwargs)`."""
        spec = method.args
        if len(spec.args) < 2 or spec.args[1].arg != rule.name:
            return
        this, parameter = spec.args[:2]
        uses = [n for n in ast.walk(method) if isinstance(n, ast.Name) and n.id == rule.name]
        passed = [use for use in uses if self._passed_up(use)]
        others = [use for use in uses if use not in passed]
        is_plain = len(spec.args) == 2 and not spec.kwonlyargs and len(passed) == 1
        if not is_plain or any(use.lineno <= passed[0].lineno for use in others):
            hint = "take **kwargs and hand them to super().__init__; then read self.model_config"
            summary = f"{self.node.name} is no longer given {rule.name}"
            self.work.say(Kind.BLOCKER, self.file, method, summary, release, rule.why, hint)
            return
        call = self._passed_up(passed[0])
        assert call
        holder = self.file.parents[passed[0]]
        for owner, item in (
            (method, parameter),
            (call, holder if holder is not call else passed[0]),
        ):
            self.editor.items(owner).remove(item)
            if not spec.kwarg:
                self.editor.items(owner).add("**kwargs")
        folded = {r.member.split(".", 1)[1]: r.to for _, r in self.route.rules(RenameMember)}
        for use in others:
            chain = [use, *self.file.ancestors(use)][:3]
            whole = next((each for each in chain[::-1] if ast.unparse(each) in folded), use)
            self.editor.replace(whole, f"{this.arg}.{folded.get(ast.unparse(whole), rule.name)}")
        summary = f"{self.node.name} takes keywords in place of {rule.name}"
        self.work.say(Kind.CHANGE, self.file, method, summary, release, rule.why)

    def _passed_up(self, use: ast.Name) -> ast.Call | None:
        parent = self.file.parents[use]
        call = self.file.parents[parent] if isinstance(parent, ast.keyword) else parent
        is_init = isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "__init__"
        return call if is_init and isinstance(call, ast.Call) else None
