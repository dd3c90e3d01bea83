"""The ways in which users load a checkpoint."""

from __future__ import annotations

import importlib
from typing import Any, Callable

from . import aids, settings, user_code
from .snapshot import local_runner
from .stored import DEFAULT, Stored, folders, read

FROM_CHECKPOINT = "Algorithm.from_checkpoint"
RESTORE = "restore()"
POLICY = "Policy.from_checkpoint"
MODULE = "RLModule.from_checkpoint"
PIPELINES = "the connector pipelines"

Route = Callable[[Stored], Any]


def algorithm_base() -> Any:
    try:
        return importlib.import_module("ray.rllib.algorithms.algorithm").Algorithm
    except ImportError:
        return importlib.import_module("ray.rllib.agents.trainer").Trainer


def routes_for(stored: Stored, builder: str | None = None) -> dict[str, Route]:
    """The routes that this release has for this checkpoint, by name."""
    modern = hasattr(algorithm_base(), "from_state")
    whole = stored.kind == "algorithm"
    offered = {
        FROM_CHECKPOINT: (from_checkpoint, whole and modern),
        RESTORE: (restore, whole and not _lost_functions(stored)),
        f"{builder}, then restore()": (
            lambda it: restore(it, _users_own(builder)),
            whole and builder,
        ),
        POLICY: (load_policies, stored.policies and modern),
        MODULE: (load_modules, stored.module_root),
        PIPELINES: (load_pipelines, stored.pipelines),
    }
    return {name: route for name, (route, applies) in offered.items() if applies}


def from_checkpoint(stored: Stored) -> Any:
    return algorithm_base().from_checkpoint(str(stored.path), **_lost_functions(stored))


def _lost_functions(stored: Stored) -> dict[str, Any]:
    """The old stack's msgpack holds no functions, so Ray has its caller supply this one."""
    if not (stored.is_msgpack and stored.policies):
        return {}
    names = list(stored.policies)
    aids.needed.append("a policy_mapping_fn for from_checkpoint")
    return {"policy_mapping_fn": lambda agent, *_, **__: agent if agent in names else names[0]}


def build(stored: Stored) -> Any:
    config = settings.replay(stored.algorithm_class, stored.config, by_state=stored.components)
    if _lost_functions(stored):
        config.multi_agent(**_lost_functions(stored), policies_to_train=None)
    return stored.algorithm_class(config=config)


def restore(stored: Stored, algorithm: Any = None) -> Any:
    algorithm = algorithm or build(stored)
    if stored.single_file and not stored.tune:
        algorithm.load_checkpoint(str(stored.single_file))
    else:
        algorithm.restore(str(stored.single_file or stored.path))
    return algorithm


def restore_by_hand(stored: Stored) -> Any:
    """For releases that trip over their own files. No user would take this route."""
    algorithm = build(stored)
    if stored.components:
        from ray.rllib.utils.checkpoints import Checkpointable

        Checkpointable.restore_from_path(algorithm, str(stored.path))
        return algorithm
    algorithm._iteration = stored.tune.get("iteration", 0)
    worker = local_runner(algorithm)
    worker.sync_filters({**worker.filters, **stored.worker["filters"]})
    for name, state in stored.policies.items():
        kept = {key: value for key, value in state.items() if key != "policy_spec"}
        worker.policy_map[name].set_state({**kept, "_optimizer_variables": None})
    return algorithm


def _users_own(builder: Any) -> Any:
    """Call the user's `module:function`, which returns an algorithm or its config."""
    module, _, function = builder.rpartition(":")
    made = getattr(user_code.import_module(module), function)()
    return made if isinstance(made, algorithm_base()) else made.build()


def load_policies(stored: Stored) -> dict[str, Any]:
    from ray.rllib.policy.policy import Policy

    if stored.kind == "policy":
        return {DEFAULT: Policy.from_checkpoint(str(stored.path))}
    if stored.is_msgpack:  # Given the algorithm's folder, Ray would unpickle them.
        parts = folders(stored.path / "policies")
        return {folder.name: Policy.from_checkpoint(str(folder)) for folder in parts}
    return dict(Policy.from_checkpoint(str(stored.path)))


def load_modules(stored: Stored) -> dict[str, Any]:
    from ray.rllib.core.rl_module.rl_module import RLModule

    root = stored.module_root
    assert root is not None
    paths = {name: root / name if (root / name).is_dir() else root for name in stored.modules}
    loaded = {name: RLModule.from_checkpoint(str(path)) for name, path in paths.items()}
    if root not in paths.values() and any(root.glob("class_and_ctor_args.*")):
        together = RLModule.from_checkpoint(str(root))
        if set(together.keys()) != set(loaded):
            raise ValueError(f"{root.name} loads {sorted(together.keys())}, not {sorted(loaded)}")
    return loaded


def load_pipelines(stored: Stored) -> dict[str, Any]:
    return {
        name: read(folder / "class_and_ctor_args")["class"].from_checkpoint(str(folder))
        for name, folder in stored.pipelines.items()
    }
