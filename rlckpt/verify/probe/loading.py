"""The load step: every route works, and what it brings to life is what the files hold."""

from __future__ import annotations

import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from . import acting, aids, routes, settings, snapshot
from .arrival import mismatches
from .differences import some
from .failures import NotRunError, describe
from .stored import DEFAULT, Stored
from .training import check_policy, train_until_updated, update_by_hand

_BUFFER, _STACKS = "minibatch_buffer_size", "num_multi_gpu_tower_stacks"


class _Survey:
    """Loads a checkpoint by each route, and notes what goes wrong, by route and by piece."""

    def __init__(self, stored: Stored, offered: dict[str, routes.Route], forced: Any) -> None:
        self.held = snapshot.of_stored(stored)
        self.loaded: list[str] = []
        self.faults: dict[str, dict[str, str]] = {}
        self.notes: list[str] = []
        self.traceback: str | None = None
        self._builds: dict[str, tuple[str, list[str]]] = {}
        wanted = settings.plain(settings.entries(stored.config or {}))
        for name, route in offered.items():
            try:
                loaded = route(stored)
            except Exception as error:
                failure = describe(error)
                self.traceback = self.traceback or failure.get("traceback")
                self.faults[name] = {"error": failure["error"]}
                continue
            self.loaded.append(name)
            found = self.faults[name] = mismatches(name, stored, self.held, loaded)
            if name != routes.PIPELINES:
                found.update(self._built_otherwise(name, loaded))
            if name == routes.FROM_CHECKPOINT:
                lost = settings.not_arrived(wanted, loaded.config, forced, validated=True)
                if _BUFFER in lost and _is_cut_to_the_stacks(wanted[_BUFFER], loaded.config):
                    self.notes.append(f"{lost.pop(_BUFFER)}: Ray cuts it to {_STACKS}")
                if _trains_the_stored_policies(stored, loaded):
                    lost.pop("policies_to_train", None)
                found.update((f"setting/{key}", text) for key, text in lost.items())

    def _built_otherwise(self, route: str, loaded: Any) -> Iterator[tuple[str, str]]:
        """Routes read different copies of the config and spaces, yet must build the same agent."""
        parts = loaded if isinstance(loaded, dict) else snapshot.modules_of(loaded)
        for name, part in (parts or snapshot.policies_of(loaded)).items():
            build = [*_layers(part), *key_orders(getattr(part, "observation_space", None))]
            other, expected = self._builds.setdefault(name, (route, build))
            odd = [piece for piece in build if piece not in expected]
            if odd:
                yield f"build/{name}", f"{name} has {odd[0]}, unlike by {other}"


def _is_cut_to_the_stacks(stored_size: int, config: Any) -> bool:
    """IMPALA and APPO write this into their config as they start the multi-GPU learner."""
    return bool(config[_BUFFER] == config[_STACKS] < stored_size)


def _trains_the_stored_policies(stored: Stored, algorithm: Any) -> bool:
    """`from_checkpoint` clears the setting, but with no learner the worker's own state decides."""
    is_stored = stored.worker.get("is_policy_to_train") is not None
    is_restored = getattr(acting.local_runner(algorithm), "is_policy_to_train", None) is not None
    return is_stored and is_restored and snapshot.learner_of(algorithm) is None


def _layers(part: Any) -> Iterator[str]:
    for layer in getattr(getattr(part, "model", part), "modules", list)():
        if type(layer).__module__.startswith("torch.nn") and not list(layer.children()):
            yield f"the layer {layer}"


def key_orders(space: Any) -> Iterator[str]:
    """The order of a Dict space's keys decides how its observations are flattened."""
    parts = getattr(getattr(space, "original_space", space), "spaces", ())
    if isinstance(parts, dict):
        yield f"observations in the order {', '.join(map(str, parts))}"
    for part in parts.values() if isinstance(parts, dict) else parts:
        yield from key_orders(part)


class Lacking(NamedTuple):
    """What a migration has told the user that the files lack."""

    fresh_critics: list[str]  # By policy. An empty name stands for any.
    no_lone_pipelines: bool
    fresh_optimizers: bool

    def excuse(self, route: str, key: str, held: snapshot.Snapshot) -> str | None:
        if self.no_lone_pipelines and (route, key) == (routes.PIPELINES, "error"):
            return f"{route} load only with the algorithm, as the migration records"
        if key.endswith("/current_kl_coeff") and key not in held:
            return "early releases did not store the KL coefficient, so it starts from the config's"
        optimizer, is_setting, _ = key.partition("/groups/")
        is_unsaved = is_setting and not any(name.startswith(f"{optimizer}/") for name in held)
        if self.fresh_optimizers and is_unsaved:
            return f"the files hold no {optimizer}, as the migration records, so Ray makes one"
        for owner in (re.escape(policy) or ".+" for policy in self.fresh_critics):
            of_a_critic = re.match(rf"(weights/{owner}/(target_)?|optimizer/{owner}_)qf", key)
            if of_a_critic and key not in held:
                return "an accepted loss: the files hold no critics, so Ray makes new ones"
        return None


def check(
    stored: Stored, builder: str | None, forced: dict[str, Any], lacking: Lacking
) -> dict[str, Any]:
    survey = _Survey(stored, routes.routes_for(stored, builder), forced)
    faults = survey.faults
    if not survey.loaded:
        first = next(iter(faults))
        return {"error": f"{first}: {faults[first]['error']}", "traceback": survey.traceback}
    notes = survey.notes + [
        f"{name} was saved inference-only, so its critic and optimizer start afresh"
        for name in sorted(stored.inference_only)
        if stored.kind == "algorithm"
    ]
    for name, found in faults.items():
        excuses = {key: lacking.excuse(name, key, survey.held) for key in found}
        faults[name] = {key: text for key, text in found.items() if not excuses[key]}
        notes += {excuse for excuse in excuses.values() if excuse and excuse not in notes}
    restores_weights = stored.kind != "algorithm" or any(
        name in survey.loaded and not any(key.startswith("weights") for key in faults[name])
        for name in (routes.FROM_CHECKPOINT, routes.RESTORE)
    )
    suspects = {name: faults[name] for name in routes.routes_for(stored) if faults[name]}
    own = _faults_of_rays_own(stored, suspects, forced)
    problems: list[str] = []
    for name, found in faults.items():
        excused = [key for key in found if _is_among(key, found[key], own.get(name, {}))]
        if excused:
            told = [found[key] for key in excused if key.startswith(("error", "build"))]
            what = told[0] if told else f"loses {_sections(excused)}"
            # With no route left that brings the agent back, Ray's fault is the user's problem.
            verdict = notes if restores_weights else problems
            verdict.append(f"{name}, even on this Ray's own checkpoints: {what}")
        remaining = [text for key, text in found.items() if key not in excused]
        problems += [f"{name}: {text}" for text in some(remaining)]
    summary = f"{', '.join(survey.loaded)}: {_sections(list(survey.held))} as stored"
    return {"summary": summary, "problems": problems, "notes": notes, "traceback": survey.traceback}


def _faults_of_rays_own(
    stored: Stored, suspects: dict[str, dict[str, str]], forced: dict[str, Any]
) -> dict[str, dict[str, str]]:
    """Tell Ray's limits from a checkpoint's faults, by one that this very Ray has just saved."""
    if not suspects or stored.kind == "module":
        return {}
    keys = (key for found in suspects.values() for key in found if key != snapshot.ITERATION)
    needs_training = not all(key.startswith(("build", "setting")) for key in keys)
    aids.treat_as_reference()
    try:
        own = Stored(_save_afresh(stored, needs_training))
        own.algorithm_class = stored.algorithm_class
        if own.single_file:  # It holds no config that an algorithm could be built from.
            own.config = stored.config
        offered = routes.routes_for(own)
        needed = (name for name in offered if name in (next(iter(offered)), *suspects))
        return _Survey(own, {name: offered[name] for name in needed}, forced).faults
    except Exception:  # Without a control, nothing is excused.
        return {}


def _save_afresh(stored: Stored, trained: bool) -> str:
    folder = tempfile.mkdtemp(dir=Path.cwd())
    if stored.kind == "policy":
        policy = routes.load_policies(stored)[DEFAULT]
        with suppress(NotRunError):
            check_policy(policy)
        policy.export_checkpoint(folder)
        return folder
    # Not restored: a restored policy takes on the stored config, and would pass on its faults.
    algorithm = routes.build(stored)
    algorithm._iteration = 1
    if trained:
        try:
            train_until_updated(algorithm)
        except Exception:  # A release may load what it cannot train.
            update_by_hand(algorithm)
    saved = algorithm.save(folder)
    path = Path(saved if isinstance(saved, str) else saved.checkpoint.path)
    return str(path if path.is_dir() else path.parent)


def _is_among(key: str, text: str, own: dict[str, str]) -> bool:
    if key == "error":
        return text.partition(":")[0] == own.get(key, "").partition(":")[0]
    # A release that brings back no counter of some family may name its members differently.
    return key in own or (key.startswith("counter") and snapshot.STEPS in own)


def _sections(names: list[str]) -> str:
    words = {
        "filter": "filters",
        "counter": "counters",
        "sum": "lifetime sums",
        "replay": "replay buffer",
    }
    if len(names) <= 2:
        return ", ".join(name.partition("/")[2] for name in names)
    sections = dict.fromkeys(name.partition("/")[0] for name in names)
    return ", ".join(words.get(section, section) for section in sections)
