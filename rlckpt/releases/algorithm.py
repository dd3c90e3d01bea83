"""An algorithm's config, as one release has it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from rlckpt.releases import store
from rlckpt.releases.patches import Tree
from rlckpt.releases.values import decode, is_plain_dict

_RESPELT = {"Impala": "IMPALA", "Apex": "ApexDQN", "DREAMER": "Dreamer"}


def algorithm_name(class_name: str) -> str:
    """One name for an algorithm in all releases: `ImpalaTrainer` and `Impala` are `IMPALA`."""
    name = class_name.removesuffix("Trainer")
    return _RESPELT.get(name, name)


class Algorithm:
    """Keys are attribute names, as in `vars(config)`."""

    def __init__(self, name: str, facts: Tree) -> None:
        self.name = name
        self.facts = facts

    def __repr__(self) -> str:
        return f"<Algorithm {self.name}>"

    @property
    def path(self) -> str:
        """The dotted name of the algorithm's class."""
        return str(self.facts["path"]).replace(":", ".")

    @property
    def config_path(self) -> str:
        """The dotted name of its config class; empty where its config is only a dict."""
        return str(self.facts["config_path"] or "").replace(":", ".")

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        """Shared graph values, for reading. To put one in a checkpoint, use `default`."""
        return {key: self.default(key) for key in self.facts["defaults"]}

    def default(self, key: str) -> Any:
        """A fresh copy of a default. `model.use_lstm` reaches into a nested dict."""
        return decode(self._encoded[key])

    def has(self, key: str) -> bool:
        return key in self._encoded

    @cached_property
    def _encoded(self) -> dict[str, Any]:
        found = [*self.facts["defaults"].items()]
        for key, value in found:
            if is_plain_dict(value):
                found += [(f"{key}.{name}", item) for name, item in value.items()]
        return dict(found)

    @property
    def dict_spellings(self) -> Mapping[str, str]:
        """How `to_dict` spells an attribute, where it differs: `lambda_` is `lambda`."""
        return dict(self.facts["dict_spellings"])

    @cached_property
    def dict_keys(self) -> frozenset[str]:
        """The keys that `to_dict` writes for a default config."""
        return frozenset(self.facts["dict_keys"])

    @cached_property
    def read_only(self) -> frozenset[str]:
        """Properties with no setter."""
        return frozenset(self.facts["read_only"])

    @cached_property
    def rejected(self) -> frozenset[str]:
        """Other former keys on which `update_from_dict` raises."""
        return frozenset(self.facts["rejected"])

    @property
    def aliases(self) -> Mapping[str, str]:
        """Keys that are no attributes, and the attribute that `update_from_dict` sets for each."""
        return dict(self.facts["aliases"])

    @property
    def groups(self) -> Mapping[str, str]:
        """The builder method that sets each key."""
        return dict(self.facts["groups"])

    @property
    def stacks(self) -> frozenset[str]:
        """Of `old` and `new`, the API stacks on which it builds."""
        return frozenset(self.facts["stacks"])


class Algorithms(Mapping[str, Algorithm]):
    """A release's algorithms by name. Each is read when it is first asked for."""

    def __init__(self, version: str, names: list[str]) -> None:
        self._version = version
        self._found: dict[str, Algorithm | None] = dict.fromkeys(names)

    def __getitem__(self, name: str) -> Algorithm:
        found = self._found[name] or Algorithm(name, store.config(name, self._version))
        self._found[name] = found
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)
