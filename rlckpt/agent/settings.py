"""One view of a config, in whichever form it is stored."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from rlckpt.agent.entries import Entries
from rlckpt.agent.index import File
from rlckpt.agent.journal import ABSENT, SETTINGS
from rlckpt.agent.layouts.configs import IN_EVERY_CONFIG, MULTI_AGENT, is_config, overrides_in
from rlckpt.formats.graph import Call, dig, mapping, walk
from rlckpt.formats.values import same

DEFAULT_POLICY = "default_policy"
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
ATTRIBUTES = {spelling: name for name, spelling in DICT_SPELLINGS.items()}


class Settings(MutableMapping[str, Any]):
    """One stored copy, keyed by attribute name. `model.use_lstm` reaches into a nested dict."""

    def __init__(
        self, stored: Any, file: File | None = None, amends: Settings | None = None, role: str = ""
    ) -> None:
        """Without `file`, it is for reading only."""
        self.entries = Entries(stored, file, SETTINGS)
        """Under the keys as they are spelled in this copy."""
        self.file = self.entries.place
        self.owner = (
            stored if type(stored) is Call and stored.state is self.entries.stored else None
        )
        """The config object, where it is one."""
        self.amends = amends
        """For a few settings that apply to evaluation or to one policy: the whole config."""
        self.complete = amends is None
        self.role = role
        """Where it stands in that config: `evaluation_config`, or `policies.NAME`."""
        self._stored = self.entries.stored

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True

    @property
    def from_to_dict(self) -> bool:
        """Whether it is spelled as `to_dict` does, and so goes through `update_from_dict`."""
        return "framework" in self._stored

    @property
    def policy_ids(self) -> list[Any]:
        listed = self.effective("policies")
        return [*(listed if isinstance(listed, list | tuple | set) else mapping(listed))]

    @property
    def is_multi_agent(self) -> bool:
        return self.policy_ids != [DEFAULT_POLICY]

    @property
    def is_offline(self) -> bool:
        """Whether it learns from recorded files."""
        source = self.effective("input_")
        return source != "sampler" and isinstance(dig(source, 0) or source, str)

    def effective(self, key: str, default: Any = None) -> Any:
        """The value in force: its own, or that of the config which it amends."""
        if self.amends is None or key in self:
            return self.get(key, default)
        return self.amends.effective(key, default)

    def part(self, key: str, *below: Any) -> Entries:
        """A view of a setting that is a dict or an object, or of one below it."""
        prefix = ".".join(map(str, (key, *below, "")))
        return Entries(dig(self.get(key), *below), self.entries.file, SETTINGS, prefix)

    def fill(self, keys: Iterable[str], default: Callable[[str], Any]) -> list[str]:
        """Add each of `keys` that it lacks and has a place for. Returns those."""
        added, file = [], self.entries.file
        for key in keys:
            holder, name = self.slot(key)
            if file and holder is not None and name not in holder:
                holder[name] = value = default(key)
                file.record(SETTINGS, key, ABSENT, value)
                added.append(key)
        return added

    def differing(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `settings` that it has another value for, spelled as overrides are."""
        others = (key for key, value in settings.items() if not same(self.get(key), value))
        return {DICT_SPELLINGS.get(key, key): settings[key] for key in others}

    def slot(self, key: str) -> tuple[dict[Any, Any] | None, str]:
        """The dict where `key` is or would be stored (None if that is missing), and its name."""
        stored = self._stored
        if "." in key:
            parent, _, name = key.rpartition(".")
            holder = self.get(parent)
            return (holder if type(holder) is dict else Entries(holder).stored or None), name
        if key in stored:
            return stored, key
        if MULTI_AGENT in stored and key in (nested := mapping(stored[MULTI_AGENT])):
            return nested, key
        if key in _STILL_SPELLED and _STILL_SPELLED[key] in stored:
            return stored, _STILL_SPELLED[key]
        spelling = DICT_SPELLINGS.get(key)
        return stored, spelling if spelling and (spelling in stored or self.from_to_dict) else key

    def __contains__(self, key: Any) -> bool:
        holder, name = self.slot(key)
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
        self._view(holder).put(name, value, key)

    def __delitem__(self, key: str) -> None:
        holder, name = self.slot(key)
        self._view(holder).remove(name, key)

    def __iter__(self) -> Iterator[str]:
        stored = (*self._stored, *mapping(self._stored.get(MULTI_AGENT)))
        names = (ATTRIBUTES.get(key, key) for key in stored if isinstance(key, str))
        return (name for name in dict.fromkeys(names) if name != MULTI_AGENT and "." not in name)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _view(self, holder: Any) -> Entries:
        return (
            self.entries if holder is self._stored else Entries(holder, self.entries.file, SETTINGS)
        )


def find_settings(file: File) -> list[Settings]:
    """Every config in a file, outermost first, and then their overrides."""
    if not (found := file.dicts(IN_EVERY_CONFIG, is_config)):
        return []
    seen = set(map(id, found))
    if found[1:]:
        found = [node for node in walk(file.document.graph) if id(node) in seen]
    owners = {id(call.state): call for call in file.calls(lambda call: id(call.state) in seen)}
    copies = [Settings(owners.get(id(stored), stored), file) for stored in found]
    for config in copies:
        for role, stored in overrides_in(config):
            if (entries := mapping(stored)) and id(entries) not in seen:
                seen.add(id(entries))
                copies.append(Settings(entries, file, config, role))
    return copies
