"""Have an experiment name each metric as the target reports it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rlckpt.agent.experiment import Experiment
from rlckpt.agent.journal import change, loss
from rlckpt.findings import Finding
from rlckpt.releases import Release, resolve
from rlckpt.upgrade.result_keys import followed

_BEFORE_THE_NEW_STACK = "2.5"
_WHY = "Ray reports it under that name"


@dataclass(frozen=True)
class Metrics:
    source: Release
    target: Release
    stack: str | None
    """The API stack that the trials go on with. None if the results are not RLlib's."""
    changes_stack: bool = False
    _renamed: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def followed(self, name: str) -> str | None:
        """None if the target reports nothing like it."""
        # The new stack's names took their present form in releases that the source may be past.
        since = resolve(_BEFORE_THE_NEW_STACK) if self.changes_stack else self.source
        if self.stack is None:
            return name
        path = followed(tuple(name.split("/")), since, self.target, self.stack).path
        return "/".join(path) if path else None

    def renamed(self, name: str) -> str:
        if name not in self._renamed:  # Each line of each log asks for the same ones.
            self._renamed[name] = self.followed(name) or name
        return self._renamed[name]

    def rename_keys(self, by_metric: dict[str, Any]) -> None:
        renamed = {self.renamed(name): value for name, value in by_metric.items()}
        by_metric.clear()
        by_metric.update(renamed)

    def follow(self, part: Experiment, stops: Iterable[dict[str, Any]]) -> Iterator[Finding]:
        """Rename the metrics that decide something: when to stop, and what is best."""
        named: list[str] = []
        for stop in stops:
            named += stop
            self.rename_keys(stop)
        for holder, key in list(part.named_metrics()):
            if type(held := holder[key]) is str:
                named.append(held)
                holder[key] = self.renamed(held)
            elif type(held) is list and all(type(each) is str for each in held):
                named += held
                holder[key] = [*map(self.renamed, held)]
        for name in dict.fromkeys(named):
            if (new := self.followed(name)) is None:
                yield loss(
                    f"Ray {self.target.minor} does not report {name}",
                    name="metric",
                    why="Tune stops or ranks trials by it, and would never stop them, or fail",
                )
            elif new != name:
                yield change(f"go by {new} in the place of {name}", name="metric", why=_WHY)
