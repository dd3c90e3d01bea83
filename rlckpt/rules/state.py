"""Rules about everything but settings: classes, files and state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global
from rlckpt.rules.rule import Rule, blocker, change
from rlckpt.rules.step import Step

Edit = Callable[[Checkpoint, Step], Iterable[Finding]]


class MoveClass(Rule):
    """A class, a function or a whole package has a new dotted name."""

    def __init__(self, path: str, *, to: str, why: str = "moved") -> None:
        super().__init__(path, why, [path, f"{path}.*", to, f"{to}.*"])
        self.to = to

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        # All are found before any is moved, in case two files share one.
        indexes = checkpoint.naming(self.name)
        imported = [
            (index.file, path, nodes)
            for index in indexes
            for path, nodes in index.globals.items()
            if self._matches(path)
        ]
        for node in {node for _, _, nodes in imported for node in nodes}:
            self._move(node)
        yield from (self._moved(path, file) for file, path, _ in imported)
        for index in indexes:
            for holder, key in index.names_as_text:
                if self._matches(path := holder[key]):
                    holder[key] = self.followed(path)
                    yield self._moved(path, index.file)
            index.forget_names()

    def refresh(self, checkpoint: Checkpoint, findings: list[Finding]) -> None:
        """`edit` has seen to it."""

    def followed(self, path: str) -> str:
        """What a dotted name is after the move."""
        moved = self.to.replace(":", ".") + path.removeprefix(self.name)
        return moved if self._matches(path) else path

    def _matches(self, path: str) -> bool:
        return path.startswith(self.name) and path[len(self.name) :][:1] in ("", ".")

    def _move(self, node: Global) -> None:
        if len(self.name) <= len(node.module):
            node.module = self.to + node.module.removeprefix(self.name)
        else:
            moved = Global.of(self.to)
            node.module, node.name = moved.module, moved.name + node.path.removeprefix(self.name)

    def _moved(self, path: str, *files: str) -> Finding:
        new = self.followed(path)
        return change(f"{path} becomes {new}", *files, old=Global.of(path), new=Global.of(new))


class MoveFile(Rule):
    """Every file whose name ends in `old` gets the ending `to`. Its format stays."""

    def __init__(self, old: str, *, to: str, why: str) -> None:
        super().__init__(old, why, ())
        self.to = to

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        for name in [name for name in checkpoint.documents if f"/{name}".endswith(f"/{self.name}")]:
            checkpoint.move(name, name.removesuffix(self.name) + self.to)
            yield change(f"rename {self.name} to {self.to}", name, old=self.name, new=self.to)

    def refresh(self, checkpoint: Checkpoint, findings: list[Finding]) -> None:
        """`move` has seen to it."""


class Transform(Rule):
    """Any other edit. The function must yield a finding for whatever it changes."""

    def __init__(self, name: str, function: Edit, *, why: str, covers: Iterable[str] = ()) -> None:
        super().__init__(name, why, covers)
        self.function = function

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterable[Finding]:
        return self.function(checkpoint, step)


class EditData(Transform):
    """A Transform that spares most of a new search of the graph.

    Its findings name every file that it edits. Where it brings in a copy of the config, or names a
    class or function (numpy's aside) other than through `checkpoint.configs`, it calls
    `checkpoint.refresh(file)`.
    """

    def refresh(self, checkpoint: Checkpoint, findings: list[Finding]) -> None:
        for file in {file for finding in findings for file in finding.places}:
            if index := checkpoint.indexes.get(file):
                index.forget_nodes()


class Refuse(Rule):
    """This release cannot run such an agent at all."""

    def __init__(
        self,
        name: str,
        summary: str,
        *,
        why: str,
        hint: str,
        when: Callable[[Checkpoint], object] = lambda checkpoint: True,
        covers: Iterable[str] = (),
    ) -> None:
        super().__init__(name, why, covers)
        self.summary, self.hint, self.when = summary, hint, when

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        if self.when(checkpoint):
            yield blocker(self.summary, hint=self.hint)


class Harmless(Rule):
    """These keys or dotted names changed, and no checkpoint needs an edit for it."""

    def __init__(self, *names: str, why: str) -> None:
        super().__init__(names[0], why, names)

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterable[Finding]:
        return ()
