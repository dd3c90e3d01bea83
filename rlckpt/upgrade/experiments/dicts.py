"""A trial's config: any few settings in a dict, which Ray lays over the defaults of its release."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from rlckpt.agent.journal import ABSENT
from rlckpt.agent.layouts.configs import MULTI_AGENT, SPEC_FIELDS, spec_field
from rlckpt.agent.layouts.single_file import merged
from rlckpt.agent.layouts.tune_placeholders import holds_objects
from rlckpt.agent.search_space import Path
from rlckpt.formats.graph import mapping
from rlckpt.formats.values import same
from rlckpt.releases import Algorithm, Release, resolve
from rlckpt.rules import DEPRECATED

Config = dict[Any, Any]

_MULTI_AGENT_KEYS = (
    *("policies", "policy_mapping_fn", "policies_to_train", "policy_map_capacity"),
    *("count_steps_by", "observation_fn"),
)
"""Ray 2.5's `to_dict` has these in a dict of their own, and `update_from_dict` takes either."""
_STILL_UNDERSTOOD = {
    "num_workers": "num_env_runners",
    "num_cpus_for_driver": "num_cpus_for_main_process",
}
_STACK_FLAGS = (
    *("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"),
    *("_enable_new_api_stack", "_enable_rl_module_api"),
)
_ONE_FLAG_SETS_BOTH = "2.39.0"
_MERGED = ("model", "optimizer", "exploration_config", "replay_buffer_config")
"""Any other dict takes the place of its default."""


def as_dict(settings: Mapping[str, Any], facts: Algorithm) -> Config:
    """What `to_dict` makes of a config's attributes."""
    spelled = {facts.dict_spellings.get(key, key): value for key, value in settings.items()}
    left_out = facts.defaults.keys() - facts.dict_keys - {*_MULTI_AGENT_KEYS}
    config = {key: spelled[key] for key in spelled if key not in left_out and key != "class"}
    if type(policies := config.get("policies")) is dict:
        config["policies"] = {
            name: tuple(spec_field(spec, field) for field in SPEC_FIELDS)
            for name, spec in policies.items()
        }
    return config


def attribute_names(config: Config, facts: Algorithm) -> Config:
    """The settings in a dict, under the names of the attributes that Ray would give them to."""
    names = {old: new for old, new in _STILL_UNDERSTOOD.items() if new in facts.defaults}
    names |= {spelling: name for name, spelling in facts.dict_spellings.items()} | {**facts.aliases}
    flat = {**config, **mapping(config.get(MULTI_AGENT))}
    return {names.get(key, key): value for key, value in flat.items() if key != MULTI_AGENT}


def completed(config: Config, facts: Algorithm, release: Release) -> Config:
    """With every default, since the target's may be others. As `update_from_dict` has it."""
    given = attribute_names(config, facts)
    flag = next((given[key] for key in _STACK_FLAGS if type(given.get(key)) is bool), None)
    if flag is not None and release >= resolve(_ONE_FLAG_SETS_BOTH):
        given = dict.fromkeys(_STACK_FLAGS[:2], flag) | given
    if isinstance(ids := given.get("policies"), set | list | tuple):
        # As later releases spell it. A set would need a placeholder, which their configs lack.
        ordered = sorted(ids, key=str) if isinstance(ids, set) else ids
        given["policies"] = dict.fromkeys(ordered, (None,) * len(SPEC_FIELDS))
    defaults: Config = _defaults(facts) | ({"exploration_config": {}} if flag else {})
    spelled = {facts.dict_spellings.get(key, key): value for key, value in given.items()}
    nested = {key: spelled[key] for key in _MERGED if key in spelled}
    return defaults | spelled | merged({key: defaults.get(key) for key in nested}, nested)


def thinned(config: Config, given: Config, searched: Collection[Path], facts: Algorithm) -> Config:
    """Without what is the target's default, unless it was given or is searched."""

    def thin(settings: Config, own: Config, usual: Config, path: Path) -> Config:
        def is_needed(key: Any, value: Any) -> bool:
            is_searched = any(each[: len(path) + 1] == (*path, key) for each in searched)
            was_given = key in own and not same(value, DEPRECATED)
            return is_searched or was_given or not same(value, usual.get(key, ABSENT))

        return {key: value for key, value in settings.items() if is_needed(key, value)}

    defaults, key = _shared_defaults(facts), "model"
    kept = thin(config, given, defaults, ())
    if type(kept.get(key)) is dict:
        kept[key] = thin(kept[key], mapping(given.get(key)), mapping(defaults.get(key)), (key,))
    return kept


def without_usual_objects(config: Config, facts: Algorithm) -> Config:
    """Each object needs a placeholder, which a user's `param_space` might not have."""
    defaults = _shared_defaults(facts)
    return {
        key: value
        for key, value in config.items()
        if not (same(value, defaults.get(key, ABSENT)) and holds_objects(value))
    }


def _defaults(facts: Algorithm) -> Config:
    return as_dict({key: facts.default(key) for key in facts.defaults}, facts)


_shared_defaults = cache(_defaults)
