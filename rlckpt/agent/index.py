"""What one file's graph holds, sorted for the rules that look through it.

A plan asks hundreds of times, and a search of the graph costs as much as fifty rules. So each
answer is kept until an edit may have changed it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import Any

from rlckpt.formats.documents import Document
from rlckpt.formats.graph import ATOMS, Call, Global, walk

RAY = "ray."


class Index:
    def __init__(self, file: str, document: Document) -> None:
        self.file, self.document = file, document

    @cached_property
    def nodes(self) -> list[Any]:
        return walk(self.document.graph)

    @cached_property
    def _kinds(self) -> dict[type, list[Any]]:
        kinds = defaultdict(list)
        for node in self.nodes:
            kinds[type(node)].append(node)
        return kinds

    def of(self, kind: type) -> list[Any]:
        return self._kinds[kind]

    @cached_property
    def globals(self) -> dict[str, list[Global]]:
        """By dotted name."""
        found: dict[str, list[Global]] = {}
        for node in self.of(Global):
            found.setdefault(node.path, []).append(node)
        return found

    @cached_property
    def calls(self) -> dict[str, list[Call]]:
        """By the bare name of what is called."""
        found: dict[str, list[Call]] = {}
        for call in self.of(Call):
            if type(call.func) is Global:
                found.setdefault(call.func.name, []).append(call)
        return found

    @property
    def names_as_text(self) -> list[tuple[dict[Any, Any], Any]]:
        """Ray's classes given as text, as in JSON and msgpack: the dict and key of each."""
        return [
            (node, key)
            for node in self.of(dict)
            for key, value in node.items()
            if type(value) is str and value.startswith(RAY)
        ]

    @cached_property
    def names(self) -> str:
        """A quick way to rule a dotted name out. It may keep some that went, and lack numpy's."""
        return " ".join([*self.globals, *_texts(self.of(dict))])

    def forget_names(self) -> None:
        """After classes were renamed where they stand."""
        self._forget("globals", "calls", "names")

    def forget_nodes(self) -> None:
        """After an edit that brought no new copy of the config, and no name but numpy's."""
        self._forget("nodes", "_kinds", "globals", "calls")

    def follow_setting(self, old: Any, new: Any) -> None:
        """After `new` took the place of `old`. A missing one is None."""
        if (added := _names_in(new)) or _names_in(old):
            self.names += added
            self.forget_nodes()

    def _forget(self, *answers: str) -> None:
        for answer in answers:
            vars(self).pop(answer, None)


def _texts(dicts: Iterable[dict[Any, Any]]) -> list[str]:
    values = chain.from_iterable(map(dict.values, dicts))
    return [value for value in values if type(value) is str and value.startswith(RAY)]


def _names_in(value: Any) -> str:
    if type(value) in ATOMS:
        return f" {value}" if type(value) is str and value.startswith(RAY) else ""
    nodes = walk(value) if value else ()
    texts = _texts(node for node in nodes if type(node) is dict)
    paths = (node.path for node in nodes if type(node) is Global)
    return "".join(f" {name}" for name in (*paths, *texts))
