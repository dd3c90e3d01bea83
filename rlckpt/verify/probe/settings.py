"""Replay a stored config through Ray, and see which settings it really reads."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from typing import Any, Mapping

import numpy as np

from .differences import ABSENT, brief, changed, is_opaque

_DEPRECATED = -1
# Bookkeeping in a stored config, which Ray sets afresh.
_NOT_SETTINGS = {"class", "algo_class", "_is_frozen", "worker_index", "multiagent"}
_NOT_SETTINGS |= {"simple_optimizer", "_learner_hps"}
# Properties that decide how an agent trains, whichever attributes they are derived from.
_DERIVED = ("total_train_batch_size", "minibatch_size", "model_config")


def plain(value: Any, depth: int = 8) -> Any:
    """A setting as JSON. What JSON cannot hold becomes its name in angle brackets."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if inspect.isclass(value) or inspect.isroutine(value):
        return f"<{value.__name__}>"
    if depth and dataclasses.is_dataclass(value):
        value = vars(value)
    if depth and isinstance(value, Mapping):
        return {str(key): plain(part, depth - 1) for key, part in value.items()}
    if depth and isinstance(value, (list, tuple, set, frozenset)):
        parts = [plain(part, depth - 1) for part in value]
        return parts if isinstance(value, (list, tuple)) else sorted(parts, key=str)
    return f"<{type(value).__name__} object>"


def entries(config: Any) -> dict[str, Any]:
    """The settings of a config, be it a dict or an object."""
    held = config if isinstance(config, dict) else vars(config)
    names = (key for key in held if key not in _NOT_SETTINGS and not str(key).startswith("__"))
    return {name: held[name] for name in names}


def overrides_in(config: Any) -> dict[str, Any]:
    """The few settings that apply only to evaluation, or to one policy, by their place."""
    held = (
        {**entries(config), **(config.get("multiagent") or {})}
        if isinstance(config, dict)
        else entries(config)
    )
    found = {"evaluation_config": held.get("evaluation_config")}
    policies = held.get("policies")
    for name, spec in policies.items() if isinstance(policies, dict) else ():
        given = spec[3] if isinstance(spec, (tuple, list)) else getattr(spec, "config", None)
        found[f"the overrides of {name}"] = given
    for name, given in (held.get("algorithm_config_overrides_per_module") or {}).items():
        found[f"the overrides of {name}"] = given
    return {place: given for place, given in found.items() if isinstance(given, dict)}


def effective(config: Any) -> dict[str, Any]:
    """What a live algorithm or policy reads, by the names of the config's attributes."""
    if isinstance(config, dict):
        return dict(plain({**entries(config), **config.get("multiagent", {})}))
    names = [*entries(config), *(_DERIVED if hasattr(config, "get_state") else ())]
    return {name: plain(_read(config, name)) for name in names}


def replay(algorithm_class: Any, stored: Any, *, by_state: bool) -> Any:
    """The config that Ray builds from the stored one, the way its loader for this layout does."""
    default = algorithm_class.get_default_config()
    if isinstance(default, dict):
        return algorithm_class.merge_trainer_configs(default, stored, True)
    if not by_state:
        return default.update_from_dict(stored)
    if not hasattr(default, "from_state"):
        return stored
    return default.from_state(stored if isinstance(stored, dict) else stored.get_state())


def not_arrived(
    stored: dict[str, Any], config: Any, forced: dict[str, Any], *, validated: bool
) -> dict[str, str]:
    """The stored (plain) settings for which `config` answers something else, and what."""
    live = {key: plain(_read(config, key)) for key in stored}
    return {
        path: misread(path, before, after)
        for path, before, after in changed(stored, live)
        if before != _DEPRECATED and not _resolved(before, after)
        if not (validated and before is None)  # `validate` fills in what was left open.
        if forced.keys().isdisjoint(path.split("."))
    }


def misread(path: str, before: Any, after: Any) -> str:
    if not all(map(_is_plain, (before, after))):  # Text may be a secret.
        return f"{path} does not read as it is stored"
    return f"{path} is {brief(before)} in the files, but reads {brief(after)}"


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return value is None or value == ABSENT or isinstance(value, (int, float))


def _resolved(before: Any, after: Any) -> bool:
    """Whether Ray only looked up a class by its name, or wrapped a value in an object."""
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return all(old == new or _resolved(old, new) for old, new in zip(before, after))
    return after != ABSENT and before is not None and is_opaque(after) != is_opaque(before)


def _read(config: Any, key: str) -> Any:
    try:
        return config[key] if isinstance(config, dict) else getattr(config, _attribute(config, key))
    except Exception:  # A retired property raises whatever it likes.
        return ABSENT


def _attribute(config: Any, key: str) -> str:
    return str(config._translate_special_keys(key, False))


def unread(stored: Any, default: Any) -> list[str]:
    """Stored keys that this release's config does not have, or keeps only as retired."""
    known = default if isinstance(default, dict) else {**default.to_dict(), **vars(default)}

    def is_read(key: str, value: Any) -> bool:
        if key not in known and not isinstance(default, dict):
            key = _attribute(default, key)
            if isinstance(getattr(type(default), key, None), property):
                return _read(default, key) is not ABSENT  # `not_arrived` judges its value.
        return key in known and (plain(known[key]) != _DEPRECATED or plain(value) == _DEPRECATED)

    return [str(key) for key, value in entries(stored).items() if not is_read(key, value)]
