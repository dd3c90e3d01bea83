"""The lines by which the user's scripts register what a checkpoint names.

They often stand in the function that trains, where no import reaches them.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypedDict

from rlckpt.code.excerpt import InseparableError, constant, excerpt
from rlckpt.code.file import SourceFile
from rlckpt.code.project import Project
from rlckpt.upgrade.needs import Need
from rlckpt.upgrade.port.finder import Finder, import_folder, module_name

# By kind of need: Ray's function, and the category in Tune's registry that it fills.
_REGISTERING = {
    "environment": ("register_env", "env_creator"),
    "custom model": ("register_custom_model", "rllib_model"),
    "action distribution": ("register_custom_action_dist", "rllib_action_dist"),
    "preprocessor": ("register_custom_preprocessor", "rllib_preprocessor"),
}
_STARTING = ("init", "build", "build_algo", "from_checkpoint", "train", "fit", "run", "main")
_FROM_THE_USER = ("parse_args", "parse_known_args", "input")


class Registration(TypedDict):
    name: str
    category: str
    place: str
    file: str
    folder: str
    """Where the script's own imports are found."""
    package: str
    source: str
    """Empty if the lines cannot run alone."""
    obstacle: str


def registrations(finder: Finder, needs: Iterable[Need]) -> list[Registration]:
    """A script that trains comes first: one that evaluates may register an environment to watch."""
    project = Project([finder.root])
    return [
        found
        for need in needs
        if need.kind in _REGISTERING
        for path in sorted(finder.quoting(need.name), key=lambda path: "train" not in path.stem)
        if (file := project.read(path))
        for found in _in_file(file, need, finder.root)
    ]


def _in_file(file: SourceFile, need: Need, root: Path) -> Iterator[Registration]:
    function, category = _REGISTERING[need.kind]
    calls = (node for node in file.nodes if isinstance(node, ast.Call))
    for call in calls:
        if ast.unparse(call.func).rpartition(".")[2] != function:
            continue
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if need.name in (constant(file, each) for each in given):
            try:
                source, obstacle = excerpt(file, call, (*_STARTING, *_FROM_THE_USER)), ""
            except (InseparableError, RecursionError) as error:
                source, obstacle = "", str(error)
            yield Registration(
                name=need.name,
                category=category,
                place=f"{file.path.relative_to(root).as_posix()}:{call.lineno}",
                file=str(file.path),
                folder=str(import_folder(file.path)),
                package=module_name(file.path.with_stem("script")).rpartition(".")[0],
                source=source,
                obstacle=obstacle,
            )
