"""What all rules have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.secrets import display
from rlckpt.findings import Finding, Kind, merged, shared_finding
from rlckpt.rules.step import Step

ABSENT: Any = object()
RECORDED_WIDTH = 10_000
"""How much of an old value the migration record keeps."""

_Rule = TypeVar("_Rule", bound="Rule")


class Rule:
    """Edits a checkpoint in memory, and says what it did."""

    def __init__(self, name: str, why: str, covers: Iterable[str]) -> None:
        self.name, self.why = name, why
        self.covers = tuple(covers)
        """The keys and dotted names that it accounts for. `*` is a wildcard."""
        self.algorithms: tuple[str, ...] = ()
        self.stacks: tuple[str, ...] = ()
        self.final = False

    def only(
        self: _Rule, *algorithms: str, stack: str | tuple[str, ...] = (), final: bool = False
    ) -> _Rule:
        """Narrow it to some algorithms or API stacks, or to when its release is the target."""
        self.algorithms, self.final = algorithms, final
        self.stacks = (stack,) if isinstance(stack, str) else stack
        return self

    def apply(
        self, checkpoint: Checkpoint, step: Step, release: str | None = None
    ) -> list[Finding]:
        """`release` is the one whose change it is."""
        if (
            (self.algorithms and step.algorithm not in self.algorithms)
            or (self.final and not step.final)
            or (self.stacks and agent.stack(checkpoint) not in self.stacks)
        ):
            return []
        if not (findings := [*self.edit(checkpoint, step)]):
            return []
        if any(finding.edits for finding in findings):
            self.refresh(checkpoint, findings)
        return merged(findings, self.name, self.why, release)

    def refresh(self, checkpoint: Checkpoint, findings: list[Finding]) -> None:
        """Have the checkpoint forget what the edit may have made untrue."""
        checkpoint.refresh()

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterable[Finding]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Migration:
    """What one minor release changed, in the order to apply it."""

    def __init__(self, *rules: Rule) -> None:
        self.rules = rules

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)


def _reporter(kind: Kind) -> Callable[..., Finding]:
    def report(
        summary: str,
        *places: str,
        name: str = "",
        why: str = "",
        old: Any = ABSENT,
        new: Any = ABSENT,
        hint: str | None = None,
    ) -> Finding:
        """`old` and `new` are graph values. `name` and `why` default to the rule's."""
        old = None if old is ABSENT else display(name, old, RECORDED_WIDTH)
        new = None if new is ABSENT else display(name, new, RECORDED_WIDTH)
        return shared_finding(kind, summary, name, why, places, old, new, hint)

    return report


blocker = _reporter(Kind.BLOCKER)
loss = _reporter(Kind.LOSS)
change = _reporter(Kind.CHANGE)
tidy = _reporter(Kind.TIDY)
note = _reporter(Kind.NOTE)
