"""The settings that someone chose, as against those that Ray filled in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.secrets import display
from rlckpt.formats.graph import mapping
from rlckpt.formats.values import same, show
from rlckpt.releases import known
from rlckpt.rules import ABSENT, DEPRECATED, facts_of
from rlckpt.upgrade.source import Source

_BOOKKEEPING = frozenset(
    {
        "class",
        "algo_class",
        "_is_frozen",
        "_is_atari",
        "is_atari",
        "simple_optimizer",
        "worker_index",
    }
    | {"_prior_exploration_config", "_per_module_overrides", "__policy_id", "__stdout_file__"}
    | {"__stderr_file__", "__trial_info__", "policies", "observation_space", "action_space"}
)
"""Ray sets these itself, or the report shows them elsewhere."""
_DEPTH = 3


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    default: str | None
    """None where Ray has no default for it."""


def changed_settings(checkpoint: Checkpoint, source: Source, show_secrets: bool) -> list[Setting]:
    if (config := checkpoint.config) is None:
        return []
    facts = facts_of(source.release or known()[0], source.algorithm)
    defaults = facts.defaults
    keys = {facts.aliases.get(key, key) if key not in defaults else key for key in config}
    return [
        Setting(
            key,
            show(value) if show_secrets else display(key, value),
            None if default is ABSENT else show(default),
        )
        for top in sorted(keys - _BOOKKEEPING)
        if top in config
        for key, value, default in _leaves(top, config[top], defaults.get(top, ABSENT))
        if not same(value, default) and not (default is ABSENT and _is_unset(value))
    ]


def _leaves(key: str, value: Any, default: Any) -> Iterator[tuple[str, Any, Any]]:
    entries = mapping(value)
    if entries and key.count(".") < _DEPTH and all(isinstance(name, str) for name in entries):
        for name, held in entries.items():
            yield from _leaves(f"{key}.{name}", held, mapping(default).get(name, ABSENT))
    else:
        yield key, value, default


def _is_unset(value: Any) -> bool:
    return value is None or same(value, DEPRECATED)
