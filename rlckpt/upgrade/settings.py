"""A config as the values in force, leaf by leaf."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.configs import SPEC_FIELDS, spec_field
from rlckpt.agent.secrets import Place, display, is_secret
from rlckpt.agent.secrets_in_code import display_source
from rlckpt.formats import by_value
from rlckpt.formats.graph import Call
from rlckpt.formats.values import same, show
from rlckpt.releases import Algorithm, Release, minors
from rlckpt.rules import ABSENT, DEPRECATED, facts_of

_BOOKKEEPING = frozenset(
    {"class", "algo_class", "_is_frozen", "_is_atari", "is_atari", "simple_optimizer"}
    | {"worker_index", "_per_module_overrides", "__policy_id", "__trial_info__", "_is_online"}
    | {"_prior_exploration_config", "_AlgorithmConfig__prior_exploration_config"}
    | {"__stdout_file__", "__stderr_file__"}
)
"""Ray sets these itself."""
_OLD_STACK_ONLY = ("exploration_config", "preprocessor_pref", "observation_filter")
_PER_LEARNER = ("_train_batch_size_per_learner", "train_batch_size_per_learner")
_DEPTH = 3
_NEW_STACK_MODEL = {
    "fcnet_use_layernorm": False,
    "head_fcnet_use_layernorm": False,
    "fusionnet_hiddens": [256, 256],
    "fusionnet_activation": "tanh",
}
"""The fields of DefaultModelConfig that have no twin in `model`."""


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    default: str | None
    """None where Ray has no default for it."""


@cache
def defaults_of(facts: Algorithm) -> Mapping[str, Any]:
    return {
        key: _plain(key, value)
        for key, value in facts.defaults.items()
        if key not in _BOOKKEEPING and not same(value, DEPRECATED)
    }


@cache
def fallbacks(facts: Algorithm) -> Mapping[str, Any]:
    """Each leaf's value if it is left out. The new stack's model config defaults to a bare {}."""
    defaults = defaults_of(facts)
    model = {**defaults.get("model", {}), **_NEW_STACK_MODEL}
    model |= {key.replace("post_fcnet", "head_fcnet"): value for key, value in model.items()}
    model.pop("vf_share_layers", None)  # some algorithms fill in another value than `model` has
    return leaves({"_model_config": model, "_model_config_dict": model}) | leaves(defaults)


def in_force(agent: Agent, release: Release, algorithm: str | None) -> dict[str, Any]:
    """The settings that `release` reads for this agent, and the user's own. None that is stale."""
    config, facts = agent.config, facts_of(release, algorithm)
    if config is None:
        return {}
    known = defaults_of(facts)
    values = {key: _plain(key, config[key]) for key in known if key in config}
    spelled = {config.slot(key)[1] for key in values} | facts.defaults.keys() | _BOOKKEEPING
    for key in config:
        name, value = config.slot(key)[1], config[key]
        unset = value is None or same(value, DEPRECATED)
        if not (unset or {name, key} & spelled or _was_rays(key, release, algorithm)):
            values[key] = value
    if agent.stack == "new":
        ignored = [*_OLD_STACK_ONLY]
        if "_model_config" in known:
            ignored.append("model")
        if any(values.get(key) is not None for key in _PER_LEARNER):
            ignored.append("train_batch_size")
        values = {key: value for key, value in values.items() if key not in ignored}
    return values


def batch_size(agent: Agent) -> str | None:
    """The steps in one update, and how that comes about."""
    config = agent.config
    if config is None:
        return None
    rows, length = config.get("batch_size_B"), config.get("batch_length_T")
    if rows and length:  # DreamerV3
        return _product(rows, "sequences", length, "steps")
    each = next((config[key] for key in _PER_LEARNER if config.get(key) is not None), None)
    if each is not None and agent.stack == "new":
        learners = config.get("num_learners", config.get("num_learner_workers")) or 1
        return text(each) if learners == 1 else _product(learners, "learners", each, "each")
    total = config.get("train_batch_size")
    return None if total is None else text(total)


def changed_settings(
    agent: Agent, release: Release, algorithm: str | None, show_secrets: bool
) -> list[Setting]:
    values = in_force(agent, release, algorithm)
    for shown_elsewhere in ("policies", "observation_space", "action_space"):
        values.pop(shown_elsewhere, None)
    defaults = fallbacks(facts_of(release, algorithm))
    return [
        Setting(
            public(key),
            show(value) if show_secrets else text(value, key),
            show(defaults[key]) if key in defaults else None,
        )
        for key, value in sorted(leaves(values).items(), key=lambda leaf: public(leaf[0]))
        if not is_default(value, defaults.get(key, ABSENT))
    ]


def is_default(value: Any, default: Any) -> bool:
    if default is ABSENT:
        return value is None or value == {}
    # Ray turns some classes that are named by text into the class, when it builds.
    named = isinstance(default, str) and getattr(value, "name", None) == default
    return named or same(value, default)


def leaves(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by dotted key."""

    def below(key: str, value: Any) -> Iterator[tuple[str, Any]]:
        is_object = isinstance(value, Call) and not value.entries
        entries = (
            {} if is_object and not value.path.endswith(".DefaultModelConfig") else Entries(value)
        )
        is_open = key.count(".") < _DEPTH and len(entries) <= 100 and not is_secret(key)
        has_names = set(map(type, entries)) == {str} and all(map(Place.NAME.shows, entries))
        if is_open and has_names and not search_space(value):
            for name, held in entries.items():
                yield from below(f"{key}.{name}", held)
        else:
            yield key, value

    return {key: leaf for top, value in values.items() for key, leaf in below(top, value)}


def public(key: str) -> str:
    """As users write it: some settings are stored behind a property."""
    hidden = ("_model_config", "_rl_module_spec", "_train_batch_size_per_learner")
    return key[1:] if key.startswith(hidden) else key


def text(value: Any, key: str = "") -> str:
    space = search_space(value)
    if (code := by_value.view(value)) and (source := display_source(code, key)):
        return " ".join(source.split())[:200]
    if space is None:
        return display(key, value)
    return f"tune.{space[0]}({', '.join(display(key, each) for each in space[1])})"


def search_space(value: Any) -> tuple[str, list[Any]] | None:
    """The function of `ray.tune` that makes `value`, with its arguments."""
    if isinstance(value, dict) and list(value) == ["grid_search"]:
        return "grid_search", [value["grid_search"]]
    if not isinstance(value, Call) or not value.path.startswith("ray.tune."):
        return None
    kind, sampler, step = value.path.rpartition(".")[2], Entries(value).get("sampler"), []
    if Entries(sampler).get("q") is not None:
        sampler, step = Entries(sampler).get("sampler"), [Entries(sampler).get("q")]
    if kind == "Categorical":
        return "choice", [Entries(value).get("categories")]
    if kind not in ("Float", "Integer"):
        return None
    how, prefix = getattr(sampler, "path", ""), "q" if step else ""
    if how.endswith("Normal"):
        return f"{prefix}randn", [Entries(sampler).get("mean"), Entries(sampler).get("sd"), *step]
    if how.endswith("LogUniform"):
        prefix += "log"
    name = "uniform" if kind == "Float" else "randint"
    return prefix + name, [Entries(value).get("lower"), Entries(value).get("upper"), *step]


def _plain(key: str, stored: Any) -> Any:
    """`policies` as just the ids, where none has anything of its own."""
    if key != "policies":
        return stored
    specs = Entries(stored)
    has_own = any(spec_field(spec, name) for spec in specs.values() for name in SPEC_FIELDS)
    return stored if has_own or not specs else set(specs)


def _product(left: Any, left_unit: str, right: Any, right_unit: str) -> str:
    factors = f"{text(left)} {left_unit} x {text(right)} {right_unit}"
    return f"{left * right} ({factors})" if type(left) is type(right) is int else factors


def _was_rays(key: str, release: Release, algorithm: str | None) -> bool:
    earlier = (each for each in reversed(minors()) if each < release)
    return any(facts_of(each, algorithm).has(key) for each in earlier)
