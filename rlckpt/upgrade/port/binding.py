"""`--source`: binds stored code to its definitions, and examines the code that an agent names."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.findings import Finding
from rlckpt.formats.by_value import StoredClass, StoredCode, StoredFunction, explore
from rlckpt.formats.bytecode.code import UntranslatableError
from rlckpt.formats.graph import Global, walk
from rlckpt.releases import Release, known
from rlckpt.rules import Rule, Step, Transform, blocker, change, loss, note
from rlckpt.store.record import RECORD, history_of
from rlckpt.upgrade.needs import named_code
from rlckpt.upgrade.python.stored import all_code, describe, files_with_code, identity, swap_code

if TYPE_CHECKING:
    from rlckpt.upgrade.port.examined import Examined
    from rlckpt.upgrade.port.finder import Finder

UNPORTED = "unported-code"


class UsersProject:
    """What has been read of it. One serves all the checkpoints of a command."""

    def __init__(self, source: str | os.PathLike[str] | None = None) -> None:
        self.source = Path(source).expanduser() if source else None
        self._examined: dict[Hashable, Examined] = {}
        if self.source:
            _ = self.finder  # Which refuses what is no folder.

    @cached_property
    def finder(self) -> Finder:
        from rlckpt.upgrade.port.finder import Finder

        return Finder(self.source)

    def examined(self, path: Path, source: Release, target: Release, stack: str) -> Examined:
        from rlckpt.upgrade.port.examined import Examined

        key = path, source, target, stack
        if key not in self._examined:
            self._examined[key] = Examined(self.finder.root, *key)
        return self._examined[key]


def examining(project: UsersProject) -> Rule:
    def examine(agent: Agent, step: Step) -> Iterator[Finding]:
        if step.moves or RECORD in agent.raw.sources:
            examination = _Examination(project, agent, step)
            yield from examination.named()
            yield from examination.stored()

    does = "examine your code, and bind stored code to its definitions"
    return Transform("source", examine, does=does, why="its code is imported from your project")


class _Bound(NamedTuple):
    code: StoredCode
    module: str
    why: str

    def name_for(self, code: StoredCode) -> Global | None:
        is_copy = (code.module, code.name) == (self.code.module, self.code.name)
        return Global(self.module, code.name) if is_copy else None


class _Examination:
    def __init__(self, project: UsersProject, agent: Agent, step: Step) -> None:
        self.project, self.agent, self.step = project, agent, step

    @cached_property
    def _written_for(self) -> Release:
        """Migrating a checkpoint does not port its code, so that may be as old as the original."""
        first = Entries(next(iter(history_of(self.agent.raw)), None)).at("source", "ray")
        found = (each for each in known() if str(each) == first)
        return next(found, self.step.source.release)

    @property
    def _is_behind(self) -> bool:
        return self._written_for.minor != self.step.target.release.minor

    def named(self) -> Iterator[Finding]:
        missing = []
        needed = named_code(self.agent)
        for need in needed if needed and self._is_behind else ():
            finder = self.project.finder
            if need.registered:
                paths = finder.registering(need.name)
            else:
                paths = list(filter(None, [finder.module(need.name)]))
            faults = []
            for each in map(self._examined, paths):
                names = each.registered_as(need.name) if need.registered else need.name.split(".")
                if names and (need.registered or each.provides(need.name.split(".")[-1])):
                    faults.append([*self._faults(each, set(names), imported=not need.registered)])
            # Of several scripts that register one name, any may be the one that loads the agent.
            yield from min(faults, key=len, default=())
            if not faults:
                missing.append(need.name)
        if missing:
            yield self._not_examined(missing)

    def stored(self) -> Iterator[Finding]:
        bound: dict[Hashable, _Bound | None] = {}
        findings: list[Finding] = []

        def visit(code: StoredCode) -> list[Any]:
            if not _is_from_a_script(code):
                return code.parts
            if identity(code) not in bound:
                bound[identity(code)] = self._bind(code, findings)
            return [] if bound[identity(code)] else code.parts

        if not any(_is_from_a_script(code) for _, code in all_code(self.agent)):
            return
        files = files_with_code(self.agent)
        explore([file.document.graph for file in files], visit)
        yield from findings
        for each in filter(None, bound.values()):
            for file in files:
                swap_code(file, each.name_for)
            summary = f"{describe(each.code)} becomes {each.module}.{each.code.name}"
            yield change(summary, name="replace", why=each.why)

    def _bind(self, code: StoredCode, findings: list[Finding]) -> _Bound | None:
        """None unless it needs a name in its place, and can have one."""
        found = self._defining(code)
        definition = found and found.definition(code.name)
        if found and definition and not self.project.source:
            # The current folder may be another project's, with a script of the same name.
            definition = definition if found.resembles(definition, _code_objects(code)) else None
        if not (found and found.file and definition):
            findings += [self._not_examined([code.name])] * self._is_behind
            return None
        faults = list(self._faults(found, {code.name}, imported=False))
        is_stale = bool(faults) or (
            self._is_behind and found.has_been_ported(definition, _code_objects(code))
        )
        if not is_stale and not self._cannot_be_carried(code):
            return None
        file, module = self._shown(found.file.path), self._module_name(found.file.path)
        why = "its stored code is for the old Ray" if is_stale else "it cannot be carried as stored"
        if not self.project.source:
            summary = f"{describe(code)} must be bound to its definition in {file}"
            findings += [*faults, loss(summary, name=UNPORTED, why=why, hint="add --source .")]
        elif not found.is_importable(definition):
            summary = f"{code.name} cannot be imported from {file}:{definition.lineno}"
            findings.append(blocker(summary, why=why, hint="define it at the top of the file"))
        elif found.starting_line:
            summary = (
                f"importing {code.name} would start the script, at {file}:{found.starting_line}"
            )
            hint = 'put that line and those after it under `if __name__ == "__main__":`'
            findings.append(blocker(summary, why=f"{why}, so it has to be imported", hint=hint))
        elif unset := found.unset_on_import(definition):
            summary = f"{code.name} reads {unset[0]}, which importing {file} does not set"
            hint = "set it at the top of the file, or pass it in the config"
            findings.append(blocker(summary, why=f"{why}, so it has to be imported", hint=hint))
        elif not module.replace(".", "_").isidentifier() or module in sys.stdlib_module_names:
            findings.append(blocker(f"{file} cannot be imported", why=why, hint="rename the file"))
        else:
            findings += self._faults(found, {code.name}, imported=True)
            return _Bound(code, module, why)
        return None

    def _defining(self, code: StoredCode) -> Examined | None:
        """Of several files with such a name in them, only the one that it was stored from."""
        paths = self.project.finder.defining(code.name)
        same = [path for path in paths if path.name == PureWindowsPath(code.file or "").name]
        chosen = same or (paths if self.project.source else [])
        chosen = [path for path in chosen if len(path.parts) == min(len(p.parts) for p in chosen)]
        return self._examined(chosen[0]) if len(chosen) == 1 else None

    def _cannot_be_carried(self, code: StoredCode) -> bool:
        step = self.step
        names = (node for node in walk(code.node) if isinstance(node, Global))
        rays = (name for name in names if name.module.startswith("ray.") and step.changes_ray)
        # What only rebuilds stored code is brought up to date by the Python steps.
        used = (name for name in rays if not name.module.startswith("ray.cloudpickle."))
        if not all(step.target.release.has(name.module, name.name) for name in used):
            return True
        if isinstance(code, StoredClass):
            return step.changes_python and bool(code.methods)
        return step.changes_python and code.source(step.source.python) is None

    def _faults(self, examined: Examined, names: set[str], imported: bool) -> Iterator[Finding]:
        for fault in examined.faults(names, imported):
            summary = f"{self._shown(Path(fault.file))}:{fault.line}: {fault.summary}"
            why = f"this code breaks on Ray {self.step.target.release.minor}"
            yield loss(summary, name=UNPORTED, why=why, hint=fault.hint or self._porting())

    def _not_examined(self, names: list[str]) -> Finding:
        hint = None if self.project.source else "name your project's folder with --source"
        why = f"{self.project.source or 'the current folder'} has no single readable definition"
        return note(f"not examined: {', '.join(names)}", name="not-examined", why=why, hint=hint)

    def _porting(self) -> str:
        releases = ["--from", str(self._written_for), "--to", str(self.step.target.release)]
        return shlex.join(["rlckpt", "port", str(self.project.source or "."), *releases, "--write"])

    def _examined(self, path: Path) -> Examined:
        return self.project.examined(
            path, self._written_for, self.step.target.release, self.agent.stack
        )

    def _module_name(self, path: Path) -> str:
        from rlckpt.upgrade.port.finder import module_name

        return module_name(path)

    def _shown(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.project.finder.root)).as_posix()


def _is_from_a_script(code: StoredCode) -> bool:
    """Whether it has a definition there that could be imported, as a lambda has not."""
    return code.module == "__main__" and code.name.isidentifier()


def _code_objects(code: StoredCode) -> list[Any]:
    functions = code.methods if isinstance(code, StoredClass) else [code]
    found = []
    for function in functions:
        with suppress(UntranslatableError):
            if isinstance(function, StoredFunction) and function.home == code.module:
                found.append(function.code)
    return found
