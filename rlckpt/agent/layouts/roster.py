"""Every place where a checkpoint keeps something by the id of a policy."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import optimizers
from rlckpt.agent.layouts.configs import is_config
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.layouts.single_file import PARAMS
from rlckpt.agent.settings import DEFAULT_POLICY, Settings
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call, edit_items, mapping

POLICIES = "policies"
"""The subject of the edit that records a policy's coming, going or new id."""
FOLLOWING = "by policy"
"""The subject of the edits that follow from it."""
SEATS = "mapping"
"""The subject of an edit that gives one policy's agents to another, or all to a new function."""
OWN_ID = "__policy_id"
OVERRIDES = "algorithm_config_overrides_per_module"
SPECS = ("rl_module_specs", "module_specs")

Names = Mapping[str, str | None]
"""By a policy's id, its new one, or None if it goes."""
Place = tuple[Entries, str]

_FOLDER = re.compile(r"(policies/|learner/module_state/|(?:[^/]+/)+?rl_module/)([^/]+)(/.+)")
_FOLDER_IN_MODULE = re.compile(r"()(?!module_state_(?:dir|path)/)([^/]+)(/.*module_state\.\w+)")
_ANY_FOLDER = re.compile(r"()([^/]+)(/.+)")
_MAPPINGS = ("policy_mapping_fn", "eval_policy_mapping_fn", "agent_to_module_mapping_fn")
_CONTAINERS = ("MultiRLModuleConfig", "MultiAgentRLModuleConfig")
_METRIC_PARTS = "--"


def ids(agent: Agent) -> list[str]:
    """Those with no weights or no file count too: a scripted module, or a policy left unsaved."""
    pattern = _FOLDER_IN_MODULE if agent.kind == "module" else _FOLDER
    stored = [found[2] for found in map(pattern.fullmatch, agent.raw.parsed) if found]
    listed = agent.config.policy_ids if agent.kind == "algorithm" and agent.config else []
    others = [each for each in map(_text, listed) if each != DEFAULT_POLICY]
    return sorted({*stored, *others, *(policy.id for policy in agent.policies)})


def is_alone(agent: Agent) -> bool:
    """Whether it is one Policy or RLModule, which has no id."""
    return agent.kind != "algorithm" and ids(agent) == [DEFAULT_POLICY]


def folder_of(policy_id: str) -> str:
    """On the old stack. A finding with this place is about that policy alone."""
    return f"policies/{policy_id}/"


def relabel(agent: Agent, names: Names) -> None:
    """Drop and rename policies, all at once, with all that is theirs. No code is touched."""
    for old, new in names.items():
        agent.raw.journal.write_name(agent.state.place, POLICIES, old, new)
    relabel_belongings(agent, names)
    for holder, key in (*listings(agent), *trained_places(agent), *spec_places(agent)):
        relabel_in(holder, key, names)
    for holder in agent.having("modules_to_load", FOLLOWING):
        relabel_in(holder, "modules_to_load", names)
    _relabel_metrics(agent.metrics, names, below="learners")
    _relabel_metrics(agent.learner_metrics, names, below="")


def relabel_belongings(agent: Agent, names: Names) -> None:
    """What a policy takes along when another is put in its place."""
    everyone = ids(agent)
    for policy in agent.worker_policies:
        if new := names.get(policy.id):
            take_id(policy, new, agent.framework)
    optimizers.relabel(agent.raw, everyone, names)
    _move_folders(agent, names)
    relabel_in(agent.worker, "filters", names)
    if file := agent.single_file:
        relabel_in(agent.worker, "state", names)
        relabel_in(agent.worker, "policy_specs", names)
        agent.raw.put(file, agent.raw.take(file))  # so that its policies are looked up again
    _relabel_replay(agent.replay_buffer, names)
    for key in (OVERRIDES, "_per_module_overrides"):
        for holder, name in in_configs(agent, key):
            relabel_in(holder, name, names)


def take_id(policy: WorkerPolicy, new: str, framework: str) -> None:
    """Inside the policy's own file. A TensorFlow graph names its variables after the id."""
    if policy.config and OWN_ID in policy.config:
        _following(policy.config.entries)[OWN_ID] = new
    if framework == "tf" and (first := next(iter(policy.tensors), None)):
        old = str(first).partition("/")[0]
        for variables in (policy.tensors, policy.state.part(optimizers.OF_POLICY)):
            variables.rename({name: _rescoped(str(name), old, new) for name in variables})


def relabel_in(holder: Entries, key: str, names: Names) -> None:
    """`holder[key]` may be a dict by id, a list of ids, or anything else, which stays."""
    held = holder.get(key)
    listed = held if isinstance(held, list | tuple | set | frozenset) else mapping(held)
    if names.keys().isdisjoint(map(_text, listed)):
        return
    labels = {each: names.get(_text(each), each) for each in listed}
    kept = {old: new for old, new in labels.items() if new is not None}
    # A new container, since copies of a config share them, and two ids may be changing places.
    if not isinstance(listed, dict):
        _following(holder)[key] = type(listed)(kept.values())
        return
    entries = {new: listed[old] for old, new in kept.items()}
    is_object = isinstance(held, Call)
    _following(holder)[key] = Call(held.func, held.args, entries=entries) if is_object else entries


def in_configs(agent: Agent, key: str) -> Iterator[Place]:
    # A single file's trial holds only the settings that the user gave.
    given = (agent.raw.entries(name) for name in PARAMS if agent.single_file)
    partial = [Settings(each.stored, each.file) for each in given if not is_config(each.stored)]
    for config in (*agent.holding(key), *(each for each in partial if key in each)):
        holder, name = config.slot(key)
        yield Entries(holder, config.entries.file, FOLLOWING), name


def listings(agent: Agent) -> Iterator[Place]:
    """Where all the policies are listed."""
    yield from in_configs(agent, "policies")
    yield from _those_with("policy_ids", agent.worker, *agent.labels)


def trained_places(agent: Agent) -> Iterator[Place]:
    """Each holds None for all, some ids, or a function of an id. A state overrules the config."""
    yield from in_configs(agent, "policies_to_train")
    yield from _those_with("is_policy_to_train", agent.worker)
    yield from _those_with("should_module_be_updated", *optimizers.learner_states(agent.raw))


def mapping_places(agent: Agent) -> Iterator[Place]:
    for key in _MAPPINGS:
        yield from ((holder, key) for holder in agent.having(key, FOLLOWING))


def spec_places(agent: Agent) -> Iterator[Place]:
    """Where the specs of all the RLModules are kept."""
    for key in SPECS:
        yield from ((holder, key) for holder in agent.having(key, FOLLOWING))
    yield from _those_with("modules", *agent.objects(*_CONTAINERS))


def _those_with(key: str, *holders: Entries) -> Iterator[Place]:
    return ((_following(holder), key) for holder in holders if key in holder)


def _following(holder: Entries) -> Entries:
    return Entries(holder.stored, holder.file, FOLLOWING)


def _move_folders(agent: Agent, names: Names) -> None:
    pattern = _ANY_FOLDER if agent.kind == "module" else _FOLDER
    parts = (found for found in map(pattern.fullmatch, agent.raw.files) if found)
    agent.raw.rearrange(
        {
            found[0]: f"{found[1]}{new}{found[3]}" if (new := names[found[2]]) else None
            for found in parts
            if found[2] in names
        }
    )


def _relabel_replay(buffer: Entries, names: Names) -> None:
    def relabel_step(step: Any) -> bool:
        batches = mapping(Entries(step).get("policy_batches"))
        labels = [(names.get(_text(key), key), batch) for key, batch in batches.items()]
        is_changed = not names.keys().isdisjoint(map(_text, batches))
        batches.clear()
        batches.update((key, batch) for key, batch in labels if key is not None)
        return is_changed

    relabel_in(buffer, "replay_buffers", names)
    # In lockstep mode there is one buffer, whose every step holds a batch for each policy.
    steps = buffer.at("replay_buffers", "__all__", "_storage")
    if steps and buffer.file and edit_items(steps, relabel_step):
        buffer.file.record(buffer.subject, "policy_batches", new=steps)
        buffer.file.reindex()


def _relabel_metrics(metrics: Entries, names: Names, below: str) -> None:
    """An id follows `below`, or a metric that is by module. An agent may have the same id."""

    def labelled(key: Any) -> Any:
        parts = [*key] if isinstance(key, tuple) else str(key).split(_METRIC_PARTS)
        for at, before in enumerate(["", *parts[:-1]]):
            if parts[at] in names and (before == below or "module" in str(before)):
                if (new := names[parts[at]]) is None:
                    return None
                parts[at] = new
                return tuple(parts) if isinstance(key, tuple) else _METRIC_PARTS.join(parts)
        return key

    keys = {key: labelled(key) for key in metrics}
    if any(old != new for old, new in keys.items()):
        metrics.replace({new: metrics[old] for old, new in keys.items() if new is not None})


def _rescoped(name: str, old: str, new: str) -> str:
    """An optimizer's variable has the scope twice: its own, and that of its weight."""
    parts = name.split("/")
    scopes = [new if part == old else part for part in parts[:-1]]
    return "/".join([*scopes, parts[-1]])


def _text(policy_id: Any) -> str:
    return str(scalar(policy_id))
