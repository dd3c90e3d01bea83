"""The code that loading a checkpoint would run, for its user to judge first."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.by_value import stored_code
from rlckpt.formats.graph import dig
from rlckpt.upgrade.needs import needs

# Ray imports and calls what these name, when they are text.
_IMPORTED_SETTINGS = (
    *("env", "input_", "callbacks_class", "env_runner_cls", "sample_collector"),
    *("exploration_config.type", "replay_buffer_config.type"),
)
_OUTSIDE_RAY = re.compile(r"(?!ray\.)(\w+(\.\w+)+|[\w.]+:.+)")


def code_to_trust(checkpoint: Checkpoint) -> list[str]:
    """Its functions and classes, and what it imports or calls outside Ray's own stack.

    Functions that claim to be Ray's are listed too, since a pickle can claim anything.
    """
    carried = stored_code(checkpoint.document(name).graph for name in checkpoint.documents)
    found = [f"{need.kind} {need.name}" for need in needs(checkpoint) if not need.registered]
    found += (f"import {name}" for name in _named_as_text(checkpoint))
    found += (f"{code.kind} {code.name} ({code.place})" for code in carried)
    return list(dict.fromkeys(found))


def _named_as_text(checkpoint: Checkpoint) -> Iterator[str]:
    values = [config.get(key) for config in checkpoint.configs for key in _IMPORTED_SETTINGS]
    for name in checkpoint.documents:
        state = checkpoint[name]
        values += [dig(state, "algorithm_class"), dig(state, "policy_spec", "policy_class")]
        spec = dig(state, "module_spec_dict")
        values += [dig(spec, "module_class"), dig(spec, "module_config", "catalog_class_path")]
    for value in values:
        if isinstance(value, str) and _OUTSIDE_RAY.fullmatch(value) and "://" not in value:
            yield value.partition(":")[0]  # gymnasium imports what stands before a colon.
