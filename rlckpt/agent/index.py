"""One parsed file, with an index of its graph that follows every edit.

A plan asks hundreds of questions, and a walk of the graph costs as much as fifty rules. So the
index starts as what the reader met, and only grows. A node that may have gone stays in it until a
search would answer with that node: only then is the graph walked again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Any

from rlckpt.agent.journal import ABSENT, PLAIN, Journal, edit, plain_edit
from rlckpt.agent.layouts.configs import holds_overrides, is_config
from rlckpt.formats.documents import Document
from rlckpt.formats.graph import Call, Fold, Found, Global, find, substitute

RAY = "ray."


class File:
    def __init__(self, name: str, document: Document, journal: Journal) -> None:
        self.name, self.document, self._journal = name, document, journal
        self._start(document.found)

    def globals(self, wanted: Callable[[Global], object]) -> list[Global]:
        return self._search(lambda: [*filter(wanted, self._found.globals)])

    def calls(self, wanted: Callable[[Call], object]) -> list[Call]:
        return self._search(lambda: [*filter(wanted, self._found.calls)])

    def calls_of(self, name: str) -> list[Call]:
        """Of a class or function, by its bare name."""
        return self._search(
            lambda: [c for c in self._found.calls if type(c.func) is Global and c.func.name == name]
        )

    def dicts(self, key: str, wanted: Callable[[Any], object] = bool) -> list[dict[Any, Any]]:
        """Those that have `key`."""
        return self._search(lambda: [d for d in self._found.dicts if key in d and wanted(d)])

    def texts(self, wanted: Callable[[str], object]) -> list[tuple[dict[Any, Any], Any]]:
        """Ray's classes given as text, as in JSON and msgpack: the dict and key of each."""

        def keys(node: dict[Any, Any]) -> list[Any]:
            texts = ((key, value) for key, value in node.items() if type(value) is str)
            return [key for key, text in texts if text.startswith(RAY) and wanted(text)]

        if not any(map(wanted, self._texts)):
            return []
        holders = self._search(lambda: [*filter(keys, self._found.dicts)])
        return [(node, key) for node in holders for key in keys(node)]

    @property
    def folds(self) -> list[Fold]:
        return self._search(lambda: self._found.folds)

    def record(self, subject: str, key: str, old: Any = ABSENT, new: Any = ABSENT) -> None:
        """`new` has taken the place of `old`. For a node edited in place, give a copy as `old`."""
        if type(old) in PLAIN and type(new) in PLAIN:
            self.document.is_edited = True  # Other values may only have given way to their like.
            self._journal.edits.append((self.name, plain_edit(subject, key, old, new)))
            if type(new) is str and new.startswith(RAY):
                self._learn_text(new)
            return
        self._journal.edits.append((self.name, edit(subject, key, old, new)))
        came, went = type(new) not in PLAIN and new, type(old) not in PLAIN and old
        kept = _top_of(old) & _top_of(new) if came and went else ()
        if went:
            self._maybe_gone.update(self._follow(key, find(old, skip=kept)))
        if came:
            self.include(key, new, kept)
        elif type(new) is str and new.startswith(RAY):
            self._learn_text(new)

    def record_rename(self, subject: str, old: str, new: str) -> None:
        """The graph holds the same nodes after it."""
        self._journal.write_name(self.name, subject, old, new)

    def include(self, key: str, value: Any, known: Collection[int] = ()) -> None:
        """Index a value that now stands under `key`, but for its parts with these ids."""
        found = find(value, skip=known)
        self._maybe_gone.difference_update(self._follow(key, found))
        self._found.extend(found)
        self._learn_names(found)

    def rename(self, node: Global, old: Global, new: Global) -> None:
        self.record_rename("names", old.path, new.path)
        self._journal.names.add(new.path)
        node.module, node.name = new.module, new.name

    def substitute(self, subject: str, swap: Callable[[Any], Any]) -> None:
        """Put `swap(node)` wherever a Call or Global stands."""
        swapped = []

        def watched(node: Any) -> Any:
            if (new := swap(node)) is not node:
                swapped.append((node, new))
            return new

        substitute(self.document.graph, watched)
        for old, new in swapped:
            self.record(subject, old.path, old, new)

    def reindex(self) -> None:
        """After edits that were not recorded."""
        self._start(find(self.document.graph))

    def release(self, is_edited: bool) -> None:
        """Leave the document with a true index, for whichever file holds it next."""
        is_true = not (self._maybe_gone or is_edited)
        self.document.found = self._found if is_true else find(self.document.graph)

    def _start(self, found: Found) -> None:
        self._found, self._maybe_gone, self._texts = found, set[int](), set[str]()
        self._learn_names(found)
        self._journal.rearranged.add(self.name)

    def _learn_names(self, found: Found) -> None:
        values = chain.from_iterable(map(dict.values, found.dicts))
        self._texts.update([text for text in values if type(text) is str and text.startswith(RAY)])
        self._journal.names.update(self._texts, [node.path for node in found.globals])

    def _learn_text(self, name: str) -> None:
        self._texts.add(name)
        self._journal.names.add(name)

    def _follow(self, key: str, found: Found) -> Iterable[int]:
        """Notice a config among what came or went, and give the ids of all that."""
        if found.dicts and (holds_overrides(key) or any(map(is_config, found.dicts))):
            self._journal.rearranged.add(self.name)
        return map(id, chain(found.globals, found.calls, found.dicts, found.folds))

    def _search(self, search: Callable[[], list[Any]]) -> list[Any]:
        if not (nodes := search()):
            return nodes
        distinct = {id(node): node for node in nodes}  # one in two places may be listed twice
        if self._maybe_gone.isdisjoint(distinct):
            return [*distinct.values()]
        self._found, self._maybe_gone = find(self.document.graph), set()
        return search()


def _top_of(value: Any) -> set[int]:
    """The ids of a value and of what it holds. One that is wrapped or copied keeps them all."""
    held = value.state if type(value) is Call else value
    parts = held.values() if type(held) is dict else held if type(held) in (list, tuple) else ()
    return {id(value), *map(id, parts)}
