"""The load step: every route works, and what it brings to life is what the files hold."""

from __future__ import annotations

import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import routes, settings, snapshot
from .differences import ABSENT, brief, same, some
from .failures import describe, one_line
from .snapshot import Snapshot
from .stored import DEFAULT, Stored

# The sections, by prefix and infix, that a route for a part of the agent has to bring back.
_COVERS = {
    routes.POLICY: lambda name, stored: (
        name.split("/")[1] in stored.policies
        and "/worker/" not in name
        and not name.startswith("replay")
        and not (stored.modules and name.startswith("weights"))
    ),
    # Target networks are the learner's to make.
    routes.MODULE: lambda name, stored: name.startswith("weights") and not _TARGET.search(name),
    routes.PIPELINES: lambda name, stored: name.startswith("filter"),
}
_RAYS_ROUTES = (routes.FROM_CHECKPOINT, routes.RESTORE, *_COVERS)
_TARGET = re.compile(r"target|old_")
_CRITIC = re.compile(r"critic|vf|qf|target|old_")
_IN_STEP = "acting weights/all"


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
    covers = _COVERS.get(route, lambda name, stored: True)
    pairs = {name: (held.get(name, ABSENT), live.get(name, ABSENT)) for name in {**held, **live}}
    found = {
        name: f"{name} is {brief(before)} in the files, but {brief(after)} once loaded"
        for name, (before, after) in pairs.items()
        if covers(name, stored) and not same(before, after)
    }
    if route not in _COVERS and not acts_with_trained_weights(loaded):
        found[_IN_STEP] = "the environment runner does not act with the learner's weights"
    return found


def acts_with_trained_weights(algorithm: Any) -> bool:
    runner, learner = snapshot.local_runner(algorithm), snapshot.learner_of(algorithm)
    if learner is None or getattr(runner, "module", None) is None:
        return True
    acting = snapshot.of_modules(getattr(runner.module, "_rl_modules", {DEFAULT: runner.module}))
    trained = snapshot.of_modules(snapshot.modules_of(algorithm))
    # Some runners keep a critic that they never use, and that Ray never updates.
    shared = (name for name in acting if name in trained and not _CRITIC.search(name))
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
    for route in (*[routes.from_checkpoint] * modern, routes.restore, routes.restore_by_hand):
        try:
            algorithm = route(stored)
            break
        except Exception as error:
            errors.append(error)
    else:
        raise errors[0]
    if modern and not errors and mismatches(routes.RESTORE, stored, held, algorithm):
        with suppress(Exception):
            routes.restore(stored, algorithm)
    if not acts_with_trained_weights(algorithm):
        group = vars(algorithm).get("env_runner_group") or algorithm.workers
        group.sync_weights(from_worker_or_learner_group=algorithm.learner_group)
    return algorithm


def check(stored: Stored, builder: str | None, forced: dict[str, Any]) -> dict[str, Any]:
    held = snapshot.of_stored(stored)
    wanted = {} if stored.config is None else settings.plain(settings.entries(stored.config))
    wanted = {key: value for key, value in wanted.items() if key not in forced}
    offered = routes.routes_for(stored, builder)
    loaded: dict[str, Any] = {}
    faults: dict[str, dict[str, str]] = {}
    report: dict[str, Any] = {"problems": [], "notes": [], "settings": []}
    for name, route in offered.items():
        try:
            loaded[name] = route(stored)
        except Exception as error:
            failure = describe(error)
            report.setdefault("traceback", failure.get("traceback"))
            faults[name] = {"error": failure["error"]}
            continue
        faults[name] = mismatches(name, stored, held, loaded[name])
        if name == routes.FROM_CHECKPOINT:
            lost = settings.not_arrived(wanted, loaded[name].config)
            faults[name].update(
                (
                    f"setting/{key}",
                    f"{key} is {brief(before)} in the files, but reads {brief(after)}",
                )
                for key, (before, after) in lost.items()
            )
    if not loaded:
        first = next(iter(faults))
        return {**report, "error": f"{first}: {faults[first]['error']}"}
    report["problems"] += _other_layers(loaded)
    restores_weights = any(
        name in loaded and not any(key.startswith("weights") for key in faults[name])
        for name in (routes.FROM_CHECKPOINT, routes.RESTORE)
    )
    control = _Control(stored, held)
    for name, found in faults.items():
        own = control.faults(name, offered[name]) if found and name in _RAYS_ROUTES else {}
        excused = [key for key in found if _is_among(key, found[key], own)]
        if excused:
            what = found["error"] if "error" in excused else f"loses {_sections(excused)}"
            # With no route left that brings the agent back, Ray's fault is the user's problem.
            verdict = report["notes" if restores_weights else "problems"]
            verdict.append(f"{name}, even on this Ray's own checkpoints: {what}")
        remaining = [text for key, text in found.items() if key not in excused]
        report["problems"] += [f"{name}: {text}" for text in some(remaining)]
    return {**report, "summary": f"{', '.join(loaded)}: {_sections(list(held))} as stored"}


def _is_among(key: str, text: str, own: dict[str, str]) -> bool:
    if key == "error":
        return text.partition(":")[0] == own.get(key, "").partition(":")[0]
    # A release that brings back no counter of some family may name its members differently.
    return key in own or (key.startswith("counter") and snapshot.STEPS in own)


def _sections(names: list[str]) -> str:
    words = {"filter": "filters", "counter": "counters", "replay": "replay buffer"}
    if len(names) <= 2:
        return ", ".join(name.partition("/")[2] for name in names)
    sections = dict.fromkeys(name.partition("/")[0] for name in names)
    return ", ".join(words.get(section, section) for section in sections)


def _other_layers(loaded: dict[str, Any]) -> list[str]:
    """Routes read different copies of the config, and must still build the same networks."""
    first: dict[str, tuple[str, list[str]]] = {}
    problems = []
    for route, subject in loaded.items():
        if route == routes.PIPELINES:
            continue
        parts = subject if isinstance(subject, dict) else snapshot.modules_of(subject)
        for name, part in (parts or snapshot.policies_of(subject)).items():
            network = getattr(part, "model", part)
            layers = [
                repr(layer)
                for layer in getattr(network, "modules", list)()
                if type(layer).__module__.startswith("torch.nn") and not list(layer.children())
            ]
            other, expected = first.setdefault(name, (route, layers))
            odd = sorted(set(layers) - set(expected))
            if odd:
                problems.append(f"{route} builds {name} with {odd[0]}, unlike {other}")
    return problems


class _Control:
    """Tells Ray's own limits from a checkpoint's faults, with one that this Ray has just saved."""

    def __init__(self, stored: Stored, held: Snapshot) -> None:
        self._source = stored, held
        self._own: Stored | None = None

    def faults(self, name: str, route: routes.Route) -> dict[str, str]:
        try:
            own = self._own = self._own or self._train_and_save()
        except Exception:  # Without a control, nothing is excused.
            return {}
        held = snapshot.of_stored(own)
        wanted = settings.plain(settings.entries(own.config))
        try:
            loaded = route(own)
        except Exception as error:
            return {"error": one_line(error)}
        found = mismatches(name, own, held, loaded)
        if name == routes.FROM_CHECKPOINT:
            found.update(
                (f"setting/{key}", "") for key in settings.not_arrived(wanted, loaded.config)
            )
        return found

    def _train_and_save(self) -> Stored:
        from .training import train_until_updated

        algorithm = load_fully(*self._source)
        if mismatches(routes.RESTORE, *self._source, algorithm):
            train_until_updated(algorithm)  # or what was lost could not be lost again
        saved = algorithm.save(tempfile.mkdtemp(dir=Path.cwd()))
        path = Path(saved if isinstance(saved, str) else saved.checkpoint.path).absolute()
        own = Stored(str(path if path.is_dir() else path.parent))
        own.algorithm_class = self._source[0].algorithm_class
        return own
