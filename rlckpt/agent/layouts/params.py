"""The config of a single-file checkpoint, which up to Ray 2.0 Tune keeps beside the state."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.journal import blocker, change, note
from rlckpt.agent.layouts.configs import MULTI_AGENT, SPEC_FIELDS
from rlckpt.agent.layouts.single_file import MULTI_AGENT_KEYS, PARAMS, make_spec, merged
from rlckpt.agent.settings import DEFAULT_POLICY, DICT_SPELLINGS
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global, attributes, dig, mapping
from rlckpt.formats.values import show

_CLASS_TEXT = re.compile(r"<class '([\w.]+\.\w+)'>")
_OBJECT_TEXT = re.compile(r"<.* at 0x[0-9a-fA-F]+>", re.DOTALL)


def gather(agent: Agent, defaults: Mapping[str, Any]) -> Iterator[Finding]:
    """Leave one complete config, in the worker's state, as the source of every later copy."""
    if not (file := agent.single_file):
        return
    checkpoint = agent.raw
    worker = Entries(checkpoint[file]).part("worker").stored
    if not mapping(worker.get("policy_specs")):
        yield blocker(
            f"{file} does not describe its policies, as Ray 1.13 and 2.0 do",
            file,
            hint="restore it under Ray 1.13, save it again, and migrate that"
            if worker
            else "ES and ARS save only weights: restore it under its own Ray, and use get_weights",
        )
        return
    # The last result holds the config as validated, and params only what the user gave.
    last_result = agent.tune_metadata.part("last_result")
    complete = mapping(last_result.pop("config", None)) or mapping(worker.get("policy_config"))
    given = checkpoint.entries("params.pkl").stored
    if not complete and not given:
        given = _from_json(agent.params.stored)
        if lost := list(_object_texts(given)):
            yield blocker(
                f"params.json holds only a description of {', '.join(lost)}",
                "params.json",
                hint="""add the trial's params.pkl, or write each as "<class 'module.name'>\"""",
            )
            return
    if not complete and not given:
        yield blocker(
            f"{file} holds no config",
            file,
            hint="put the trial's params.pkl or params.json beside it",
        )
        return
    config = complete or merged(_as_dict(defaults), given)
    # Ray 1.13 registers an environment's class, and from then on keeps only its name.
    for each in (config, mapping(config.get("evaluation_config"))):
        if isinstance(env := given.get("env"), Global) and each.get("env") == env.name:
            each["env"] = env
    has_policies = "params.pkl" in checkpoint or complete  # params.json does not keep them
    frozen = _leave_added_policies_frozen(config, given, worker["policy_specs"], file)
    findings = [*frozen] if has_policies else []
    _list_policies(config, worker["policy_specs"])
    worker["policy_config"] = config
    for name in checkpoint.files.keys() & PARAMS:
        del checkpoint[name]
    yield change("keep the whole config with the state", file)
    yield from findings


def _as_dict(defaults: Mapping[str, Any]) -> dict[Any, Any]:
    """An algorithm's default config, spelled as `to_dict` does."""
    config: dict[Any, Any] = {"framework": None, MULTI_AGENT: {}}
    for key, value in defaults.items():
        if key not in ("algo_class", "trainer_class"):
            holder = config[MULTI_AGENT] if key in MULTI_AGENT_KEYS else config
            holder[DICT_SPELLINGS.get(key, key)] = value
    return config


def _leave_added_policies_frozen(
    config: dict[Any, Any], given: dict[Any, Any], built: dict[Any, Any], file: str
) -> Iterator[Finding]:
    """Unless told otherwise, these releases train only the policies that they started with."""
    stated = (dig(each, "multiagent", "policies") for each in (given, config))
    listed = next(filter(None, stated), [DEFAULT_POLICY])
    ids = listed if isinstance(listed, list | tuple | set) else mapping(listed)
    first = [name for name in built if name in ids]
    if not first or len(first) == len(built):
        return
    yield note(
        "agents map to policies, and policies train, as they did when training began",
        name="added-policies",
        why="the checkpoint does not hold what add_policy was given",
        hint="pass policy_mapping_fn and policies_to_train to from_checkpoint",
    )
    multi_agent = config.setdefault("multiagent", {})
    if multi_agent.get("policies_to_train") is None:
        multi_agent["policies_to_train"] = first
        yield change(
            f"go on training only {show(first, 60)}",
            file,
            name="policies_to_train",
            why="None now includes the policies that were added later",
            old=None,
            new=first,
        )


def _list_policies(config: dict[Any, Any], built: dict[Any, Any]) -> None:
    """Give the config a PolicySpec object for each policy that the worker had."""
    multi_agent = config.setdefault("multiagent", {})
    listed = mapping(multi_agent.get("policies"))
    for policy_id, stored in built.items():
        if not isinstance(stored, Call):
            continue  # with connectors on, Ray 2.0 stores it serialized
        built[policy_id] = stored = make_spec(stored)
        kind, observations, actions, overrides = map(attributes(stored).get, SPEC_FIELDS)
        if not isinstance(given := listed.get(policy_id), Call | tuple):
            given = (kind, dig(observations, "original_space") or observations, actions)
        listed[policy_id] = make_spec(given)
        listed[policy_id].state["config"] = overrides  # shared, so that rules reach both
    multi_agent["policies"] = listed


def _from_json(value: Any, key: str = "") -> Any:
    """Tune writes what JSON cannot hold as its `str`."""
    if key in ("policies", "observation_space", "action_space"):
        return {} if key == "policies" else None  # the worker's state has the objects
    if isinstance(value, dict):
        return {name: _from_json(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    if isinstance(value, str) and (named := _CLASS_TEXT.fullmatch(value)):
        return Global.of(named[1])
    if isinstance(value, str) and key == "policies_to_train" and value.startswith("{'"):
        return sorted(ast.literal_eval(value))
    return value


def _object_texts(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, str) and _OBJECT_TEXT.fullmatch(value):
        yield path[1:]
    for key, item in enumerate(value) if isinstance(value, list) else mapping(value).items():
        yield from _object_texts(item, f"{path}.{key}")
