"""From gym to gymnasium: imports, the user's environments, and the loops that step them.

Each `reset` and `step` comes to give gymnasium's values, and each call of one takes gym's from
those, so the code around either stays as it is.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache

from rlckpt.agent.stock_environments import is_stock_environment
from rlckpt.code.file import SourceFile
from rlckpt.code.imports import Binding, helper_name
from rlckpt.code.items import parameters
from rlckpt.code.values import Class, Imported, Object, argument, only
from rlckpt.findings import Kind
from rlckpt.releases import Release
from rlckpt.rules.source import OldEnvironments
from rlckpt.upgrade.port.environment_ids import registered_ids
from rlckpt.upgrade.port.objects import GYM_ENVIRONMENT, Instance
from rlckpt.upgrade.port.work import Work

FOUR_VALUES = """\
def four_values(step):
    # A step of gymnasium's, as gym gave it.
    observation, reward, terminated, truncated, info = step
    return observation, reward, terminated or truncated, info
"""
FIVE_VALUES = """\
def five_values(step):
    # A step of gym's, as gymnasium gives it.
    observation, reward, done, info = step
    truncated = {"__all__": False} if isinstance(done, dict) else False
    return observation, reward, done, truncated, info
"""


def port_gym(work: Work) -> None:
    for release, rule in work.route.rules(OldEnvironments, earlier_too=bool(work.route.hops)):
        _Gym(work, release, rule).port()


class _Gym:
    def __init__(self, work: Work, release: Release, rule: OldEnvironments) -> None:
        self.work, self.flow, self.release, self.rule = work, work.flow, release, rule
        self.is_from_before = work.route.source < release
        self.is_old_class = cache(self._is_old_class)
        self.is_old_file = cache(self._is_old_file)
        self.keeps_gym = cache(self._keeps_gym)
        self.imports_gym = any(self._bindings(file, "gym") for file in self.flow.files.values())

    def port(self) -> None:
        for file in self.flow.files.values():
            if not self.keeps_gym(file):
                for binding in self._bindings(file, "gym"):
                    self._import(file, binding)
        for file, cls in self.work.each(ast.ClassDef):
            if self.is_old_class(Class(cls, file)):
                self._class(Class(cls, file))
        for file, call in self.work.each(ast.Call):
            if not self.keeps_gym(file):
                self._call(file, call)
        for file, node in self.work.each(ast.Attribute):
            for each in only(Imported, self.flow.of(node)) * (not self.keeps_gym(file)):
                self._check_name(file, node, each.path)

    def _say(
        self, kind: Kind, file: SourceFile, node: ast.AST, summary: str, hint: str | None = None
    ) -> None:
        breaks = self.is_from_before or self.is_old_file(file)
        self.work.say(kind, file, node, summary, self.release, self.rule.why, hint, breaks)

    def _bindings(self, file: SourceFile, package: str) -> list[Binding]:
        """By what the file said at first."""
        return [
            each
            for each in self.work.imports(file).bindings
            if (getattr(each.statement, "module", "") or each.alias.name).split(".")[0] == package
        ]

    def _keeps_gym(self, file: SourceFile) -> bool:
        """Code that knows gymnasium, or whose Ray did, may have its reason to use gym too."""
        needs_gym = not self.is_from_before and any(map(self._foreign_id, _calls(file)))
        return bool(self._bindings(file, "gym") and self._bindings(file, "gymnasium")) or needs_gym

    def _foreign_id(self, call: ast.Call) -> str | None:
        """One that another package registers with gym."""
        if Imported("gym.make") not in self.flow.of(call.func):
            return None
        ids = self.flow.texts(self.flow.of(argument(call, 0, "id"))) - registered_ids(self.work)
        return min((each for each in ids if not is_stock_environment(each)), default=None)

    def _import(self, file: SourceFile, binding: Binding) -> None:
        old = binding.path
        binding.path = f"gymnasium{old.removeprefix('gym')}"
        if not binding.is_from and not binding.alias.asname:
            binding.path, binding.local = "gymnasium", "gym"
            others = (each for each in self._bindings(file, "gym") if each is not binding)
            binding.dropped = any(
                each.written == binding.written and each.statement in file.tree.body
                for each in others
            )
        self._say(Kind.CHANGE, file, binding.alias, f"{old} becomes {binding.path}")
        self._check_name(file, binding.alias, old)

    def _check_name(self, file: SourceFile, node: ast.AST, path: str) -> None:
        for pattern, hint in self.rule.gone:
            if fnmatchcase(path, pattern):
                self._say(Kind.BLOCKER, file, node, f"gymnasium has no {path[4:]}", hint)

    def _is_old_file(self, file: SourceFile) -> bool:
        """Whether it expects gym's old values of an environment that is not the project's."""
        lengths = {_unpacked(file, call) for call in _calls(file) if _method(call) == "step"}
        is_ported = self._bindings(file, "gymnasium")
        return not is_ported and 5 not in lengths and (4 in lengths or self.is_from_before)

    def _is_old_class(self, cls: Class) -> bool:
        bases = self.flow.foreign_bases(cls)
        made = set(self.flow.instances(bases))
        packages = {each.path.partition(".")[0] for each in bases}
        is_environment = GYM_ENVIRONMENT in made or any(
            each.path.startswith("ray.") and each.path.endswith("Env") for each in bases
        )
        returned = [each.value for step in self._methods(cls, "step") for each in _returns(step)]
        lengths = {len(each.elts) for each in returned if isinstance(each, ast.Tuple)}
        is_new = (
            5 in lengths
            or any(_is_call_of(each, FIVE_VALUES) for each in returned)
            or any("options" in _parameters(each) for each in self._methods(cls, "reset"))
        )
        if not is_environment or is_new or self.keeps_gym(cls.file):
            return False
        return 4 in lengths or (self.is_from_before and "gymnasium" not in packages)

    def _methods(self, cls: Class, name: str) -> Iterator[ast.FunctionDef]:
        for each in self.flow.lineage(cls):
            yield from (m for m in each.node.body if type(m) is ast.FunctionDef and m.name == name)

    def _class(self, cls: Class) -> None:
        """With its bases, which may be plain classes that only lend their methods."""
        for owner in self.flow.lineage(cls):
            for method in owner.node.body:
                if isinstance(method, ast.FunctionDef) and method not in self.work.claimed:
                    if method.name == "reset":
                        self._reset(cls, owner.file, method)
                    elif method.name == "step":
                        self._step(cls, owner.file, method)

    def _results(self, file: SourceFile, method: ast.FunctionDef) -> Iterator[ast.expr]:
        """What it returns, but for what another environment's method already gives anew."""
        self.work.claimed.add(method)
        for value in filter(None, (each.value for each in _returns(method))):
            is_handed_on = isinstance(value, ast.Call) and _method(value) == method.name
            if is_handed_on and self._was_old(file, value):
                self.work.claimed.add(value)
            else:
                yield value

    def _reset(self, cls: Class, file: SourceFile, method: ast.FunctionDef) -> None:
        editor, spec = self.work.editor(file), method.args
        own = _parameters(method)
        used = {each.id for each in ast.walk(method) if isinstance(each, ast.Name)} - own
        added = [f"{name}=None" for name in ("seed", "options") if name not in own]
        if used & {"seed", "options"}:
            added = ["**_"]  # A parameter would hide the name that it uses.
        elif not spec.vararg and not spec.kwonlyargs:
            added.insert(0, "*")
        if not spec.kwarg:
            editor.items(method).add(", ".join(added))
            if "seed=None" in added and any(self._methods(cls, "seed")):
                editor.prepend(method, "if seed is not None:", f"\t{spec.args[0].arg}.seed(seed)")
        for value in self._results(file, method):
            editor.wrap(value, *(("(", "), {}") if type(value) is ast.Tuple else ("", ", {}")))
        self._say(Kind.CHANGE, file, method, "reset takes a seed, and returns an info too")

    def _step(self, cls: Class, file: SourceFile, method: ast.FunctionDef) -> None:
        """Ray took every end for a termination, so the agent learns as it did."""
        editor, bases = self.work.editor(file), self.work.ray_bases(cls.file, cls.node)
        never = editor.literal({"__all__": False} if any(map(_is_multi_agent, bases)) else False)
        for value in self._results(file, method):
            if isinstance(value, ast.Tuple) and len(value.elts) == 4:
                info = value.elts[3]
                comma = file.text.index(",", file.span(value.elts[2]).end, file.span(info).start)
                editor.insert(comma + 1, f" {never},")
            else:
                editor.wrap(value, self.work.helper(file, value, FIVE_VALUES), ")")
        self._say(Kind.CHANGE, file, method, "step also returns truncated")

    def _was_old(self, file: SourceFile, call: ast.expr) -> bool:
        """Whether its method gave gym's values until this port."""
        owners = self.flow.of(getattr(getattr(call, "func", None), "value", None))
        if objects := only(Object, owners):
            return any(self.is_old_class(each.cls) for each in objects)
        is_rays = self.is_from_before and any(map(_is_multi_agent, only(Instance, owners)))
        return (GYM_ENVIRONMENT in owners or is_rays) and self.is_old_file(file)

    def _call(self, file: SourceFile, call: ast.Call) -> None:
        if foreign := self._foreign_id(call):
            hint = "install a release of its package that registers it with gymnasium"
            self._say(Kind.BLOCKER, file, call, f"{foreign} is registered with gym", hint)
        if not isinstance(call.func, ast.Attribute) or call in self.work.claimed:
            return
        owners, parent = self.flow.of(call.func.value), file.parents[call]
        if owners == {GYM_ENVIRONMENT} and self.is_old_file(file):
            self._check_method(file, call)
        is_indexed = _method(call) == "reset" and ast.unparse(parent) == f"{ast.unparse(call)}[0]"
        is_done = _is_call_of(parent, FOUR_VALUES) or (
            is_indexed and not only(Object, owners) and not self.imports_gym
        )
        if _method(call) not in ("reset", "step") or isinstance(parent, ast.Expr) or is_done:
            return
        if not self._was_old(file, call):
            self._doubt(file, call, call.func.value)
        elif _method(call) == "reset":
            self.work.editor(file).wrap(call, "", "[0]")
            self._say(Kind.CHANGE, file, call, "take the observation of what reset returns")
        else:
            self.work.editor(file).wrap(call, self.work.helper(file, call, FOUR_VALUES), ")")
            self._say(Kind.CHANGE, file, call, "take gym's four values of what step returns")

    def _check_method(self, file: SourceFile, call: ast.Call) -> None:
        if _method(call) == "seed":
            self._say(Kind.BLOCKER, file, call, "gymnasium has no seed()", "call reset(seed=)")
        elif _method(call) == "render":
            hint = "choose its mode with make(render_mode=)"
            kind = Kind.BLOCKER if call.args or call.keywords else Kind.NOTE
            self._say(kind, file, call, "render() no longer has a mode of its own", hint)

    def _doubt(self, file: SourceFile, call: ast.Call, owner: ast.expr) -> None:
        looks_old = "env" in ast.unparse(owner).lower() and self.is_old_file(file)
        is_ported = self.is_from_before or self._bindings(file, "gym")
        if looks_old and is_ported and not self.flow.of(owner):
            summary = f"{_method(call)} is called on something that cannot be followed"
            self._say(Kind.NOTE, file, call, summary, self.rule.hint)


def _calls(file: SourceFile) -> list[ast.Call]:
    return [each for each in file.nodes if isinstance(each, ast.Call)]


def _method(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ""


def _is_call_of(node: ast.AST | None, helper: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == helper_name(helper)


def _is_multi_agent(instance: Instance) -> bool:
    return "MultiAgentEnv" in instance.cls.names


def _parameters(method: ast.FunctionDef) -> set[str]:
    return {each.arg for each in parameters(method.args)}


def _unpacked(file: SourceFile, call: ast.Call) -> int:
    """Into how many names its result goes."""
    targets = getattr(file.parents[call], "targets", [None])
    return len(getattr(targets[0], "elts", ()))


def _returns(scope: ast.AST) -> Iterator[ast.Return]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Return):
            yield node
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr):
            yield from _returns(node)
