"""Objects of the standard library that differ between Pythons, or between systems."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath, PureWindowsPath

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.findings import Finding
from rlckpt.formats.by_value import StoredClass, view
from rlckpt.formats.bytecode.code import dotted
from rlckpt.formats.graph import Call, Global, walk
from rlckpt.rules import Step, Transform, blocker, change, tidy
from rlckpt.upgrade.python.stored import all_code

# The enum module's own book-keeping, which it makes afresh for each class.
_ENUM_INTERNALS = re.compile(
    r"_[a-z][a-z0-9_]*[a-z]_|__(new|new_member|str|repr|format|r?(or|and|xor)|invert|reduce_ex)__"
)
# Dotted names, with the first Python that has each and the first that no longer does.
_LIFETIMES = {
    "distutils": ((3, 0), (3, 12)),
    "imp": ((3, 0), (3, 12)),
    "zoneinfo": ((3, 9), (4, 0)),
    "graphlib": ((3, 9), (4, 0)),
    "tomllib": ((3, 11), (4, 0)),
    "enum.StrEnum": ((3, 11), (4, 0)),
    "enum.ReprEnum": ((3, 11), (4, 0)),
}


def _carry_paths(agent: Agent, step: Step) -> Iterator[Finding]:
    """The target is taken to run on this system. `Path` loads on any."""
    name, pure = (
        ("PosixPath", PurePosixPath) if os.name == "nt" else ("WindowsPath", PureWindowsPath)
    )

    def portable(stored: Call) -> Call:
        if stored.path.startswith("pathlib.") and all(type(part) is str for part in stored.args):
            return Call(Global("pathlib", "Path"), (pure(*stored.args).as_posix(),))
        return stored

    def public(stored: Global) -> Global | None:
        return Global("pathlib", stored.name) if stored.module == "pathlib._local" else None

    agent.replace_objects(name, portable)
    yield change(f"{name} becomes Path", why=f"a {name} cannot be made on this system")
    for _ in agent.rename(public) if step.target.python != (3, 13) else ():
        yield tidy("pathlib._local becomes pathlib")


def _carry_enums(agent: Agent, step: Step) -> Iterator[Finding]:
    for file, code in all_code(agent) if step.changes_python else ():
        if isinstance(code, StoredClass) and code.is_enum:
            for name, value in list(code.attributes.items()):
                written = (view(node) for node in walk(value))
                is_users = any(
                    each and each.kind == "function" and each.module != "enum" for each in written
                )
                if _ENUM_INTERNALS.fullmatch(str(name)) and not is_users:
                    del Entries(code.attributes, file, "code")[name]
                    yield tidy(f"drop the internals of the enum {code.name}")


def _check_modules(agent: Agent, step: Step) -> Iterator[Finding]:
    assert step.target.python
    for path, files in agent.imports().items() if step.changes_python else ():
        lifetime = _LIFETIMES.get(path) or _LIFETIMES.get(path.partition(".")[0])
        if lifetime and not lifetime[0] <= step.target.python < lifetime[1]:
            yield blocker(
                f"Python {dotted(step.target.python)} has no {path}",
                *files,
                hint=f"bind it to code that you can import: --replace {path}=module:attribute",
            )


PATHS = Transform(
    "pathlib",
    _carry_paths,
    does="store paths so that any system loads them",
    why="only Python 3.13 keeps the classes there",
).naming("pathlib.")
ENUMS = Transform(
    "enum",
    _carry_enums,
    does="drop the internals of stored enums",
    why="they differ between Pythons, and are made afresh",
)
MODULES = Transform(
    "standard-library",
    _check_modules,
    does="refuse a module that the target's Python lacks",
    why="loading imports it by that name",
)
