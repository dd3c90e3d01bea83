"""The keys of results, wherever they are read or named."""

from __future__ import annotations

import ast
import re
from fnmatch import fnmatchcase
from functools import cached_property

from rlckpt.code.file import SourceFile, Span
from rlckpt.code.values import Access, Container, Imported, Text, Value, argument, only
from rlckpt.findings import Kind
from rlckpt.upgrade.port.objects import TABLE, Member, Result
from rlckpt.upgrade.port.work import Work
from rlckpt.upgrade.result_keys import EVALUATED, Moved, Path

_NAMING = ("metric", "time_attr", "checkpoint_score_attribute", "checkpoint_score_attr")
_LISTING = ("stop", "metric_columns", "success_metric")
_POSITIONS = {
    "get_best_result": 0, "get_best_trial": 0, "get_best_config": 0, "get_best_checkpoint": 1,
    "TrialPlateauStopper": 0, "ExperimentPlateauStopper": 0, "add_metric_column": 0,
}  # fmt: skip
_UNMISTAKABLE = ("episode_reward_*", "episode_len_mean", "policy_reward_*", "sampler_results")


def port_results(work: Work) -> None:
    _Results(work).port()


class _Results:
    def __init__(self, work: Work) -> None:
        self.work, self.flow = work, work.flow
        self._own = {
            key
            for _, call in work.each(ast.Call)
            if ast.unparse(call.func).endswith(("report", "reporter"))
            for key in self._reported(call)
        }

    @cached_property
    def _tunes_rllib(self) -> bool:
        return any(self._runs_rllib(call) for _, call in self.work.each(ast.Call))

    def _runs_rllib(self, node: ast.AST) -> bool | None:
        """None unless it starts Tune."""
        if not isinstance(node, ast.Call) or not ast.unparse(node.func).endswith(
            ("Tuner", "tune.run")
        ):
            return None
        return bool(self.work.objects.algorithms(self.flow.of(argument(node, 0, "trainable"))))

    def port(self) -> None:
        owners: dict[Access, list[Value]] = {}
        for value, accesses in self.flow.accesses.items():
            for access in accesses.values():
                owners.setdefault(access, []).append(value)
        for access, values in owners.items():
            if results := only(Result, values):
                self._read(access, results, only(Container, values))
            elif TABLE in values and isinstance(access.key, ast.expr):
                self._named(access.file, access.key, listed=True)
        for file, call in self.work.each(ast.Call):
            self._call(file, call)
        for file, expression in self.work.each(ast.expr):
            self._format(file, expression)
        seen = {access.key for access in owners} | self.work.claimed
        for file, node in self.work.each(ast.Constant):
            if node not in seen:
                self._doubt(file, node)

    def _reported(self, call: ast.Call) -> list[str]:
        dicts = only(Container, self.flow.closure(self.flow.of(argument(call, 0, "metrics"))))
        keys = (key for each in dicts for a in self.flow.accesses[each].values() for key in a.names)
        return [*keys, *(each.arg for each in call.keywords if each.arg)]

    def _followed(self, file: SourceFile, path: Path) -> Moved | None:
        """None where the API stacks of the file's configs disagree on it."""
        stacks = self.work.stacks_of(file) or {"old"}
        moves = {self.work.route.result(path, stack) for stack in sorted(stacks)}
        if len({move.path for move in moves}) > 1:
            common = self.work.route.result(path, "")
            return common if common.path != path else None
        return moves.pop()

    def _steps(self, file: SourceFile, owner: Path, key: str) -> tuple[Path | None, Moved | None]:
        """The keys that now lead from the same dict to the same value."""
        start, end = self._followed(file, owner), self._followed(file, (*owner, key))
        if start is None or start.path is None:
            return (key,), None  # It has been reported where that dict is taken.
        if end is None or end.path is None or end.path[: len(start.path)] != start.path:
            return None, end
        return end.path[len(start.path) :], end

    def _read(self, access: Access, results: list[Result], dicts: list[Container]) -> None:
        file, key = access.file, access.key
        found = {
            (name, *self._steps(file, each.path, name)) for each in results for name in access.names
        }
        changed = [each for each in found if each[1] != (each[0],)]
        if not changed:
            return
        name, steps, move = min(changed, key=str)
        is_reported = name in self._own and any(each.is_tunes for each in results)
        if is_reported and not self._tunes_rllib and all(each.is_tunes for each in results):
            return
        is_removed = getattr(getattr(access.node, "func", None), "attr", "") == "pop" or isinstance(
            getattr(access.node, "ctx", None), ast.Del
        )
        # What was a copy of a section may now be the only one.
        is_shared = (
            is_reported
            or (is_removed and len(steps or ()) == 1)
            or any(self.flow.has(each, name) for each in dicts)
        )
        is_plain = isinstance(key, ast.Constant) or ast.unparse(key).split(".")[-1].isupper()
        is_sure = len({each[:2] for each in found}) == 1 and is_plain and not is_shared
        if move and steps is not None and is_sure and self._rewrite(access, steps):
            summary = f"{name} becomes {'/'.join(steps)}" if steps else f"leave out {name}"
            self.work.say(Kind.CHANGE, file, key, summary, move.release, move.why)
        else:
            self._by_hand(file, key, name, move)

    def _by_hand(self, file: SourceFile, node: ast.AST, name: str, move: Moved | None) -> None:
        cause = (move.release, move.why) if move else (None, "the API stacks name it differently")
        if move and move.path:
            hint = f"where this is Ray's result, read {_subscripts(move.path)}"
            self.work.say(Kind.BLOCKER, file, node, f"the result {name} has moved", *cause, hint)
        else:
            hint = "print a result to see what it holds"
            self.work.say(Kind.BLOCKER, file, node, f"the result {name} may be gone", *cause, hint)

    def _rewrite(self, access: Access, steps: Path) -> bool:
        node, key, editor = access.node, access.key, self.work.editor(access.file)
        quoted = [editor.literal(each, key) for each in steps]
        optional = "".join(f".get({each}, {{}})" for each in quoted[:-1])
        match node:
            case ast.Subscript(value=owner) | ast.Call(func=ast.Attribute(owner)) if not steps:
                editor.replace(node, access.file.span(owner))
            case ast.Subscript():
                editor.replace(key, "][".join(quoted))
            case ast.Call(func=ast.Attribute() as method) if isinstance(key, ast.expr):
                editor.replace(Span(dot := editor.dot(method), dot + 1), f"{optional}.")
                editor.replace(key, quoted[-1])
            case ast.Compare(comparators=[owner]) if steps:
                editor.replace(key, quoted[-1])
                editor.wrap(owner, "", optional)
            case _:
                return False
        return True

    def _call(self, file: SourceFile, call: ast.Call) -> None:
        functions = self.flow.of(call.func)
        names = {each.name for each in only(Member, functions)}
        names |= {e.path.split(".")[-1] for e in only(Imported, functions) if e.path[:4] == "ray."}
        if not names or not self.work.stacks_of(file) | self._analysing(names):
            return
        for experiment in only(Container, self.flow.item(self.flow.of(argument(call, 0)), None)):
            for access in (
                self.flow.accesses[experiment].values() if "run_experiments" in names else ()
            ):
                if access.value and "stop" in access.names:
                    self._named(access.file, access.value, listed=True)
        position = next((_POSITIONS[name] for name in names if name in _POSITIONS), None)
        for node in (argument(call, position), *(argument(call, None, each) for each in _NAMING)):
            if node:
                self._named(file, node)
        for node in filter(None, (argument(call, None, each) for each in _LISTING)):
            self._named(file, node, listed=True)

    def _analysing(self, names: set[str]) -> set[str]:
        """A script that only reads Tune's results builds no config."""
        return names & _POSITIONS.keys()

    def _named(self, file: SourceFile, node: ast.expr, listed: bool = False) -> None:
        """Tune names a nested key as `a/b`."""
        values = self.flow.of(node)
        for each in only(Container, self.flow.closure(values)) * listed:
            if not each.is_dict:
                values |= self.flow.item([each], None)
            for access in self.flow.accesses[each].values() if each.is_dict else ():
                for name in access.names:
                    self._respell(access.file, access.key, name)
        for value in values:
            literal = value if isinstance(value, Text) and value.node else None
            for name in self.flow.texts(frozenset([value])):
                if literal and literal.file and literal.node:
                    self._respell(literal.file, literal.node, name)
                else:
                    self._respell(file, node, name)

    def _respell(self, file: SourceFile, node: ast.AST, name: str) -> None:
        move = self._followed(file, tuple(name.split("/")))
        if node in self.work.claimed or not move or not move.release:
            return None
        self.work.claimed.add(node)
        new, cause = "/".join(move.path or ()), (move.release, move.why)
        runs = (self._runs_rllib(each) for each in file.ancestors(node))
        is_rllibs = next((each for each in runs if each is not None), None)
        if name in self._own and is_rllibs is None and self._tunes_rllib:
            return self._by_hand(file, node, name, move)
        if (name in self._own and not is_rllibs) or new == name:
            return None
        if not new:
            hint = "print a result to see what it holds"
            return self.work.say(
                Kind.BLOCKER, file, node, f"the result {name} is gone", *cause, hint
            )
        editor = self.work.editor(file)
        if isinstance(node, ast.keyword):
            editor.replace(node, f"**{{{editor.literal(new)}: ", file.span(node.value), "}")
        elif isinstance(node, ast.Constant) or len(self.flow.texts(self.flow.of(node))) == 1:
            editor.replace(node, editor.literal(new, node))
        else:
            summary = f"the result {name} has moved"
            return self.work.say(Kind.BLOCKER, file, node, summary, *cause, f"name it {new}")
        return self.work.say(Kind.CHANGE, file, node, f"{name} becomes {new}", *cause)

    def _format(self, file: SourceFile, node: ast.expr) -> None:
        """`table.key`, `"{key}".format(**result)` and `"%(key)s" % result`."""
        match node:
            case ast.Attribute(table, column) if TABLE in self.flow.of(table):
                if (move := self._followed(file, (column,))) and move.release:
                    self._by_hand(file, node, column, move)
            case ast.BinOp(ast.Constant(str(text)), ast.Mod(), given) | ast.Call(
                ast.Attribute(ast.Constant(str(text)), "format"), [], [ast.keyword(None, given)]
            ):
                for result in only(Result, self.flow.of(given)):
                    for name in re.findall(r"[{(](\w+)", text):
                        steps, move = self._steps(file, result.path, name)
                        if steps != (name,):
                            self._by_hand(file, given, name, move)

    def _doubt(self, file: SourceFile, node: ast.Constant) -> None:
        """A key that looks like Ray's, of something that cannot be followed."""
        name, parent = str(node.value), file.parents[node]
        is_key = isinstance(parent, ast.Subscript) or (
            isinstance(parent, ast.Call | ast.keyword) and self._is_looked_up(parent)
        )
        if is_key and name not in self._own and any(fnmatchcase(name, p) for p in _UNMISTAKABLE):
            move = self._followed(file, (name,))
            if move and move.path and move.release:
                hint = f"if this is a result of Ray's, it is now at {'/'.join(move.path)}"
                summary = f"{name} may be a result that has moved"
                self.work.say(Kind.NOTE, file, node, summary, move.release, move.why, hint)

    def _is_looked_up(self, parent: ast.Call | ast.keyword) -> bool:
        return getattr(getattr(parent, "func", None), "attr", "") == "get" or (
            getattr(parent, "arg", "") in ("default", "y", *_NAMING)
        )


def _subscripts(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path if key != EVALUATED)
