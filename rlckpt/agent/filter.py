"""The state of a MeanStdFilter, which normalizes observations."""

from __future__ import annotations

from dataclasses import dataclass

from rlckpt.agent.entries import Entries
from rlckpt.formats.graph import Call, dig, mapping, walk


@dataclass(frozen=True)
class Filter:
    fields: Entries

    @property
    def is_nested(self) -> bool:
        """Whether it takes a Dict or Tuple observation that was not flattened."""
        shape = self.fields["shape"]
        return bool(mapping(shape)) or isinstance(dig(shape, 0), Call | dict | tuple)

    @property
    def merged(self) -> list[Entries]:
        """The statistics that it filters by, for each part of the observation."""
        return self._statistics("running_stats")

    @property
    def pending(self) -> list[Entries]:
        """Those of what it has seen since it was last merged with other workers' filters."""
        return self._statistics("buffer")

    def _statistics(self, name: str) -> list[Entries]:
        nodes = walk(self.fields.get(name))
        found = (node for node in nodes if type(node) is dict and "mean_array" in node)
        return [Entries(node, self.fields.file, "filter") for node in found]
