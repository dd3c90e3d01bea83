"""The user's functions are compiled again for the target's Python. Other stored code blocks."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.index import File
from rlckpt.agent.secrets_in_code import display_source
from rlckpt.findings import Finding
from rlckpt.formats.by_value import StoredClass, StoredCode, StoredFunction, explore
from rlckpt.formats.bytecode.code import Code, UntranslatableError
from rlckpt.formats.code_objects import is_code, read_code
from rlckpt.formats.graph import Global, walk
from rlckpt.rules import Platform, Step, Transform, blocker, change
from rlckpt.upgrade.python.ray_code import is_policy_template
from rlckpt.upgrade.python.stored import Names, all_code, describe, files_with_code

CONVERTED_CODE = "converted_code"
"""The module that a conversion's code claims. None exists, so Ray goes on storing it by value."""


class NoInterpreterError(Exception):
    """The target's Python, which does the compiling, is not installed."""

    def finding(self, target: Platform, file: str) -> Finding:
        return blocker(
            f"Python {target.python_name} is not installed",
            file,
            name="interpreter",
            why="it takes that Python to compile the stored functions for it",
            hint=f"uv python install {target.python_name}, or name one with --python PATH",
        )


def compile_for(target: Platform, function: ast.FunctionDef, like: Code) -> Code:
    from rlckpt.formats.bytecode.compiler import compile_function, find_interpreter

    assert target.python
    interpreter = target.interpreter or find_interpreter(target.python)
    if interpreter is None:
        raise NoInterpreterError
    return compile_function(function, like, target.python, interpreter)


class _Translation:
    def __init__(self, agent: Agent, step: Step) -> None:
        self.agent, self.step = agent, step
        self.findings: list[Finding] = []

    @cached_property
    def names(self) -> Names:
        return Names(self.agent)

    def carry_file(self, file: File) -> list[Finding]:
        self.findings = []
        explore([file.document.graph], lambda code: self._carry(code, file))
        is_blocked = any(finding.blocks for finding in self.findings)
        if not is_blocked and not all(map(self._fits, file.calls(is_code))):
            summary = f"{file.name} holds bytecode of another Python outside any function"
            hint = "keep the Python that wrote it, with --python"
            self.findings.append(blocker(summary, file.name, hint=hint))
        return self.findings

    def _carry(self, code: StoredCode, file: File) -> list[Any]:
        """Returns what to go on to: nothing, where the user has to replace the whole."""
        target = self.step.target
        if tie := self._tie_to_old_ray(code):
            self._block(code, file, f"Ray {target.release.minor}", tie)
            return []
        try:
            if isinstance(code, StoredFunction) and not self._runs_as_it_is(code):
                self._translate(code, file)
            elif isinstance(code, StoredClass) and not self._can_follow(code):
                raise UntranslatableError("a class with methods is not translated")
        except NoInterpreterError as error:
            self.findings.append(error.finding(target, file.name))
        except UntranslatableError as error:
            self._block(code, file, f"Python {target.python_name}", str(error))
            return []
        return code.parts

    def _tie_to_old_ray(self, code: StoredCode) -> str | None:
        if not self.step.changes_ray:
            return None
        if is_policy_template(code):
            return "it is built from the old Ray's policy template"
        # Its globals and defaults may hold anything, such as a config that no rule knows as one.
        for node in walk(code.node):
            if isinstance(node, Global) and self.step.target.release.lacks(node.module, node.name):
                return f"it holds {node.path}, which is gone"
        return None

    def _block(self, code: StoredCode, file: File, where: str, reason: str) -> None:
        summary = f"{describe(code)} cannot be carried to {where}"
        why = f"it is stored as bytecode, and {reason}"
        self.findings.append(blocker(summary, file.name, why=why, hint=self.names.hint(code)))

    def _can_follow(self, stored: StoredClass) -> bool:
        return stored.module == CONVERTED_CODE or all(map(self._runs_as_it_is, stored.methods))

    def _recompile(self, function: StoredFunction, file: File) -> bool:
        """What a conversion to the new stack brought along is compiled from its source again."""
        from rlckpt.upgrade.new_stack.embedding import code_for

        if not (code := code_for(function.name, function.code, self.step.target)):
            return False
        if code.arguments()[:7] != function.code.arguments()[:7]:
            before = function.node.args
            function.set_code(code)
            file.record("code", function.name, before, function.node)
            summary = f"compile the code from --stack new for Python {self.step.target.python_name}"
            self.findings.append(change(summary, file.name))
        return True

    def _translate(self, function: StoredFunction, file: File) -> None:
        if function.home == CONVERTED_CODE and self._recompile(function, file):
            return
        source, target = self.step.source, self.step.target
        text = display_source(function, self.names.setting(function), source.python)
        before = (function.node.args, function.attributes.get("__closure__"))
        function.set_code(compile_for(target, function.tree(source.python), function.code))
        file.record("code", function.name, before, function.node)
        summary = f"compile {describe(function)} for Python {target.python_name}"
        self.findings.append(replace(change(summary, file.name), new=text))

    def _runs_as_it_is(self, function: StoredFunction) -> bool:
        # Where code reads the same in 3.8 and 3.9, nothing tells them apart, and both run it.
        twins = {self.step.source.python, self.step.target.python} == {(3, 8), (3, 9)}
        return (twins or not self.step.changes_python) and self._fits(function.node.args[0])

    def _fits(self, node: Any) -> bool:
        assert self.step.target.python
        try:
            return read_code(node).is_for(self.step.target.python)
        except UntranslatableError:
            return False


def _carry_bytecode(agent: Agent, step: Step) -> Iterator[Finding]:
    translation = _Translation(agent, step)
    for file in files_with_code(agent):
        yield from translation.carry_file(file)


def _drop_annotations(agent: Agent, step: Step) -> None:
    def stale(node: Any) -> bool:
        module = node.module.partition(".")[0] if isinstance(node, Global) else None
        return step.changes_ray and module in ("ray", "gym")

    for file, code in all_code(agent) if step.moves else ():
        annotations = code.attributes.get("__annotations__")
        if not isinstance(annotations, dict) or not annotations:
            continue
        # A class's annotations may declare its fields, so they go only if they hold bytecode.
        if isinstance(code, StoredClass):
            drop = step.changes_python and any(map(is_code, walk(annotations)))
        else:
            drop = step.changes_python or any(map(stale, walk(annotations)))
        if drop:
            Entries(code.attributes, file, "code")["__annotations__"] = {}


ANNOTATIONS = Transform(
    "annotations",
    _drop_annotations,
    does="drop the type annotations of stored code",
    harmless=True,
    why="loading would import what they name, though nothing reads them",
)
BYTECODE = Transform(
    "bytecode",
    _carry_bytecode,
    does="compile stored functions for the target's Python",
    why="bytecode runs only on the Python that made it",
)
