"""The code that loading a checkpoint would run, for its user to judge first."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.formats.by_value import stored_code
from rlckpt.upgrade.needs import needs

# Ray imports and calls what these name, when they are text.
_IMPORTED_SETTINGS = (
    *("env", "input_", "callbacks_class", "env_runner_cls", "sample_collector"),
    *("exploration_config.type", "replay_buffer_config.type"),
)
_OUTSIDE_RAY = re.compile(r"(?!ray\.)(\w+(\.\w+)+|[\w.]+:.+)")


def code_to_trust(agent: Agent) -> list[str]:
    """Its functions and classes, and what it imports or calls outside Ray's own stack.

    Functions that claim to be Ray's are listed too, since a pickle can claim anything.
    """
    carried = stored_code(file.document.graph for file in agent.raw.indexed)
    found = [f"{need.kind} {need.name}" for need in needs(agent) if not need.registered]
    found += (f"import {name}" for name in _named_as_text(agent))
    found += (f"{code.kind} {code.name} ({code.place})" for code in carried)
    return list(dict.fromkeys(found))


def _named_as_text(agent: Agent) -> Iterator[str]:
    values = [config.get(key) for config in agent.configs for key in _IMPORTED_SETTINGS]
    values += [*agent.named_classes, *(policy.stored_class for policy in agent.policies)]
    for value in values:
        if isinstance(value, str) and _OUTSIDE_RAY.fullmatch(value) and "://" not in value:
            yield value.partition(":")[0]  # gymnasium imports what stands before a colon.
