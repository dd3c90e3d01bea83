"""What one file's graph holds, sorted for the rules that look through it."""

from __future__ import annotations

from typing import Any

from rlckpt.formats.graph import Call, Global, walk


class Index:
    """One walk's findings. It stays true until an edit adds or removes a node."""

    def __init__(self, graph: Any) -> None:
        self.nodes = nodes = walk(graph)
        self.calls: list[Call] = [node for node in nodes if type(node) is Call]
        self.globals: list[Global] = [node for node in nodes if type(node) is Global]
        self.dicts: list[dict[Any, Any]] = [node for node in nodes if type(node) is dict]

    def of(self, kind: type) -> list[Any]:
        """Its calls, globals or dicts."""
        return self.calls if kind is Call else self.globals if kind is Global else self.dicts
