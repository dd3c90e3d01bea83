"""A migrated config as the builder calls of its release."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from packaging.version import Version

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import parts
from rlckpt.errors import RlckptError
from rlckpt.formats import by_value
from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import Global, mapping
from rlckpt.printed.literals import Literals, is_name, quoted
from rlckpt.printed.loading import registrations
from rlckpt.releases import Algorithm
from rlckpt.rules import ABSENT, facts_of
from rlckpt.upgrade.plan import Plan
from rlckpt.upgrade.settings import defaults_of, in_force, is_default

_FIRST = ("api_stack", "experimental", "environment", "framework", "rollouts", "env_runners")
"""The stack comes first, since choosing it resets the exploration."""
_ARGUMENTS = {"framework_str": "framework", "optimization": "optimization_config"}
_BEHIND_A_PROPERTY = (
    *("_learner_class", "_minibatch_size", "_rl_module_spec", "_model_config"),
    *("_model_config_dict", "_train_batch_size_per_learner", "_learner_connector"),
    *("_env_to_module_connector", "_module_to_env_connector"),
)
_NO_ARGUMENT = frozenset(
    {"synchronize_filters", "_set_off_policy_estimation_methods", "stats_cls_lookup"}
    | {"dataset_num_iters_per_eval_runner"}
)
_CONVERTED_CODE = "converted_code"
_MERGED = ("model", "policy_model_config", "q_model_config")
"""Their builders update the default, so they take only what differs."""


def builder_script(agent: Agent, planned: Plan, show_secrets: bool) -> str:
    """For `agent` as `planned` has left it."""
    release, name = planned.target.release, planned.source.algorithm
    facts = facts_of(release, name)
    if agent.config is None or name is None or not facts.config_path:
        raise RlckptError(
            f"{agent.root} holds no config that Ray {release.minor} has builder calls for",
            hint="give the Algorithm's checkpoint, and --to 2.4 or later",
        )
    literals = Literals(release, show_secrets, {policy.id for policy in agent.policies})
    calls: dict[str, list[str]] = {}
    assignments = []
    for key, value in _needed(agent, planned, facts).items():
        try:
            if _holds_converted_code(value):
                literals.imports["import pickle"] = None
                literals.definitions[_stored_settings(agent, planned)] = None
                source = f"stored[{literals.source(key)}]"
            else:
                source = literals.setting(key, value)
        except (RecursionError, FormatError) as error:
            raise RlckptError(
                f"{agent.root}: {key} is too deep or too large to be written as code",
                hint="leave out --code",
            ) from error
        if key in facts.groups and key not in _NO_ARGUMENT:
            calls.setdefault(facts.groups[key], []).append(f"{_argument(key)}={source}")
        elif is_name(key):
            assignments.append(f"config.{key} = {source}")
        else:
            assignments.append(f"setattr(config, {literals.source(key)}, {source})")
    subclass = _users_class(agent)
    chain = [f"{literals.name(Global.of(facts.config_path))}()"]
    for method in sorted(calls, key=lambda method: (*_FIRST, method).index(method)):
        chain += _call(method, calls[method])
    if subclass:
        assignments.append(f"config.algo_class = {literals.source(subclass)}")
    build = "build_algo" if release.version >= Version("2.41") else "build"
    paragraphs = [
        "\n".join(sorted(literals.imports, key=lambda row: (row.startswith("from"), row))),
        *literals.definitions,
        "\n".join(registrations(agent)),
        "\n".join(["config = (", *(f"    {row}" for row in chain), ")", *assignments]),
        f"algo = config.{build}()",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _holds_converted_code(value: Any) -> bool:
    """`--stack new` stores code that is in no module, so only the checkpoint can supply it."""
    return any(code.module == _CONVERTED_CODE for code in by_value.stored_code([value]))


def _stored_settings(agent: Agent, planned: Plan) -> str:
    assert agent.config
    is_at_hand = isinstance(agent.root, Path) and not planned.edits
    folder = quoted(str(agent.root)) if is_at_hand else "migrated_folder"
    config = f"pickle.load(file){parts.CONFIG_IN_RECIPE}"
    return "\n".join(
        [
            *["# Define migrated_folder: where this checkpoint lies, migrated."] * (not is_at_hand),
            "# The conversion to the new API stack stored some code in the checkpoint.",
            f'with open({folder} + {quoted("/" + agent.config.file)}, "rb") as file:',
            f"    stored = {f'vars({config})' if agent.config.owner else config}",
        ]
    )


def _needed(agent: Agent, planned: Plan, facts: Algorithm) -> dict[str, Any]:
    defaults = {**facts.defaults, **defaults_of(facts)}
    if agent.stack == "old" and defaults.get("_prior_exploration_config"):
        defaults["exploration_config"] = defaults["_prior_exploration_config"]
    needed = {}
    for key, value in in_force(agent, planned.target.release, facts.name).items():
        default = defaults.get(key, ABSENT)
        if key in _MERGED:
            value, default = _own_entries(value, default), {}
        if not is_default(value, default):
            needed[key] = value
    return needed


def _own_entries(value: Any, default: Any) -> dict[Any, Any]:
    entries = mapping(value).items()
    return {k: v for k, v in entries if not is_default(v, mapping(default).get(k, ABSENT))}


def _users_class(agent: Agent) -> Global | None:
    stored = agent.algorithm_class
    return stored if isinstance(stored, Global) and not stored.path.startswith("ray.") else None


def _argument(key: str) -> str:
    if key in _BEHIND_A_PROPERTY:
        return key[1:]
    return _ARGUMENTS.get(key, key.replace("callbacks_on_", "on_"))


def _call(method: str, arguments: list[str]) -> list[str]:
    if len(joined := f".{method}({', '.join(arguments)})") <= 84:
        return [joined]
    return [f".{method}(", *(f"    {argument}," for argument in arguments), ")"]
