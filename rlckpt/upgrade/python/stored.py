"""Finds, names and swaps the functions and classes that a checkpoint holds by value."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.index import File
from rlckpt.formats.by_value import StoredClass, StoredCode, StoredFunction, view
from rlckpt.formats.bytecode.code import UntranslatableError
from rlckpt.formats.code_objects import helper_name
from rlckpt.formats.graph import Global, find
from rlckpt.formats.values import show

_CODE = "types.CodeType"
_EXTENDED = {"algorithm_class", "callbacks_class"}


def files_with_code(agent: Agent) -> list[File]:
    if not (agent.raw.mentions("cloudpickle.") or agent.raw.mentions(_CODE)):
        return []
    return [file for file in agent.raw.indexed if file.globals(_makes_code)]


def _makes_code(name: Global) -> bool:
    return bool(helper_name(name)) if "cloudpickle" in name.module else name.path == _CODE


def all_code(agent: Agent) -> Iterator[tuple[File, StoredCode]]:
    """Each function and class with its file, methods included."""
    for file in files_with_code(agent):
        yield from ((file, code) for code in map(view, file.calls(view)) if code)


def keyed_code(agent: Agent) -> Iterator[tuple[Any, StoredCode]]:
    """Each function or class that is the value of a key, with that key."""
    for file in files_with_code(agent):
        for node in find(file.document.graph).dicts:
            yield from ((key, code) for key, value in node.items() if (code := view(value)))


def swap_code(file: File, swap: Callable[[StoredCode], Any]) -> None:
    """Put `swap(code)` in the place of each function and class for which that is not None."""

    def swapped(node: Any) -> Any:
        code = view(node)
        replacement = code and swap(code)
        return node if replacement is None else replacement

    file.substitute("code", swapped)


class Names:
    """What `--replace` may call each function and class. Every file has its own copy of one."""

    def __init__(self, agent: Agent) -> None:
        self._keys: dict[Hashable, dict[str, None]] = defaultdict(dict)
        for key, code in keyed_code(agent):
            if isinstance(key, str) and key.isidentifier():
                self._keys[identity(code)][key] = None
        self.owners: dict[str, dict[Hashable, StoredCode]] = defaultdict(dict)
        for _, code in all_code(agent):
            for name in self.of(code):
                self.owners[name][identity(code)] = code

    def of(self, code: StoredCode) -> list[str]:
        """The most natural first. A lambda goes by the setting that holds it."""
        bare = code.name.rpartition(".")[2]
        own = [bare, code.name, f"{code.module}.{code.name}", f"{code.module}:{code.name}"]
        keys = list(self._keys.get(identity(code), ()))
        by_line = f"{re.sub('[<>]', '', bare)}@{code.line}"
        return [*keys, by_line, *own] if bare == "<lambda>" else [*own, *keys, by_line]

    def setting(self, code: StoredCode) -> str:
        """The key that holds it, if any does."""
        return next(iter(self._keys.get(identity(code), ())), "")

    def label(self, code: StoredCode) -> str:
        """A name that means this one alone, if there is one."""
        names = self.of(code)
        by_line = next(name for name in names if "@" in name)
        return next((name for name in names if len(self.owners[name]) <= 1), by_line)

    def hint(self, code: StoredCode) -> str:
        bare = code.name.rpartition(".")[2]
        attribute = bare if bare.isidentifier() else "my_function"
        option = shlex.quote(f"{self.label(code)}=my_module:{attribute}")
        hint = f"put it in a module that you can import, and add --replace {option}"
        if code.module == "__main__" and code.name.isidentifier():
            hint = f"add --source DIR, the folder of the script that defines it; or {hint}"
        if base := self._stock_base(code):
            option = shlex.quote(f"{self.label(code)}={base.module}:{base.name}")
            hint += f"; or do without what it adds to its base: --replace {option}"
        return hint

    def _stock_base(self, code: StoredCode) -> Global | None:
        """The class that it extends, where that one would work in its place."""
        if isinstance(code, StoredClass) and _EXTENDED.intersection(self._keys[identity(code)]):
            match code.bases:
                case [Global() as base] if base.name != "Algorithm":
                    return base
        return None


def describe(code: StoredCode) -> str:
    return f"the {code.kind} {code.name.rpartition('<locals>.')[2]} ({code.place})"


def identity(code: StoredCode) -> Hashable:
    """Equal for the copies of one function, but not for two closures of one factory."""
    captured = ""
    if isinstance(code, StoredFunction):
        with suppress(UntranslatableError):
            captured = show(sorted(code.captured.items(), key=lambda item: str(item[0])))
    return code.kind, code.module, code.name, code.file, code.line, captured
