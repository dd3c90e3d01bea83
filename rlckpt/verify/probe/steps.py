"""The jobs that the probe does, each in a fresh fork.

A reply holds `summary`, `problems` and `notes`; or `error` or `not_run`, if the job ended early.
"""

from __future__ import annotations

import importlib
import shlex
import sys
from typing import Any, Callable, Dict

from . import acting, aids, loading, routes, settings, snapshot, stand_ins, training, user_code
from .acting_modules import is_inference_only
from .arrival import load_fully
from .differences import changed, is_opaque, some
from .failures import MissingCodeError, NotRunError, describe, one_line
from .stored import DEFAULT, Stored, constructor_arguments

Job = Callable[..., Dict[str, Any]]
"""It takes the checkpoint, if the request has a `path`, and the request."""


def run(request: dict[str, Any]) -> dict[str, Any]:
    notes: list[str] = []
    try:
        if request.get("is_reference"):
            aids.treat_as_reference()
        if request.get("as_learned"):
            aids.acts_as_learned = True
            notes.append("an accepted loss: the original acts here through its learner's network")
        if request.get("framework") in ("tf2", "tfe"):
            _enable_eager_execution()
        _import_user_code(request)
        notes += user_code.register(request.get("registrations", []))
        if "path" not in request:
            return _job_named(request["job"])(request)
        stored = Stored(request["path"], request.get("algorithm"))
        agents = [agent for agent, _ in (request.get("questions") or {}).get("agents", [])]
        standing_in, forced = stand_ins.arrange(stored, agents)
        notes += standing_in
        if user_code.missing:  # Its classes have been replaced since.
            stored = Stored(request["path"], request.get("algorithm"))
        stand_ins.force({**request.get("local", {}), **forced}, stored.algorithm_class)
        request = {**request, "forced": forced, "synthetic": stand_ins.SYNTHETIC_DATA in notes}
        reply = _job_named(request["job"])(stored, request)
    except (Exception, SystemExit) as error:
        reply = describe(error)
    if user_code.lacking_modules and ("error" in reply or reply.get("lacks_code")):
        reply["hint"] = _installing(user_code.lacking_modules[0])
    elif "error" in reply and user_code.missing:
        lacking = ", ".join(user_code.missing[:3])
        reply.setdefault("hint", f"{lacking} could not be imported: try --source or --import")
    return {**reply, "stand_ins": notes, "needs": [*user_code.missing, *aids.needed]}


def _installing(module: str) -> str:
    option = "--against-python" if aids.is_reference else "--python"
    return (
        f"your code imports {module}: give an interpreter that has it with {option}, "
        f"or run: uv pip install --python {shlex.quote(sys.executable)} PACKAGE"
    )


def _job_named(name: str) -> Job:
    """One of the steps, or any `module.function` of this package."""
    module, _, function = name.rpartition(".")
    if not module:
        return _JOBS[name]
    job: Job = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    return job


def _enable_eager_execution() -> None:
    """Importing RLlib turns it off, and it cannot be turned on once a variable is unpickled."""
    from ray.rllib.utils.framework import try_import_tf

    try_import_tf(error=True)[0].enable_eager_execution()
    aids.needed.append("tf.compat.v1.enable_eager_execution() before it loads")


def _import_user_code(request: dict[str, Any]) -> None:
    sys.path[:0] = request.get("source_path", [])
    sys.path += request.get("search_path", [])
    for name in request.get("imports", []):
        try:
            user_code.import_module(name)
        except ImportError as error:
            user_code.explain(name, error)
            raise MissingCodeError(f"--import {name}: {one_line(error)}") from error


def _config(stored: Stored, request: dict[str, Any]) -> dict[str, Any]:
    if stored.kind == "module":
        return _module_config(stored)
    if stored.algorithm_class is None:
        raise NotRunError("the checkpoint does not tell which algorithm's config it holds")
    default = stored.algorithm_class.get_default_config()
    copies = stored.config_copies()
    config = next(iter(copies.values()))
    copies.update(settings.overrides_in(config))
    unread = {place: settings.unread(each, default) for place, each in copies.items()}
    wanted = settings.plain(settings.entries(config))
    live = settings.replay(stored.algorithm_class, config, by_state=stored.components)
    forced = request["forced"]
    lost = settings.not_arrived(wanted, live, forced, validated=False)
    if hasattr(live, "validate") and stored.kind == "algorithm":
        vars(live).update(forced)
        live.validate()
        # What `validate` derives from other settings is right only now.
        still = settings.not_arrived(wanted, live, forced, validated=False)
        lost = {key: text for key, text in lost.items() if key in still}
        lost.update(settings.not_arrived(wanted, live, forced, validated=True))
    problems = list(lost.values())
    summary = f"{len(wanted)} settings arrive"
    return {"problems": some(problems), "unread": unread, "summary": summary}


def _module_config(stored: Stored) -> dict[str, Any]:
    problems, count = [], 0
    for name, module in routes.load_modules(stored).items():
        folder = stored.path / name if (stored.path / name).is_dir() else stored.path
        wanted = settings.plain(constructor_arguments(folder).get("model_config") or {})
        count += len(wanted)
        for key, before, after in changed(wanted, _model_settings(module)):
            problems.append(f"{name}: {settings.misread(key, before, after)}")
    arrived = f", and its {count} model settings arrive" if count else ""
    return {"problems": some(problems), "summary": f"the module is built as stored{arrived}"}


def _model_settings(module: Any) -> Any:
    held = getattr(module, "model_config", None)
    return settings.plain(held or getattr(module.config, "model_config_dict", None) or {})


def _load(stored: Stored, request: dict[str, Any]) -> dict[str, Any]:
    return loading.check(
        stored, request.get("builder"), request["forced"], loading.Lacking(**request["lacking"])
    )


def _examine(stored: Stored, request: dict[str, Any]) -> dict[str, Any]:
    """All that makes this agent what it is: its state, its settings and its answers."""
    held = snapshot.of_stored(stored)
    subject = load_fully(stored, held)
    if stored.kind == "algorithm":
        live, parts = snapshot.of_algorithm(subject), snapshot.policies_of(subject)
        configs = {"": settings.effective(subject.config)}
        configs[""]["policies_to_train"] = _being_trained(subject, configs[""])
    else:
        live, parts, configs = {}, subject if stored.kind == "policy" else {}, {}
    configs.update((name, settings.effective(policy.config)) for name, policy in parts.items())
    spaces = stored.policy_spaces()
    found: dict[str, Any] = {
        # What Ray does not bring back of its own files still counts as the agent's.
        "state": {**live, **held},
        "moments": {} if stored.kind == "module" else snapshot.moments(subject),
        "settings": configs,
        "orders": {name: [*loading.key_orders(seen)] for name, (seen, _) in spaces.items()},
        "stack": "new" if not parts else "hybrid" if stored.modules else "old",
    }
    if stored.kind == "module":
        found["inference_only"] = [name for name in subject if is_inference_only(subject[name])]
    try:
        found["answers"] = _answers(stored, subject, request.get("questions"))
    except Exception as error:
        return {**describe(error), "loads": True}
    return {**found, "defects": list(dict.fromkeys(aids.defects))}


def _answers(stored: Stored, subject: Any, questions: Any) -> dict[str, Any]:
    if stored.kind == "algorithm":
        return acting.answers(subject, questions, go_on=True)
    answers = {}
    for name, part in subject.items():
        asked = questions and {"policies": {DEFAULT: questions["policies"].get(name)}}
        answers[name] = acting.answers(part, asked, go_on=True)["policies"][DEFAULT]
    return {"policies": answers, "agents": []}


def _being_trained(algorithm: Any, config: dict[str, Any]) -> Any:
    """`from_checkpoint` clears the setting. A rollout worker goes by its own state."""
    policies, stated = snapshot.policies_of(algorithm), config.get("policies_to_train")
    if not policies:
        names = snapshot.modules_of(algorithm) if stated is None else stated
        return stated if is_opaque(stated) else sorted(map(str, names))
    trains = getattr(snapshot.local_runner(algorithm), "is_policy_to_train", None)
    try:
        return sorted(str(name) for name in policies if trains is None or trains(name, None))
    except Exception:  # The user's function may insist on a batch.
        return "<a function of the batch>"


def _train(stored: Stored, request: dict[str, Any]) -> dict[str, Any]:
    if stored.kind == "module":
        raise NotRunError("an RLModule checkpoint holds no learner to train it")
    held = snapshot.of_stored(stored)
    subject = load_fully(stored, held)
    if stored.kind == "policy":
        return training.check_policy(subject[DEFAULT])
    try:
        return training.check_algorithm(subject)
    except Exception as error:
        if isinstance(error, NotRunError) or not request["synthetic"]:
            raise
        reason = f"its data cannot be read here, and random episodes will not do: {one_line(error)}"
        raise NotRunError(reason) from error


_JOBS = {"config": _config, "load": _load, "examine": _examine, "train": _train}
