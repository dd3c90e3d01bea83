"""Stand in for an environment or callbacks that cannot be imported, and name what else lacks."""

from __future__ import annotations

import copy
import functools
import sys
from typing import Any, Iterator

from . import aids, stand_in_data, user_code
from .failures import MissingCodeError, one_line
from .routes import algorithm_base
from .settings import entries
from .stand_in_env import make_stand_in
from .stored import Stored, constructor_arguments, read

_ENV_NAME = "rlckpt-stand-in"
_REPLACEABLE = {"env", "env_config", "env_task_fn", "logger_config"}
_REPLACEABLE |= {"input", "input_", "input_config", "offline_data_class"}
SYNTHETIC_DATA = "random episodes stand in for the offline data, which cannot be read here"
_MODEL_KEYS = ("model", "q_model_config", "policy_model_config", "Q_model", "policy_model")


def arrange(stored: Stored, agents: list[Any]) -> tuple[list[str], dict[str, Any]]:
    """Make the checkpoint loadable. Returns what to tell the user, and the settings to force."""
    notes: list[str] = []
    forced: dict[str, Any] = {}
    _require(user_code.placeholders_in(stored.algorithm_class), "the algorithm's class")
    for config in stored.config_copies().values():
        _require_models(entries(config))
        for key, value in _with_evaluation(entries(config)):
            absent = user_code.placeholders_in(value)
            if "callbacks" in key:
                notes += [_mute(callbacks) for callbacks in absent]
            elif key not in _REPLACEABLE:
                _require(absent, f"the setting {key}")
    # Where these cannot be unpickled, Ray builds an empty module and only logs a warning.
    for file in stored.module_root.rglob("class_and_ctor_args.*") if stored.module_root else ():
        parts = [read(file.with_suffix(""))["class"], constructor_arguments(file.parent)]
        _require(user_code.placeholders_in(parts), "the RLModule")
    settings = {} if stored.config is None else entries(stored.config)
    data = stand_in_data.arrange(settings, components=stored.components)
    if data is not None:
        forced.update(data)
        notes.append(SYNTHETIC_DATA)
    problem = _env_problem(settings)
    if problem:
        from ray.tune.registry import register_env

        register_env(_ENV_NAME, make_stand_in(stored, agents))
        forced["env"] = _ENV_NAME
        if isinstance(settings["env"], str):
            aids.needed.append(f"the environment {settings['env']!r}")
        notes.append(f"random steps from the stored spaces stand in for the environment: {problem}")
    return list(dict.fromkeys(notes)), forced


def force(settings: dict[str, Any], algorithm_class: Any) -> None:
    """Have every algorithm that is built from now on use those of `settings` that it knows."""
    base = algorithm_base()
    # A deprecated class keeps its parent's constructor, and would never see the new one.
    for owner in {base, *getattr(algorithm_class, "__mro__", ())}:
        is_rays = issubclass(owner, base) and owner.__module__.startswith("ray.")
        if is_rays and "__init__" in vars(owner):
            owner.__init__ = _forcing(owner.__init__, settings)


def _forcing(construct: Any, settings: dict[str, Any]) -> Any:
    @functools.wraps(construct)
    def construct_with_settings(self: Any, config: Any = None, *args: Any, **kwargs: Any) -> None:
        config = copy.copy(config) or {}
        held = config if isinstance(config, dict) else vars(config)
        # A retired setting holds -1, and raises on any other value.
        held.update({key: value for key, value in settings.items() if held.get(key, -1) != -1})
        if "env" in settings:
            kwargs.pop("env", None)
            held["env"] = settings["env"]
            evaluation = entries(held.get("evaluation_config") or {})
            if "env" in evaluation:
                held["evaluation_config"] = {**evaluation, "env": settings["env"]}
        construct(self, config, *args, **kwargs)

    return construct_with_settings


def _with_evaluation(settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key == "evaluation_config" and value:
            yield from entries(value).items()
        else:
            yield str(key), value


def _require(absent: list[type], purpose: str) -> None:
    if absent:
        raise MissingCodeError(f"{purpose} needs {_name(absent[0])}, which {_fails(absent[0])}")


def _fails(placeholder: type) -> str:
    reason = user_code.reasons.get(placeholder.__module__)
    return "cannot be imported" + (f" ({reason})" if reason else "")


def _name(placeholder: type) -> str:
    return f"{placeholder.__module__}.{placeholder.__name__}"


def _require_models(settings: dict[str, Any]) -> None:
    from ray.tune import registry

    kinds = {"custom_model": registry.RLLIB_MODEL, "custom_action_dist": registry.RLLIB_ACTION_DIST}
    for model in (settings.get(key) for key in _MODEL_KEYS):
        for key, category in kinds.items() if isinstance(model, dict) else ():
            name = model.get(key)  # type: ignore[union-attr]
            by_name = name and isinstance(name, str) and "." not in name
            if by_name and not registry._global_registry.contains(category, name):
                raise MissingCodeError(f"the {key.replace('_', ' ')} {name!r} is not registered")


def _mute(placeholder: type) -> str:
    """Turn a placeholder into callbacks that do nothing."""
    default = algorithm_base().get_default_config()
    hooks = default["callbacks"] if isinstance(default, dict) else default.callbacks_class
    silent = type(
        placeholder.__name__, (hooks, placeholder), {"__module__": placeholder.__module__}
    )
    silent.__init__ = lambda *args, **kwargs: None  # type: ignore[misc]
    setattr(sys.modules[placeholder.__module__], placeholder.__name__, silent)
    name = _name(placeholder)
    return f"callbacks that do nothing stand in for {name}, which {_fails(placeholder)}"


def _env_problem(settings: dict[str, Any]) -> str | None:
    """Why the stored environment cannot be made here, if it cannot."""
    from ray.tune.registry import ENV_CREATOR, _global_registry

    env = settings.get("env")
    absent = user_code.placeholders_in([env, settings.get("env_config")])
    if absent:
        return f"{_name(absent[0])} {_fails(absent[0])}"
    if not isinstance(env, str):
        by_value = getattr(env, "__module__", None) == "__main__"
        lacking = [name for name in user_code.missing if name in sys.modules and by_value]
        return f"it may need {lacking[0]}, which cannot be imported" if lacking else None
    if _global_registry.contains(ENV_CREATOR, env):
        return None
    try:
        _find_env(env)
    except Exception as error:
        user_code.explain(env, error)
        return f"{env!r} is not available here ({one_line(error)})"
    return None


def _find_env(name: str) -> None:
    module, _, attribute = name.rpartition(".")
    if module:
        getattr(user_code.import_module(module), attribute)
    else:
        from .stand_in_env import gym

        gym.make(name).close()
