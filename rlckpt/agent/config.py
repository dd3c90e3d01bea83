"""One view of a config, in whichever form it is stored."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any

from rlckpt.agent.index import Index
from rlckpt.formats.graph import Call, dig, mapping

DICT_SPELLINGS = {
    "callbacks_class": "callbacks",
    "create_env_on_local_worker": "create_env_on_driver",
    "custom_evaluation_function": "custom_eval_function",
    "framework_str": "framework",
    "input_": "input",
    "lambda_": "lambda",
    "num_cpus_for_local_worker": "num_cpus_for_driver",
    "num_rollout_workers": "num_workers",
}
"""How `AlgorithmConfig.to_dict` spells some attributes."""
_STILL_SPELLED = {
    "num_env_runners": "num_workers",
    "num_cpus_for_main_process": "num_cpus_for_driver",
}
"""For some releases after these were renamed, `to_dict` kept the spelling."""
_ATTRIBUTES = {spelling: name for name, spelling in DICT_SPELLINGS.items()}
_MULTI_AGENT = "multiagent"  # up to Ray 2.5, to_dict nests the multi-agent settings


@dataclass(eq=False, repr=False)
class Config(MutableMapping[str, Any]):
    """One stored copy, keyed by attribute name. `model.use_lstm` reaches into a nested dict."""

    entries: dict[Any, Any]
    """The live dict, as it is stored."""
    file: str
    owner: Call | None = None
    """The config object, where `entries` is one's `__dict__`."""
    overrides: Config | None = None
    """For a few settings that apply to evaluation or to one policy: the config they amend."""
    role: str = ""
    """Where it stands in that config: `evaluation_config`, or `policies.NAME`."""
    index: Index | None = None
    """That of its file, which is told of each edit."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True

    @property
    def complete(self) -> bool:
        return self.overrides is None

    @property
    def from_to_dict(self) -> bool:
        """Whether it is spelled as `to_dict` does, and so goes through `update_from_dict`."""
        return "framework" in self.entries

    def slot(self, key: str) -> tuple[dict[Any, Any] | None, str]:
        """The dict where `key` is or would be stored (None if that is missing), and its name."""
        if "." in key:
            parent, _, name = key.rpartition(".")
            holder = self.get(parent)
            return (holder if isinstance(holder, dict) else mapping(holder) or None), name
        entries = self.entries
        if key in entries:
            return entries, key
        if _MULTI_AGENT in entries and key in (nested := mapping(entries[_MULTI_AGENT])):
            return nested, key
        if key in _STILL_SPELLED and _STILL_SPELLED[key] in entries:
            return entries, _STILL_SPELLED[key]
        spelling = DICT_SPELLINGS.get(key)
        return entries, spelling if spelling and (spelling in entries or self.from_to_dict) else key

    def __contains__(self, key: object) -> bool:
        holder, name = self.slot(str(key))
        return holder is not None and name in holder

    def __getitem__(self, key: str) -> Any:
        holder, name = self.slot(key)
        return (holder or {})[name]

    def get(self, key: str, default: Any = None) -> Any:
        holder, name = self.slot(key)
        return holder.get(name, default) if holder else default

    def __setitem__(self, key: str, value: Any) -> None:
        holder, name = self.slot(key)
        if holder is None:
            self[key.rpartition(".")[0]] = holder = {}
        if self.index:
            self.index.follow_setting(holder.get(name), value)
        holder[name] = value

    def __delitem__(self, key: str) -> None:
        holder, name = self.slot(key)
        old = (holder or {}).pop(name)
        if self.index:
            self.index.follow_setting(old, None)

    def __iter__(self) -> Iterator[str]:
        stored = (*self.entries, *mapping(self.entries.get(_MULTI_AGENT)))
        names = (_ATTRIBUTES.get(key, key) for key in stored if isinstance(key, str))
        return (name for name in dict.fromkeys(names) if name != _MULTI_AGENT and "." not in name)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def effective(self, key: str, default: Any = None) -> Any:
        """The value in force: its own, or that of the config which it amends."""
        if key in self or self.overrides is None:
            return self.get(key, default)
        return self.overrides.effective(key, default)


def find_configs(index: Index) -> list[Config]:
    """Every config among a file's nodes, outermost first, and then their overrides.

    They are known by their keys and not by their place, since Ray keeps storing them in new ones.
    """
    file, found = index.file, [*filter(_is_config, index.of(dict))]
    owners = {id(call.state): call for call in index.of(Call)} if found else {}
    configs = [Config(entries, file, owners.get(id(entries)), index=index) for entries in found]
    seen = {id(config.entries) for config in configs}
    for config in configs:
        for role, stored in _overrides(config):
            if (entries := mapping(stored)) and id(entries) not in seen:
                seen.add(id(entries))
                configs.append(Config(entries, file, overrides=config, role=role, index=index))
    return configs


def _is_config(entries: dict[Any, Any]) -> bool:
    return (
        "rollout_fragment_length" in entries or "sample_batch_size" in entries
    ) and entries.keys() >= {"gamma", "env_config", "num_gpus", "batch_mode"}


def _overrides(config: Config) -> Iterator[tuple[str, Any]]:
    yield "evaluation_config", config.get("evaluation_config")
    for name, spec in mapping(config.get("policies")).items():
        yield f"policies.{name}", dig(spec, 3) or dig(spec, "config")
    for name, stored in mapping(config.get("algorithm_config_overrides_per_module")).items():
        yield f"algorithm_config_overrides_per_module.{name}", stored
