"""Rules about Tune's own state. A trial's config goes through the rules about settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, cast

from rlckpt.agent.agent import Agent
from rlckpt.agent.journal import tidy
from rlckpt.findings import Finding
from rlckpt.rules.rule import Rule, Trigger
from rlckpt.rules.step import Step

if TYPE_CHECKING:
    from rlckpt.agent.experiment import Experiment


@dataclass(frozen=True)
class EditExperiment(Rule):
    """As a Transform, by a function of the experiment."""

    function: Callable[[Experiment], Iterable[Finding] | None]
    _: KW_ONLY
    does: str
    harmless: bool = False
    trigger: Trigger = Trigger(kind="experiment")  # noqa: RUF009

    def describe(self) -> str:
        return self.does

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        yield from self.function(cast("Experiment", agent)) or ()
        if self.harmless:
            yield tidy(self.does)
