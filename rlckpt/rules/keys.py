"""Rules about settings. Each reaches every copy of the config, and takes dotted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.agent.secrets import display
from rlckpt.findings import Finding
from rlckpt.formats.values import fresh, same
from rlckpt.releases import Algorithm
from rlckpt.rules.rule import ABSENT, Rule, change, loss, note, tidy
from rlckpt.rules.step import Step, facts_of

DEFAULT: Any = object()
"""Among neutral values: the default of the release before."""
DEPRECATED = -1
"""What Ray leaves in a setting that it has retired."""


def holders(checkpoint: Checkpoint, key: str) -> list[Config]:
    """The configs that store `key`. Where copies share the dict that holds it, only the first."""
    found: dict[int, Config] = {}
    for config in checkpoint.configs:
        holder, name = config.slot(key)
        if holder and name in holder:
            found.setdefault(id(holder), config)
    return list(found.values())


def lacking(checkpoint: Checkpoint, key: str) -> Iterator[Config]:
    """The complete configs that have a place for `key`, but not the key."""
    for config in checkpoint.configs:
        holder, name = config.slot(key)
        if holder is not None and name not in holder and config.complete:
            yield config


def default_of(facts: Algorithm, key: str) -> Any:
    """A fresh copy of a default, or ABSENT."""
    return facts.default(key) if facts.has(key) else ABSENT


def retire(config: Config, key: str, step: Step) -> None:
    """Remove a key, unless Ray keeps it as a stub that this form of config must have."""
    stub = default_of(step.new, key)
    if (
        stub is not ABSENT
        and config.complete
        and (config.owner or config.from_to_dict or "." in key)
    ):
        config[key] = stub
    else:
        del config[key]


class _KeyRule(Rule):
    def refresh(self, checkpoint: Checkpoint, findings: list[Finding]) -> None:
        """A Config reports its own edits."""


class AddKeys(_KeyRule):
    """New settings take their defaults, since Ray gives none to a policy's stored config."""

    def __init__(self, *keys: str, why: str) -> None:
        super().__init__(keys[0], why, keys)

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        added: dict[str, None] = {}
        files: dict[str, None] = {}
        for key in filter(step.new.has, self.covers):
            for config in lacking(checkpoint, key):
                config[key] = step.new.default(key)
                added[key] = files[config.file] = None
        if added:
            yield _addition(step.new, tuple(added), tuple(files))


@lru_cache(maxsize=4096)
def _addition(facts: Algorithm, keys: tuple[str, ...], files: tuple[str, ...]) -> Finding:
    return tidy(f"add {', '.join(keys)}", *files, new={key: facts.default(key) for key in keys})


class SetKey(_KeyRule):
    """A new setting takes the value that keeps the old behaviour; it may depend on the config."""

    def __init__(self, key: str, value: Any | Callable[[Config], Any], *, why: str) -> None:
        super().__init__(key, why, [key])
        self.value = value

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        for config in lacking(checkpoint, self.name):
            value = self.value(config) if callable(self.value) else self.value
            config[self.name] = fresh(value)
            summary = f"set {self.name} to {display(self.name, value, 60)}"
            yield change(summary, config.file, new=value)


class RenameKey(_KeyRule):
    def __init__(
        self,
        key: str,
        *,
        to: str,
        why: str = "renamed",
        convert: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        super().__init__(key, why, [key, to])
        self.to, self.convert = to, convert

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        # Read first: copies that share a nested dict each need the value, wherever it goes.
        stored = [(each, each[self.name]) for each in checkpoint.configs if self.name in each]
        for config, old in stored:
            if self.name in config:
                retire(config, self.name, step)
            if self.to in config and same(old, DEPRECATED):
                continue
            config[self.to] = new = self.convert(old)
            summary = f"rename {self.name} to {self.to}"
            yield change(summary, config.file, name=self.name, old=old, new=new)


class ConvertKey(_KeyRule):
    """The same setting is now written another way."""

    def __init__(self, key: str, convert: Callable[[Any], Any], *, why: str) -> None:
        super().__init__(key, why, [key])
        self.convert = convert

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        for config in holders(checkpoint, self.name):
            old = config[self.name]
            if not same(old, new := self.converted(old, step)):
                config[self.name] = new
                summary = f"{self.name} becomes {display(self.name, new, 60)}"
                yield change(summary, config.file, name=self.name, old=old, new=new)

    def converted(self, old: Any, step: Step) -> Any:
        return self.convert(old)


class AdoptDefault(ConvertKey):
    """The new default means what the old one did, and replaces it. Other values stay."""

    def __init__(self, key: str, *, why: str) -> None:
        super().__init__(key, fresh, why=why)

    def converted(self, old: Any, step: Step) -> Any:
        new = default_of(step.new, self.name)
        return new if new is not ABSENT and same(old, default_of(step.old, self.name)) else old


class KeepDefault(_KeyRule):
    """A default changed, and the agent keeps what it trained with."""

    def __init__(self, *keys: str, why: str) -> None:
        super().__init__(keys[0], why, keys)

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        for key in self.covers:
            old, new = default_of(step.old, key), default_of(step.new, key)
            if old is ABSENT or new is ABSENT or same(old, new):
                continue
            summary = (
                f"keep {key} at {display(key, old, 40)}; the default is now {display(key, new, 40)}"
            )
            for config in lacking(checkpoint, key):
                config[key] = fresh(old)
                yield change(summary, config.file, name=key, new=old)
            last = default_of(facts_of(step.target.release, step.algorithm), key)
            still_matters = last is not ABSENT and not same(last, DEPRECATED)
            if still_matters and (main := checkpoint.config) and same(main.get(key, ABSENT), old):
                yield note(summary, main.file, name=key)


class DropKey(_KeyRule):
    """Ray no longer reads these. Given `neutral` values, any other value is a loss."""

    def __init__(
        self, *keys: str, why: str, neutral: tuple[Any, ...] | None = None, hint: str | None = None
    ) -> None:
        super().__init__(keys[0], why, keys)
        self.neutral, self.hint = neutral, hint

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        for key in self.covers:
            for config in holders(checkpoint, key):
                old = config[key]
                retire(config, key, step)
                if key in config and same(old, config[key]):
                    continue
                if self._is_neutral(key, old, step):
                    yield tidy(f"drop {key}", config.file, name=key, old=old)
                else:
                    summary = f"{key}={display(key, old, 60)} can no longer be honoured"
                    yield loss(summary, config.file, name=key, old=old, hint=self.hint)

    def _is_neutral(self, key: str, value: Any, step: Step) -> bool:
        return self.neutral is None or any(
            same(value, default_of(step.old, key) if neutral is DEFAULT else neutral)
            for neutral in (*self.neutral, DEPRECATED)
        )
