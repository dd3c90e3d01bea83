"""What a checkpoint's files hold, read in Ray's environment but not through Ray's loaders."""

from __future__ import annotations

import importlib
import io
import json
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

from .user_code import LenientUnpickler

DEFAULT = "default_policy"
_FORMATS = (".msgpack", ".pkl", ".msgpck", ".pt")  # as Ray prefers them
_STATE_FOLDER = "module_state_*"
_CONSTRUCTOR = "class_and_ctor_args"


def read(stem: Path) -> Any:
    """The content of the file with this name in any of Ray's formats, or None."""
    paths = (stem.with_name(stem.name + suffix) for suffix in _FORMATS)
    return _read_file(next((path for path in paths if path.is_file()), None))


def _read_file(path: Path | None) -> Any:
    if path is None:
        return None
    with path.open("rb") as file:
        if path.suffix.startswith(".msgp"):
            from ray.rllib.utils.checkpoints import try_import_msgpack

            return try_import_msgpack(error=True).load(file, strict_map_key=False)
        if file.peek(2).startswith(b"PK"):
            import torch

            return torch.load(file, map_location="cpu", weights_only=False)
        return LenientUnpickler(file).load()


def folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("*") if path.is_dir())


def constructor_arguments(folder: Path) -> dict[Any, Any]:
    """A component's arguments, by position or by name."""
    constructor = read(folder / _CONSTRUCTOR)
    positional, named = constructor["ctor_args_and_kwargs"] if constructor else ((), {})
    return {**dict(enumerate(positional)), **named}


class Stored:
    """One checkpoint of any layout. The parts that its layout lacks stay empty."""

    def __init__(self, path: str, algorithm_name: str | None = None) -> None:
        self.path = Path(path)
        self.kind = "algorithm"
        self.components = False
        self.single_file = next(
            (file for file in self.path.glob("*") if re.fullmatch(r"checkpoint-\d+", file.name)),
            None,
        )
        self.state: dict[str, Any] = {}
        self.tune = _read_file(next(self.path.glob("*.tune_metadata"), None)) or {}
        self.config: Any = None
        self.algorithm_class: Any = algorithm_name
        self.worker: dict[str, Any] = {}
        self.policies: dict[str, Any] = {}
        self.modules: dict[str, Any] = {}
        self.module_root: Path | None = None
        self.inference_only: set[str] = set()
        self.optimizers: dict[str, Any] = {}
        self.runner: dict[str, Any] = {}
        self.pipelines: dict[str, Path] = {}
        self._read()
        if isinstance(self.algorithm_class, str):
            self.algorithm_class = _algorithm_named(self.algorithm_class)

    @property
    def is_msgpack(self) -> bool:
        return any(self.path.glob("*.msgp*")) and not any(self.path.glob("*_state.pkl"))

    def _read(self) -> None:
        if self.single_file:
            self._read_single_file(self.single_file)
        elif any(self.path.glob("policy_state.*")):
            self.kind = "policy"
            self.policies = {DEFAULT: read(self.path / "policy_state")}
        elif not any(self.path.glob("algorithm_state.*")):
            self.kind = "module"
            self._read_modules(self.path)
        else:
            self.state = read(self.path / "algorithm_state")
            self.components = "config" not in self.state
            if self.components:
                self._read_components()
            else:
                self._read_policies()

    def _read_single_file(self, file: Path) -> None:
        self.state = _read_file(file)
        self.worker = LenientUnpickler(io.BytesIO(self.state["worker"])).load()
        self.policies = self.worker["state"]
        self.config = (
            read(self.path / "params")
            or _as_given((self.tune.get("last_result") or {}).get("config"))
            or self.worker.get("policy_config")
            or _read_params(self.path / "params.json")
        )

    def _read_policies(self) -> None:
        self.config, self.algorithm_class = self.state["config"], self.state["algorithm_class"]
        self.worker = self.state.get("worker") or {}
        for folder in folders(self.path / "policies"):
            self.policies[folder.name] = read(folder / "policy_state")
        self._read_learner(self.path / "learner")

    def _read_components(self) -> None:
        arguments = constructor_arguments(self.path)
        self.config = arguments.get(0) or arguments["config"]
        self.algorithm_class = read(self.path / _CONSTRUCTOR)["class"]
        self._read_learner(self.path / "learner_group")
        runner = self.path / "env_runner"
        self.runner = read(runner / "state") or {}
        for name in ("env_to_module_connector", "module_to_env_connector"):
            for folder in (self.path / name, runner / name):
                if folder.is_dir():
                    self.pipelines[name] = folder

    def _read_learner(self, group: Path) -> None:
        learner = group / "learner"
        if learner.is_dir():
            self.optimizers = (read(learner / "state") or {}).get("optimizer", {})
            self._read_modules(learner / "rl_module")
        else:
            files = sorted((group / "optimizer_state").glob("*.pt"))
            self.optimizers = {file.stem: _read_file(file) for file in files}
            self._read_modules(group / "module_state")

    def _read_modules(self, root: Path) -> None:
        if not root.is_dir():
            return
        self.module_root = root
        parts = [folder for folder in folders(root) if not folder.match(_STATE_FOLDER)]
        for name, folder in {part.name: part for part in parts}.items() or [(DEFAULT, root)]:
            self.modules[name] = read(next(folder.glob(_STATE_FOLDER), folder) / "module_state")
            given = constructor_arguments(folder)
            if given.get("inference_only") or getattr(given.get(0), "inference_only", None) is True:
                self.inference_only.add(name)

    def policy_spaces(self) -> dict[str, tuple[Any, Any]]:
        """Each policy's spaces of observations, before preprocessing, and of actions."""
        from ray.rllib.policy.policy import PolicySpec

        found = {}
        for name, state in self.policies.items():
            stored = state.get("policy_spec") or self.worker["policy_specs"][name]
            spec = PolicySpec.deserialize(stored) if isinstance(stored, dict) else stored
            seen = getattr(spec.observation_space, "original_space", spec.observation_space)
            if isinstance(stored, dict):
                written = stored["observation_space"]
                written = written.get("original_space", written)
                # Up to Ray 2.3 the original space is not wrapped, and "space" names its kind.
                inner = written["space"]
                seen = _in_stored_order(seen, written if isinstance(inner, str) else inner)
            found[name] = seen, spec.action_space
        return found

    def config_copies(self) -> dict[str, Any]:
        """Every whole config that Ray reads when it loads this, by its place."""
        copies = {"the algorithm": self.config}
        for name, state in self.policies.items():
            copies[f"policy {name}"] = state.get("policy_spec", {}).get("config")
        for name in ("env_runner", "learner_group", "learner_group/learner") * self.components:
            copies[name] = constructor_arguments(self.path / name).get("config")
        return {place: config for place, config in copies.items() if config is not None}


def _as_given(reported: Any) -> Any:
    """Ray 1.13 copies the config into its evaluation's, and would then reject that."""
    if isinstance(reported, dict):
        (reported.get("evaluation_config") or {}).pop("in_evaluation", None)
    return reported


def _read_params(path: Path) -> Any:
    """Tune's params.json, without the values that it could only print."""
    if not path.is_file():
        raise FileNotFoundError("this layout keeps its config in params.pkl, and there is none")
    return json.loads(path.read_bytes(), object_hook=_without_reprs)


def _without_reprs(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not str(value).startswith("<")}


def _algorithm_named(name: str) -> Any:
    if "." in name:
        module, _, attribute = name.rpartition(".")
        return getattr(importlib.import_module(module), attribute)
    from ray.tune.registry import get_trainable_cls

    try:  # Tune's registry imports every algorithm, and some of them need TensorFlow.
        package = vars(importlib.import_module(f"ray.rllib.algorithms.{name.lower()}"))
        return next(
            package[key] for key in package if key.upper() == name.upper() != key.swapcase()
        )
    except (ImportError, StopIteration):
        return get_trainable_cls(name)


def _in_stored_order(space: Any, stored: dict[str, Any]) -> Any:
    """Ray sorts a Dict space's keys as it reads them, which no environment does to its own."""
    parts = stored.get("spaces")
    if isinstance(parts, dict):
        space.spaces = OrderedDict(
            (key, _in_stored_order(space.spaces[key], part)) for key, part in parts.items()
        )
    elif parts:
        space.spaces = tuple(map(_in_stored_order, space.spaces, parts))
    elif "child_space" in stored:
        _in_stored_order(space.child_space, stored["child_space"])
    return space
