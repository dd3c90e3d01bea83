"""`--replace NAME=module:attribute`: binds stored code, or a moved name, to importable code."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding
from rlckpt.formats.by_value import StoredCode
from rlckpt.formats.code_objects import helper_name
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import Rule, Step, blocker, change
from rlckpt.upgrade.python.stored import Names, all_code, describe, swap_code

# Keys whose text Ray imports, if it has a dot in it.
_IMPORTED_KEYS = {
    "env", "class", "type", "callbacks", "callbacks_class", "custom_model", "input", "input_",
    "algorithm_class", "algo_class", "policy_class", "module_class", "catalog_class",
    "env_runner_cls", "_learner_class",
}  # fmt: skip


class Replace(Rule):
    def __init__(self, replacements: Mapping[str, str]) -> None:
        super().__init__("replace", "asked for with --replace", ())
        for name, destination in replacements.items():
            parts = destination.replace(":", ".", 1).split(".")
            if not name or not all(part.isidentifier() for part in parts):
                raise RlckptError(
                    f"--replace {name}={destination} names nothing that can be imported",
                    hint="write NAME=module:attribute, or old.package=new.package",
                )
        self.replacements = replacements

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        # Matched before any edit, so that one replacement never feeds another.
        names = Names(checkpoint)
        imported = list(_imported_names(checkpoint))
        swaps: dict[str, dict[StoredCode, Global]] = {}
        # Of two that match, the longer name is the more exact, and comes last to win.
        for name, destination in sorted(self.replacements.items(), key=lambda item: len(item[0])):
            stored = _stored_matches(checkpoint, names, name, destination)
            for file, code in stored:
                bound = swaps.setdefault(file, {})[code] = Global.of(destination)
                yield change(
                    f"{describe(code)} becomes {bound.path}", file, old=code.node, new=bound
                )
            moved = [
                (file, old, new, put)
                for file, old, put in imported
                if (new := _moved(old, name, destination))
            ]
            for file, old, new, put in moved:
                put(new)
                yield change(
                    f"{_text(old)} becomes {_text(new)}", file, old=_text(old), new=_text(new)
                )
            done = any(_moved(old, destination, destination) for _, old, _ in imported)
            if not (stored or moved or done):
                yield blocker(
                    f"--replace {name} matches nothing that the checkpoint holds or imports",
                    hint="rlckpt inspect lists the code that it needs",
                )
        for file, swapped in swaps.items():
            swap_code(checkpoint, file, swapped.get)


def _stored_matches(
    checkpoint: Checkpoint, names: Names, name: str, destination: str
) -> list[tuple[str, StoredCode]]:
    owners = list(names.owners.get(name, {}).values())
    if len(owners) > 1 and "@" not in name:
        labels = " or ".join(sorted({shlex.quote(names.label(code)) for code in owners}))
        raise RlckptError(
            f"--replace {name} could mean {len(owners)} things", hint=f"name {labels}"
        )
    if owners and "." not in destination.replace(":", "."):
        raise RlckptError(
            f"--replace {name}={destination} names a module, but nothing in it",
            hint=f"write {name}={destination}:attribute",
        )
    return (
        [(file, code) for file, code in all_code(checkpoint) if name in names.of(code)]
        if owners
        else []
    )


def _moved(old: Global, name: str, destination: str) -> Global | None:
    """Where `old` is now, if `name` is it, its bare name, or a package or class around it."""
    path, name = _text(old), name.replace(":", ".")
    if name in (path, old.name):
        if not old.name:
            return Global(destination.replace(":", "."), "")
        has_attribute = "." in destination.replace(":", ".")
        return Global.of(destination) if has_attribute else Global(destination, old.name)
    if not path.startswith(name + "."):
        return None
    rest = path.removeprefix(name)
    if len(name) <= len(old.module):
        return Global(destination.replace(":", ".") + old.module.removeprefix(name), old.name)
    outer = Global.of(destination)
    return Global(outer.module, outer.name + rest)


def _text(name: Global) -> str:
    return name.path.rstrip(".")


def _imported_names(checkpoint: Checkpoint) -> Iterator[tuple[str, Global, Any]]:
    """Each name that loading imports: its file, a copy of it, and a function that changes it.

    A module by itself is a Global with an empty name.
    """
    for file, index in checkpoint.indexes.items():
        for node in index.nodes:
            match node:
                case Global(module, name):
                    yield file, Global(module, name), lambda new, node=node: _rename(node, new)
                case Call(func, (str(module),)) if helper_name(func) == "subimport":
                    yield (
                        file,
                        Global(module, ""),
                        (lambda new, node=node: setattr(node, "args", (_text(new),))),
                    )
                case dict():
                    for key in _IMPORTED_KEYS.intersection(node):
                        if isinstance(text := node[key], str) and "." in text:
                            yield (
                                file,
                                Global.of(text),
                                (lambda new, node=node, key=key: node.update({key: _text(new)})),
                            )


def _rename(node: Global, new: Global) -> None:
    node.module, node.name = new.module, new.name
