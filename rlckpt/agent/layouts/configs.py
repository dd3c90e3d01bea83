"""How a stored config is told from any other dict, and where it keeps overrides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.formats.graph import dig, mapping

EVALUATION = "evaluation_config"
MULTI_AGENT = "multiagent"
"""Up to Ray 2.5, `to_dict` nests the multi-agent settings under this key."""
SPEC_FIELDS = ("policy_class", "observation_space", "action_space", "config")
"""Of a PolicySpec, which is an object or a tuple."""
IN_EVERY_CONFIG = "batch_mode"

_PER_MODULE = "algorithm_config_overrides_per_module"


def is_config(entries: dict[Any, Any]) -> bool:
    """By its keys and not by its place, since Ray keeps storing configs in new places."""
    return (
        "rollout_fragment_length" in entries or "sample_batch_size" in entries
    ) and entries.keys() >= {"gamma", "env_config", "num_gpus", IN_EVERY_CONFIG}


def holds_overrides(key: str) -> bool:
    return key.startswith((EVALUATION, "policies", _PER_MODULE, MULTI_AGENT))


def overrides_in(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each with its role."""
    yield EVALUATION, config.get(EVALUATION)
    for name, spec in mapping(config.get("policies")).items():
        yield f"policies.{name}", spec_field(spec, "config")
    for name, stored in mapping(config.get(_PER_MODULE)).items():
        yield f"{_PER_MODULE}.{name}", stored


def spec_field(spec: Any, name: str) -> Any:
    """Up to Ray 1.13 a PolicySpec is a named tuple, and from 2.38 a config holds a plain one."""
    index = SPEC_FIELDS.index(name)
    return dig(spec, name) or dig(spec, index) or dig(getattr(spec, "args", None), index)
