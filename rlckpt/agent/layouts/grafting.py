"""Put a policy of one agent into another. Both are in the same release's layout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import optimizers, roster
from rlckpt.agent.layouts.components import MODULES, drop_from_states
from rlckpt.agent.layouts.configs import SPEC_FIELDS, spec_field
from rlckpt.agent.layouts.policies import Module, WorkerPolicy
from rlckpt.agent.layouts.roster import FOLLOWING, OVERRIDES, OWN_ID, POLICIES
from rlckpt.agent.policy import Policy
from rlckpt.agent.settings import Settings
from rlckpt.formats.graph import Call, copied, mapping

_SPEC = "ray.rllib.core.rl_module.rl_module.RLModuleSpec"
_BLANK = (None, None, None, None)
_CONFIGS_SPEC, _MODEL = "_rl_module_spec", "_model_config"


def add_policy(
    host: Agent,
    name: str,
    donor: Agent,
    policy: WorkerPolicy,
    settings: Mapping[str, Any],
    spec: tuple[Any, Any, Any],
) -> None:
    """`settings` are the policy's own. For the rest, it takes after the host's policies.

    `spec` is its class and spaces.
    """
    assert host.config
    shared = next(each.config for each in host.worker_policies if each.config)
    policy.state.part("policy_spec")["config"] = own = copied(shared.entries.stored)
    Settings(own, policy.state.file).update({**settings, OWN_ID: name})
    roster.take_id(policy, name, donor.framework)
    stored_filter = donor.worker_filters.get(policy.id)
    # Ray insists on the worker's copy of each filter that it builds. A lone policy has none, and
    # its stored connectors bring the filter.
    built_from = settings if stored_filter else {**settings, "observation_filter": "NoFilter"}
    overrides = host.config.differing(built_from)

    _make_room(host, name)
    _move_files(donor, policy, host, roster.folder_of(name))
    if stored_filter:
        host.worker_filters[name] = copied(stored_filter)
    enlist(host, name, (*spec, overrides))


def add_module(
    host: Agent,
    name: str,
    donor: Agent,
    module: Module,
    settings: Mapping[str, Any],
    spec: tuple[Any, Any, Any],
) -> None:
    assert host.config
    everyone = roster.ids(donor)
    names = {each: name if each == module.id else None for each in everyone}
    trained_by = {}
    for state in optimizers.learner_states(donor.raw):
        trained_by = optimizers.relabelled(state.part("optimizer"), everyone, names)
    overrides = host.config.differing(settings)

    _make_room(host, name)
    _move_files(donor, module, host, f"{MODULES}{name}/")
    optimizers.learner_states(host.raw)[0].part("optimizer").update(copied(trained_by))
    for holder, key in roster.in_configs(host, OVERRIDES) if overrides else ():
        holder[key] = {**mapping(holder[key]), name: copied(overrides)}
    enlist(host, name, (*spec, None))
    build_as_stored(host, next(each for each in host.modules if each.id == name))


def state_spaces(agent: Agent, spaces: Mapping[str, tuple[Any, Any]]) -> None:
    """In the config that Ray builds from, for each policy that it lists and leaves them open."""
    config = agent.config
    if not (config and config.is_multi_agent):
        return
    listed, stated = mapping(config["policies"]) or dict.fromkeys(config.policy_ids, _BLANK), {}
    for name in listed.keys() & spaces.keys():
        kind, *given, overrides = (spec_field(listed[name], field) for field in SPEC_FIELDS)
        if None in given:
            filled = (own or copied(known) for own, known in zip(given, spaces[name], strict=True))
            stated[name] = (kind, *filled, overrides)
    if stated:
        holder, key = next(roster.in_configs(agent, "policies"))
        holder[key] = {**listed, **stated}


def build_as_stored(host: Agent, module: Policy) -> None:
    """Ray builds an algorithm's modules from specs, and skips the weights that then do not fit."""
    for holder, key in [*roster.spec_places(host)]:
        if isinstance(held := holder[key], set):
            holder[key] = {*held, module.id}
        elif isinstance(held, dict):
            holder[key] = {**held, module.id: _spec_of(module)}
    drop_from_states(host, "_multi_rl_module_spec")  # Ray 2.40 would remove what that one lacks.
    learners = host.learner_group.child("learner").keywords.get("module_spec")
    specs = {each.id: _spec_of(each) for each in host.modules}
    for config in host.complete_configs:
        entries = Entries(config.entries.stored, config.entries.file, FOLLOWING)
        if config.is_multi_agent:
            whole = copied(learners)
            for key in Entries(whole).keys() & roster.SPECS:
                whole.state[key] = {**mapping(whole.state[key]), **copied(specs)}
            entries[_CONFIGS_SPEC] = whole
        else:
            entries[_CONFIGS_SPEC] = copied(specs[module.id])
        # What a spec leaves open, Ray takes from here. The others' specs now hold all of it.
        if not (model := config.part(_MODEL)).keys() <= module.model_config.keys():
            entries[_MODEL] = {key: model[key] for key in model if key in module.model_config}


def drop_optimizers(host: Agent, module: Policy) -> None:
    optimizers.relabel(host.raw, roster.ids(host), {module.id: None})


def _spec_of(module: Policy) -> Call:
    unset = dict.fromkeys(("load_state_path", "model_config_dict"))
    fields = {"module_class": module.stored_class, "learner_only": False, **unset}
    spec: Call = copied(Call.instance(_SPEC, fields | module.arguments.stored))
    return spec


def _make_room(host: Agent, name: str) -> None:
    host.raw.journal.write_name(host.state.place, POLICIES, None, name)
    roster.relabel_belongings(host, {name: None})


def _move_files(donor: Agent, policy: Policy, host: Agent, folder: str) -> None:
    source = policy.file[: policy.file.rfind("/") + 1]
    for name in [name for name in donor.raw.files if name.startswith(source)]:
        if source or name in donor.raw.parsed:  # Beside a lone one lie its user's own files.
            moved = folder + name.removeprefix(source)
            host.raw.put(moved, donor.raw.take(name))
            host.raw.journal.write_name(moved, "files", None, moved)


def enlist(host: Agent, name: str, spec: tuple[Any, ...]) -> None:
    """`spec` is a PolicySpec as a tuple, which every release takes."""
    for holder, key in [*roster.listings(host)]:
        listed = holder[key]
        if key == "policies":
            given = mapping(listed) or dict.fromkeys(listed or (), _BLANK)
            holder[key] = {**given, name: copied(spec)}
        elif name not in listed:
            holder[key] = type(listed)([*listed, name])
