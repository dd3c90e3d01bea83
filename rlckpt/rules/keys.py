"""Rules about settings. Each reaches every copy of the config, and takes dotted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.journal import ABSENT, change, loss, note, tidy
from rlckpt.agent.secrets import display
from rlckpt.agent.settings import Settings
from rlckpt.findings import Finding
from rlckpt.formats.values import fresh, same
from rlckpt.releases import Algorithm
from rlckpt.rules.rule import Rule
from rlckpt.rules.step import Step, facts_of

DEFAULT: Any = object()
"""Among neutral values: the default of the release before."""
DEPRECATED = -1
"""What Ray leaves in a setting that it has retired."""


def default_of(facts: Algorithm, key: str) -> Any:
    """A fresh copy of a default, or ABSENT."""
    return facts.default(key) if facts.has(key) else ABSENT


def retire(config: Settings, key: str, step: Step) -> None:
    """Remove a key, unless Ray keeps it as a stub that this form of config must have."""
    must_have = config.complete and (config.owner or config.from_to_dict or "." in key)
    if must_have and step.new.has(key):
        config[key] = step.new.default(key)
    else:
        del config[key]


@dataclass(frozen=True)
class _KeyRule(Rule):
    """About the setting `name`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "covers", (self.name, *self.covers))

    @property
    def key(self) -> str:
        return self.name


class _KeysRule(Rule):
    def __init__(self, *keys: str, why: str) -> None:
        super().__init__(keys[0], why=why, covers=keys)

    @property
    def keys(self) -> Sequence[str]:
        return self.covers


class AddKeys(_KeysRule):
    """New settings take their defaults, since Ray gives none to a policy's stored config."""

    def describe(self) -> str:
        return f"add {', '.join(self.keys)}"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        keys, added = [*filter(step.new.has, self.keys)], set()
        for config in agent.complete_configs if keys else ():
            added.update(config.fill(keys, step.new.default))
        if added:
            yield tidy(f"add {', '.join(filter(added.__contains__, keys))}")


@dataclass(frozen=True)
class SetKey(_KeyRule):
    """A new setting takes the value that keeps the old behaviour; it may depend on the config."""

    value: Any | Callable[[Settings], Any]

    def describe(self) -> str:
        value = "match the other settings" if callable(self.value) else repr(self.value)
        return f"set {self.key} to {value}"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        for config in agent.lacking(self.key):
            value = self.value(config) if callable(self.value) else self.value
            config[self.key] = fresh(value)
            yield change(f"set {self.key} to {display(self.key, value, 60)}")


@dataclass(frozen=True)
class RenameKey(_KeyRule):
    _: KW_ONLY
    to: str
    why: str = "renamed"
    convert: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "covers", (self.name, self.to))

    def describe(self) -> str:
        return f"rename {self.name} to {self.to}"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        key, to = self.name, self.to
        # Read first: copies that share a nested dict each need the value, wherever it goes.
        for config, old in [(each, each[key]) for each in agent.configs if key in each]:
            if key in config:
                retire(config, key, step)
            if same(old, DEPRECATED) and to in config:
                yield tidy(f"drop {key}")
            else:
                config[to] = self.convert(old) if self.convert else old
                yield change(self.describe())


@dataclass(frozen=True)
class ConvertKey(_KeyRule):
    """The same setting is now written another way."""

    convert: Callable[[Any], Any]

    def describe(self) -> str:
        return f"convert {self.key}"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        return _convert(agent, self.key, self.convert)


class AdoptDefault(_KeyRule):
    """The new default means what the old one did, and replaces it. Other values stay."""

    def describe(self) -> str:
        return f"{self.key} follows its new default"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        old, new = default_of(step.old, self.key), default_of(step.new, self.key)
        if new is not ABSENT:
            yield from _convert(agent, self.key, lambda value: new if same(value, old) else value)


class ResetKeys(_KeysRule):
    """Their stored values had no effect, and would now do harm."""

    def describe(self) -> str:
        return f"reset {', '.join(self.keys)}"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        for key in filter(step.new.has, self.keys):
            yield from _convert(agent, key, lambda _: step.new.default(key))  # noqa: B023


def _convert(agent: Agent, key: str, convert: Callable[[Any], Any]) -> Iterator[Finding]:
    for config in agent.holding(key):
        if not same(config[key], new := convert(config[key])):
            config[key] = new
            yield change(f"{key} becomes {display(key, new, 60)}", name=key)


class KeepDefault(_KeysRule):
    """A default changed, and the agent keeps what it trained with."""

    def describe(self) -> str:
        return f"keep {', '.join(self.keys)} as trained"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        for key in self.keys:
            old, new = default_of(step.old, key), default_of(step.new, key)
            if old is ABSENT or new is ABSENT or same(old, new):
                continue
            summary = (
                f"keep {key} at {display(key, old, 40)}; the default is now {display(key, new, 40)}"
            )
            for config in agent.lacking(key):
                config[key] = fresh(old)
                yield change(summary, name=key)
            last = default_of(facts_of(step.target.release, step.algorithm), key)
            still_matters = last is not ABSENT and not same(last, DEPRECATED)
            if still_matters and (main := agent.config) and same(main.get(key, ABSENT), old):
                yield note(summary, main.file, name=key)


@dataclass(frozen=True, init=False)
class DropKey(_KeysRule):
    """Ray no longer reads these. Given `neutral` values, any other value is a loss."""

    neutral: tuple[Any, ...] | None
    hint: str | None
    ignored_on_load: bool
    """Loading a checkpoint never honoured them, so only a script has something to lose."""

    def __init__(
        self,
        *keys: str,
        why: str,
        neutral: tuple[Any, ...] | None = None,
        hint: str | None = None,
        ignored_on_load: bool = False,
    ) -> None:
        super().__init__(*keys, why=why)
        vars(self).update(neutral=neutral, hint=hint, ignored_on_load=ignored_on_load)

    def describe(self) -> str:
        return f"drop {', '.join(self.keys)}"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        for key in self.keys:
            for config in agent.holding(key):
                old = config[key]
                retire(config, key, step)
                if same(old, config.get(key, ABSENT)) or self._is_neutral(key, old, step):
                    yield tidy(f"drop {key}", name=key)
                else:
                    summary = f"{key}={display(key, old, 60)} can no longer be honoured"
                    yield loss(summary, name=key, hint=self.hint)

    def _is_neutral(self, key: str, value: Any, step: Step) -> bool:
        if self.neutral is None or self.ignored_on_load:
            return True
        return any(
            same(value, default_of(step.old, key) if neutral is DEFAULT else neutral)
            for neutral in (*self.neutral, DEPRECATED)
        )
