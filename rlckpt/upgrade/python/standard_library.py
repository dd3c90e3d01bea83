"""Objects of the standard library that differ between Pythons, or between systems."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath, PureWindowsPath

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.by_value import StoredClass, view
from rlckpt.formats.bytecode.code import dotted
from rlckpt.formats.graph import Global, walk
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


def _carry_paths(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """The target is taken to run on this system. `Path` loads on any."""
    name, pure = (
        ("PosixPath", PurePosixPath) if os.name == "nt" else ("WindowsPath", PureWindowsPath)
    )
    for file, node in checkpoint.instances(name):
        if node.path.startswith("pathlib.") and all(type(part) is str for part in node.args):
            old = pure(*node.args)
            node.func, node.args = Global("pathlib", "Path"), (old.as_posix(),)
            yield change(
                f"{name} becomes Path",
                file,
                why=f"a {name} cannot be made on this system",
                old=str(old),
                new=old.as_posix(),
            )
    for index in checkpoint.naming("pathlib._local.") if step.target.python != (3, 13) else ():
        for use in index.of(Global):
            if use.module == "pathlib._local":
                use.module = "pathlib"
                yield tidy("pathlib._local becomes pathlib", index.file)


def _carry_enums(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file, code in all_code(checkpoint) if step.changes_python else ():
        if isinstance(code, StoredClass) and code.is_enum:
            for name, value in list(code.attributes.items()):
                written = (view(node) for node in walk(value))
                is_users = any(
                    each and each.kind == "function" and each.module != "enum" for each in written
                )
                if _ENUM_INTERNALS.fullmatch(str(name)) and not is_users:
                    del code.attributes[name]
                    yield tidy(f"drop the internals of the enum {code.name}", file)


def _check_modules(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    assert step.target.python
    for path, uses in checkpoint.globals.items() if step.changes_python else ():
        lifetime = _LIFETIMES.get(path) or _LIFETIMES.get(path.partition(".")[0])
        if lifetime and not lifetime[0] <= step.target.python < lifetime[1]:
            yield blocker(
                f"Python {dotted(step.target.python)} has no {path}",
                *(file for file, _ in uses),
                hint=f"bind it to code that you can import: --replace {path}=module:attribute",
            )


PATHS = Transform("pathlib", _carry_paths, why="only Python 3.13 keeps the classes there")
ENUMS = Transform("enum", _carry_enums, why="they differ between Pythons, and are made afresh")
MODULES = Transform("standard-library", _check_modules, why="loading imports it by that name")
