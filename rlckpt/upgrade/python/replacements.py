"""`--replace NAME=module:attribute`: binds stored code, or a moved name, to importable code."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.index import File
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding
from rlckpt.formats.by_value import StoredCode
from rlckpt.formats.code_objects import helper_name
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import Rule, Step, blocker, change, tidy
from rlckpt.upgrade.python.stored import Names, all_code, describe, swap_code

# Keys whose text Ray imports, if it has a dot in it.
_IMPORTED_KEYS = {
    "env", "class", "type", "callbacks", "callbacks_class", "custom_model", "input", "input_",
    "algorithm_class", "algo_class", "policy_class", "module_class", "catalog_class",
    "env_runner_cls", "_learner_class",
}  # fmt: skip


@dataclass(frozen=True)
class Replace(Rule):
    replacements: Mapping[str, str]
    may_miss: bool = False

    def describe(self) -> str:
        return f"bind {', '.join(self.replacements)} to code that can be imported"

    def __post_init__(self) -> None:
        for name, destination in self.replacements.items():
            parts = destination.replace(":", ".", 1).split(".")
            if not name or not all(part.isidentifier() for part in parts):
                raise RlckptError(
                    f"--replace {name}={destination} names nothing that can be imported",
                    hint="write NAME=module:attribute, or old.package=new.package",
                )

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        # Matched before any edit, so that one replacement never feeds another.
        names = Names(agent)
        imported = list(_imported_names(agent))
        swaps: dict[File, dict[StoredCode, Global]] = {}
        # Of two that match, the longer name is the more exact, and comes last to win.
        for name, destination in sorted(self.replacements.items(), key=lambda item: len(item[0])):
            stored = _stored_matches(agent, names, name, destination)
            for file, code in stored:
                bound = swaps.setdefault(file, {})[code] = Global.of(destination)
                yield change(
                    f"{describe(code)} becomes {bound.path}", file.name, old=code.node, new=bound
                )
            moved = [
                (old, new, put) for old, put in imported if (new := _moved(old, name, destination))
            ]
            for old, new, put in moved:
                put(new)
                yield change(f"{_text(old)} becomes {_text(new)}")
            done = any(_moved(old, destination, destination) for old, _ in imported)
            if not (stored or moved or done or self.may_miss):
                yield blocker(
                    f"--replace {name} matches nothing that the checkpoint holds or imports",
                    hint="rlckpt inspect lists the code that it needs",
                )
        for file, swapped in swaps.items():
            swap_code(file, swapped.get)
        yield tidy(self.describe())


def matching(agent: Agent, replacements: Mapping[str, str]) -> dict[str, str]:
    """Those that concern this agent."""
    stored, imported = Names(agent).owners, [old for old, _ in _imported_names(agent)]
    return {
        name: destination
        for name, destination in replacements.items()
        if name in stored or any(_moved(old, name, destination) for old in imported)
    }


def _stored_matches(
    agent: Agent, names: Names, name: str, destination: str
) -> list[tuple[File, StoredCode]]:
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
        [(file, code) for file, code in all_code(agent) if name in names.of(code)] if owners else []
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


def _imported_names(agent: Agent) -> Iterator[tuple[Global, Callable[[Global], None]]]:
    """A copy of each name that loading imports, with a function that changes it.

    A module by itself is a Global with an empty name.
    """
    for file in agent.raw.indexed:
        for node in file.globals(bool):
            old = Global(node.module, node.name)
            yield old, partial(file.rename, node, old)
        for call in file.calls_of("subimport"):
            match call:
                case Call(func, (str(module),)) if helper_name(func):
                    yield Global(module, ""), partial(_import_instead, file, call)
    for key in sorted(_IMPORTED_KEYS):
        for holder in agent.having(key, "names"):
            if isinstance(text := holder[key], str) and "." in text:
                yield Global.of(text), partial(_name_instead, holder, key)


def _import_instead(file: File, call: Call, new: Global) -> None:
    file.record("names", call.args[0], call.args[0], _text(new))
    call.args = (_text(new),)


def _name_instead(holder: Entries, key: str, new: Global) -> None:
    holder[key] = _text(new)
