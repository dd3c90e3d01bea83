"""The settings that an agent reads otherwise than the original did."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

from rlckpt.agent.secrets import display
from rlckpt.agent.settings import ATTRIBUTES
from rlckpt.rules import DEPRECATED
from rlckpt.verify.probe.differences import ABSENT, changed, is_opaque
from rlckpt.verify.state_differences import Examination

# Ray fills these in as it builds. What they stand for is compared through its effects.
_DERIVED = {"policies", "evaluation_config", "env", "_rl_module_spec", "in_evaluation"}
# In a policy's own config, building a DQN network sets the first, and nothing reads the others.
_NOT_THE_POLICYS = ("model.no_final_linear", "policies_to_train", "minibatch_buffer_size")


def setting_differences(
    original: Examination, migrated: Examination, renamed: Mapping[str, str], moved_names: Set[str]
) -> dict[str, str]:
    """What became of each, by its dotted key. Only those that both releases have are compared."""
    found = {}
    for policy, settings in original["settings"].items():  # The algorithm's have an empty name.
        before = _by_later_names(settings, renamed)
        after = _by_later_names(migrated["settings"].get(policy, {}), renamed)
        for path, old, new in changed(before, after):
            is_unread = policy and path in _NOT_THE_POLICYS
            is_code = _holds_code([old, new]) or (isinstance(old, str) and old in moved_names)
            if is_unread or is_code or new in (ABSENT, DEPRECATED):
                continue
            text = f"{path} was {display(path, old, 60)}, and is {display(path, new, 60)}"
            found[path] = f"{policy}: {text}" if policy else text
    return found


def _by_later_names(settings: dict[str, Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for spelling, value in settings.items():
        key = ATTRIBUTES.get(spelling, spelling)
        if value == DEPRECATED or key in _DERIVED:  # A retired name lingers beside its successor.
            continue
        if key in renamed:
            found.setdefault(renamed[key], value)
        else:
            found[key] = value
    return found


def _holds_code(value: Any) -> bool:
    """Classes and functions have other names in other releases."""
    if isinstance(value, list | dict):
        return any(map(_holds_code, value.values() if isinstance(value, dict) else value))
    return is_opaque(value)
