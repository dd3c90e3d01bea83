"""What all rules have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, TypeVar

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.rules.step import Step

_Rule = TypeVar("_Rule", bound="Rule")


@dataclass(frozen=True)
class Trigger:
    """When a rule is worth running. A field that is left empty rules nothing out."""

    algorithms: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ()
    kind: str = ""
    """Of checkpoint: `algorithm`, `policy` or `module`."""
    final: bool = False
    """Only where the rule's release is the target."""
    since: tuple[int, int] = (0, 0)
    until: tuple[int, int] = (99, 0)
    """With `since`: the first and the last target."""
    name: str = ""
    """Text that some stored dotted name has in it."""

    def admits(self, step: Step, stack: str, kind: str) -> bool:
        """By all but `name`, which has to be asked of each agent."""
        return (
            (not self.algorithms or step.algorithm in self.algorithms)
            and (not self.stacks or stack in self.stacks)
            and self.kind in ("", kind)
            and (step.final or not self.final)
            and self.since <= step.target.release.version.release[:2] <= self.until
        )


@dataclass(frozen=True)
class Rule:
    """One change of Ray's. It says what it means, and when it applies, without being run."""

    name: str
    _: KW_ONLY
    why: str
    covers: Sequence[str] = ()
    """The keys and dotted names that it accounts for. `*` is a wildcard."""
    trigger: Trigger = Trigger()

    concerns_agents: ClassVar[bool] = True
    """False for a rule that no stored agent ever triggers."""

    def describe(self) -> str:
        return self.name

    def apply(self, agent: Agent, step: Step) -> Iterable[Finding]:
        """Edit the agent. A change or loss stands for the edits made since the one before it."""
        return ()

    def only(
        self: _Rule,
        *algorithms: str,
        stack: str | tuple[str, ...] = (),
        kind: str = "",
        final: bool = False,
    ) -> _Rule:
        """A copy for some algorithms, API stacks or kind of checkpoint, or for a last hop."""
        stacks = (stack,) if isinstance(stack, str) else stack
        return self._with(
            replace(self.trigger, algorithms=algorithms, stacks=stacks, kind=kind, final=final)
        )

    def for_targets(self: _Rule, since: str, until: str = "99.0") -> _Rule:
        """A copy for targets from one minor release up to another, both included."""
        first, last = (tuple(map(int, each.split("."))) for each in (since, until))
        return self._with(replace(self.trigger, since=first, until=last))  # type: ignore[arg-type]

    def naming(self: _Rule, text: str) -> _Rule:
        """A copy for agents that store a dotted name with `text` in it."""
        return self._with(replace(self.trigger, name=text))

    def _with(self: _Rule, trigger: Trigger) -> _Rule:
        narrowed = copy(self)
        object.__setattr__(narrowed, "trigger", trigger)
        return narrowed


class Migration:
    """Rules, in the order to apply them."""

    def __init__(self, *rules: Rule) -> None:
        self.rules = rules
        self._admitted: dict[tuple[object, ...], list[Rule]] = {}

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def admitted(self, step: Step, stack: str, kind: str) -> list[Rule]:
        """Those that such an agent may trigger. A store holds many agents, of a few sorts."""
        sort = step.algorithm, step.final, step.target.release.minor, stack, kind
        if sort not in self._admitted:
            rules = (rule for rule in self.rules if rule.concerns_agents)
            self._admitted[sort] = [r for r in rules if r.trigger.admits(step, stack, kind)]
        return self._admitted[sort]
