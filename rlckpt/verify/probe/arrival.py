"""What a route brings to life, beside what the files hold."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, Iterator

from . import aids, routes, snapshot
from .differences import ABSENT, brief, is_unsaved_optimizer, same
from .snapshot import Snapshot
from .stored import DEFAULT, Stored

_PARTIAL = (routes.POLICY, routes.MODULE, routes.PIPELINES)
_TARGET = re.compile(r"target|old_")
_CRITIC = re.compile(r"critic|vf|qf|target|old_")
_PLAN_COUNTER = re.compile(r"counter/(?!iteration$)[^/]+")
_FROM_THE_CONFIG = ".log_std_clip_param_const"
"""From 2.38 on, Ray's heads keep this setting among their weights, also inside a user's module."""
_IN_STEP = "acting weights/the weights that its environment runner acts with"


def mismatches(route: str, stored: Stored, held: Snapshot, loaded: Any) -> dict[str, str]:
    """For each piece of state that did not come back as stored, what happened to it."""
    if route == routes.POLICY:
        live = snapshot.of_policies(loaded, beside_a_learner=bool(stored.modules))
    elif route == routes.MODULE:
        live = snapshot.of_modules(loaded)
    elif route == routes.PIPELINES:
        live = snapshot.of_pipelines(loaded)
    else:
        live = snapshot.of_algorithm(loaded)
        if stored.single_file and loaded.train_exec_impl is None:
            # Ray 2.0 restores only an execution plan's counters, even from its own checkpoints.
            held = {name: held[name] for name in held if not _PLAN_COUNTER.fullmatch(name)}
    for name in live.keys() - held.keys():
        # Where none is stored, Ray builds a filter's connector around the worker's filter.
        of_the_worker = name.replace("/connector/", "/worker/")
        if name.startswith("filter/") and of_the_worker in held:
            held = {**held, name: held[of_the_worker]}
    pairs = {name: (held.get(name, ABSENT), live.get(name, ABSENT)) for name in {**held, **live}}
    optional = tuple(_only_for_training(stored, route, loaded))
    idle = tuple(_idle_optimizers(loaded))
    is_alone = stored.kind == "module"  # An algorithm may lack them, but never drop them.
    found = {
        name: f"{name} is {brief(before)} in the files, but {brief(after)} once loaded"
        for name, (before, after) in pairs.items()
        if _covers(route, name, stored) and not same(before, after)
        if not (before == ABSENT and is_unsaved_optimizer(name, held))
        if not (before == ABSENT and name.startswith(idle))
        if not (before == ABSENT and name.endswith(_FROM_THE_CONFIG))
        if not (name.startswith(optional) and ABSENT in (before, after if is_alone else None))
    }
    if route not in _PARTIAL and not acts_with_trained_weights(loaded):
        found[_IN_STEP] = "the environment runner does not act with the learner's weights"
    return found


def _only_for_training(stored: Stored, route: str, loaded: Any) -> Iterator[str]:
    """The parts that an inference-only module never uses. Some releases build them regardless."""
    modules = loaded if route == routes.MODULE else snapshot.modules_of(loaded)
    for name in stored.inference_only & modules.keys():
        for part in getattr(modules[name], "get_non_inference_attributes", list)():
            yield f"weights/{name}/{part}."
        yield f"optimizer/{name}_default_optimizer/groups/"


def _idle_optimizers(loaded: Any) -> Iterator[str]:
    """A learner also makes one for a module that it does not train."""
    config = getattr(snapshot.learner_of(loaded), "config", None)  # Early learners have none.
    trained = getattr(config, "policies_to_train", None)
    if isinstance(trained, (list, tuple, set)):
        for name in snapshot.modules_of(loaded).keys() - {*trained}:
            yield f"optimizer/{name}_default_optimizer/groups/"


def _covers(route: str, name: str, stored: Stored) -> bool:
    """Whether a route has to bring this piece back. Some load only a part of the agent."""
    section, owner = name.split("/")[:2]
    if route == routes.POLICY:
        others = section == "replay" or "/worker/" in name
        learners = bool(stored.modules) and section == "weights"
        return owner in stored.policies and not (others or learners)
    if route == routes.MODULE:  # Target networks are the learner's to make.
        return section == "weights" and not _TARGET.search(name.split("/")[-1])
    return route != routes.PIPELINES or section == "filter"


def acts_with_trained_weights(algorithm: Any) -> bool:
    runner, learner = snapshot.local_runner(algorithm), snapshot.learner_of(algorithm)
    if learner is None or getattr(runner, "module", None) is None:
        return True
    acting = snapshot.of_modules(getattr(runner.module, "_rl_modules", {DEFAULT: runner.module}))
    trained = snapshot.of_modules(snapshot.modules_of(algorithm))
    # Some runners keep a critic that they never use, and that Ray never updates.
    shared = (
        name for name in acting if name in trained and not _CRITIC.search(name.split("/")[-1])
    )
    return all(same(acting[name], trained[name]) for name in shared)


def load_fully(stored: Stored, held: Snapshot) -> Any:
    """The agent with as much of its state as this release can be made to bring back.

    Whether the routes that users take work is for the load step to judge.
    """
    if stored.kind == "policy":
        return routes.load_policies(stored)
    if stored.kind == "module":
        return routes.load_modules(stored)
    errors = []
    modern = routes.FROM_CHECKPOINT in routes.routes_for(stored) and not stored.single_file
    ways: list[routes.Route] = [routes.from_checkpoint] if modern else []
    ways.append(routes.restore)
    if aids.is_reference:
        ways.append(routes.restore_by_hand)
    for route in ways:
        try:
            algorithm = route(stored)
            break
        except Exception as error:
            errors.append(error)
    else:
        raise errors[0]
    # A single file's first restore only creates the policies that were added during training.
    may_gain = (modern or stored.single_file) and not errors
    lost = mismatches(routes.RESTORE, stored, held, algorithm) if may_gain else {}
    if lost:
        with suppress(Exception):
            routes.restore(stored, algorithm)
        if lost.keys() - mismatches(routes.RESTORE, stored, held, algorithm).keys():
            aids.needed.append("algorithm.restore(path) once it has loaded")
    if not acts_with_trained_weights(algorithm):
        sync_runners(algorithm)
        aids.needed.append("sync_weights() from the learner group once it has loaded")
    return algorithm


def sync_runners(algorithm: Any) -> None:
    group = vars(algorithm).get("env_runner_group") or algorithm.workers
    group.sync_weights(from_worker_or_learner_group=algorithm.learner_group)
