"""Rules about everything but settings: classes, objects, weights, and what cannot be mended."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

from rlckpt.agent.agent import Agent
from rlckpt.agent.journal import blocker, change, loss, note, tidy
from rlckpt.agent.policy import Policies
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global
from rlckpt.formats.values import fresh
from rlckpt.rules.rule import Rule
from rlckpt.rules.step import Step


@dataclass(frozen=True)
class MoveClass(Rule):
    """A class, a function or a whole package, by its dotted `name`, has a new one."""

    _: KW_ONLY
    to: str
    why: str = "moved"

    def __post_init__(self) -> None:
        covers = (self.name, f"{self.name}.*", self.to, f"{self.to}.*")
        vars(self).update(covers=covers, trigger=replace(self.trigger, name=self.name))

    @property
    def path(self) -> str:
        return self.name

    def describe(self) -> str:
        return f"{self.name} becomes {self.to.replace(':', '.')}"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        for old, new in agent.rename(self._moved):
            yield change(f"{old} becomes {new}")
        for old, new in agent.rename_texts(self._moved_text):
            yield change(f"{old} becomes {new}")

    def followed(self, path: str) -> str:
        """What a dotted name is after the move."""
        return self._moved_text(path) or path

    def _moved_text(self, path: str) -> str | None:
        if not f"{path}.".startswith(f"{self.name}."):
            return None
        return self.to.replace(":", ".") + path.removeprefix(self.name)

    def _moved(self, node: Global) -> Global | None:
        if not f"{node.module}.{node.name}.".startswith(f"{self.name}."):
            return None
        if len(self.name) <= len(node.module):
            return Global(self.to + node.module.removeprefix(self.name), node.name)
        moved = Global.of(self.to)
        return Global(moved.module, moved.name + node.path.removeprefix(self.name))


@dataclass(frozen=True)
class AddFields(Rule):
    """Objects of the class `name` have new attributes."""

    fields: Mapping[str, Any]

    def describe(self) -> str:
        return f"add {', '.join(self.fields)} to each {self.name}"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        for stored in agent.objects(self.name):
            stored.update({key: fresh(v) for key, v in self.fields.items() if key not in stored})
        yield tidy(self.describe(), name=next(iter(self.fields)))


@dataclass(frozen=True)
class RenameFields(Rule):
    """Whatever has all these keys gets new ones. Users subclass Ray's classes, so none is named."""

    names: Mapping[str, str]
    _: KW_ONLY
    beside: str = ""
    """A further key, where those alone would not tell it from others."""

    def describe(self) -> str:
        return f"rename {', '.join(f'{old} to {new}' for old, new in self.names.items())}"

    def apply(self, agent: Agent, step: Step) -> Iterable[Finding]:
        for stored in agent.having(self.beside or next(iter(self.names)), self.name):
            if all(old in stored for old in self.names):
                for old, new in self.names.items():
                    stored.move(old, new)
        return ()


@dataclass(frozen=True)
class RenameWeights(Rule):
    """The RLModules of a class, or all, have new names for these attributes."""

    layers: Mapping[str, str]
    _: KW_ONLY
    of: str = ""
    """How the class's dotted name ends."""

    def describe(self) -> str:
        return (
            f"rename the layers {' and '.join(self.layers)} to {' and '.join(self.layers.values())}"
        )

    def apply(self, agent: Agent, step: Step) -> Iterable[Finding]:
        for module in Policies(agent.modules).of_class(self.of):
            module.rename_weights(self.layers)
        return ()


@dataclass(frozen=True)
class Transform(Rule):
    """Any other edit, by a function of the agent and the step.

    One that yields nothing is reported by `does`. Others yield a finding after each group of edits.
    """

    function: Callable[[Agent, Step], Iterable[Finding] | None]
    _: KW_ONLY
    does: str
    harmless: bool = False
    """Whether what `does` describes has no bearing on the agent."""

    def describe(self) -> str:
        return self.does

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        yield from self.function(agent, step) or ()
        if self.harmless:
            yield tidy(self.does)


@dataclass(frozen=True)
class _Verdict(Rule):
    summary: str
    _: KW_ONLY
    hint: str | None = None
    when: Callable[[Agent], object] = bool

    report: ClassVar[Callable[..., Finding]]

    def describe(self) -> str:
        return self.summary

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        if self.when(agent):
            yield type(self).report(self.summary, hint=self.hint)


class Refuse(_Verdict):
    """This release cannot run such an agent at all."""

    report = blocker


class Lose(_Verdict):
    """It runs the agent, but not as it was, and no edit mends that."""

    report = loss


class Advise(_Verdict):
    """The agent is as it was, and its owner has something to know."""

    report = note


class Harmless(Rule):
    """These keys or dotted names changed, and no checkpoint needs an edit for it."""

    concerns_agents = False

    def __init__(self, *names: str, why: str) -> None:
        super().__init__(names[0], why=why, covers=names)

    def describe(self) -> str:
        return f"{', '.join(self.covers)}: no edit is needed"
