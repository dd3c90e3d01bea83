"""List and restore a Tune experiment as its user would, up to where Tune needs a cluster."""

from __future__ import annotations

import contextlib
import glob
import importlib
import json
import os
from pathlib import Path
from typing import Any, NoReturn

from .differences import some
from .failures import NotRunError, one_line
from .stored import Stored

_MOST_SAMPLES = 20


class _Restored(BaseException):
    """Tune catches any Exception of a restore, logs it, and starts again with no trials."""


def trials(request: dict[str, Any]) -> dict[str, Any]:
    """What the state says of each trial, by the least of Tune that can tell."""
    from ray.tune.experiment import Trial

    folder = _arrange(request)
    state = json.loads(
        Path(max(glob.glob(f"{glob.escape(folder)}/experiment_state-*.json"))).read_text()
    )
    found = []
    for texts in state.get("trial_data") or [[text] for text in state.get("checkpoints", [])]:
        found.append(Trial.from_json_state(texts[0], stub=True))
        if texts[1:]:
            found[-1].restore_run_metadata(texts[1])
    metric = request.get("metric")
    return {"trials": {trial.trial_id: _described(trial, metric) for trial in found}}


def listed(request: dict[str, Any]) -> dict[str, Any]:
    from ray.air import Result
    from ray.tune import ExperimentAnalysis, ResultGrid

    folder = _arrange(request)
    analysis = ExperimentAnalysis(folder)
    grid, problems = ResultGrid(analysis), []
    for result in grid if _has_storage_contexts() else ():
        if os.path.isfile(os.path.join(result.path, "result.json")):
            try:
                Result.from_path(result.path)
            except Exception as error:
                problems.append(f"Result.from_path({Path(result.path).name}): {one_line(error)}")
    summary = f"Tune lists {_count(len(grid), 'trial')}"
    if request["is_as_migrated"] or not problems:
        return {"summary": summary, "problems": some(problems)}
    return {"summary": summary, "notes": [f"even on this Ray's own logs: {problems[0]}"]}


def restored(request: dict[str, Any]) -> dict[str, Any]:
    stored = trials(request)["trials"]
    controller = _restore(request)
    known = {trial.trial_id: trial for trial in controller.get_trials()}
    problems = [f"the trial {name} is not restored" for name in stored if name not in known]
    going_on = [trial for trial in known.values() if trial.status != "TERMINATED"]
    for name, trial in known.items():
        if (trial.status == "TERMINATED") != (stored[name]["status"] == "TERMINATED"):
            problems.append(f"the trial {name} was {stored[name]['status']}, and is {trial.status}")
    samples, notes = _samples(controller)
    for trial in going_on:
        place = stored[trial.trial_id]["latest"]
        if place and not os.path.isdir(os.path.join(request["experiment"], place)):
            problems.append(f"the trial {trial.trial_id} goes on from {place}, which is missing")
    for trial in samples[:1] if _has_storage_contexts() else ():
        if trial.storage.experiment_fs_path != request["place"]:
            elsewhere = f"new trials would be written to {trial.storage.experiment_fs_path}"
            (problems if request["is_as_migrated"] else notes).append(elsewhere)
    more = f"{len(samples)}{' or more' if len(samples) == _MOST_SAMPLES else ''}"
    how = "Tuner.restore" if _has_tuner(request) else "tune.run(resume=...)"
    summary = (
        f"{how}: {len(known) - len(going_on)} finished, {len(going_on)} to go on, {more} to start"
    )
    return {"summary": summary, "problems": some(problems), "notes": notes}


def train(stored: Stored, request: dict[str, Any]) -> dict[str, Any]:
    """One iteration of the trial that `stored` is the checkpoint of, and one of a new sample."""
    from ray.tune.result import DEFAULT_METRIC
    from ray.tune.utils import flatten_dict

    if not _has_storage_contexts():
        raise NotRunError("before Ray 2.7, only a cluster restores a trial")
    if not request["is_algorithm"]:
        raise NotRunError("its trainable is your own, and only a cluster runs that")
    from ray.train._internal.session import _TrainingResult

    controller = _restore(request)
    (trial,) = (each for each in controller.get_trials() if each.trial_id == request["trial"])
    saved, done, problems = trial.latest_checkpoint_result, [], []
    for each in (trial, *_samples(controller)[0][:1]):
        # An object has every key, for the settings that verify forces.
        config = stored.algorithm_class.get_default_config().update_from_dict(each.config)
        algorithm, start = stored.algorithm_class(config=config), 0
        if each is trial:
            copy = type(saved.checkpoint).from_directory(request["path"])
            algorithm.restore(_TrainingResult(copy, saved.metrics))
            start = saved.metrics["training_iteration"]
        result = flatten_dict(algorithm.train())
        algorithm.stop()
        if result["training_iteration"] != start + 1:
            problems.append(f"iteration {start} is followed by {result['training_iteration']}")
        wanted = {*each.stopping_criterion, controller._metric, controller._scheduler_alg.metric}
        # A return comes only with the end of an episode, and an evaluation only now and then.
        absent = [
            name
            for name in wanted - {None, DEFAULT_METRIC, *result}
            if not _comes_later(name, result)
        ]
        problems += [f"Tune goes by {name}, which is not reported" for name in sorted(absent)]
        done.append(f"{each.trial_id} from iteration {start}" if each is trial else "a new sample")
    return {"summary": f"trains {' and '.join(done)}", "problems": some([*dict.fromkeys(problems)])}


def _comes_later(metric: str, result: dict[str, Any]) -> bool:
    group = metric.partition("/")[0]
    return group == "evaluation" or (group != metric and any(n.startswith(group) for n in result))


def _restore(request: dict[str, Any]) -> Any:
    """Tune's controller, once it has restored the experiment and before it starts a trial."""
    import ray
    from ray import tune
    from ray.tune.execution.tune_controller import TuneController

    folder = _arrange(request)
    owner = next(each for each in TuneController.__mro__ if "resume" in vars(each))
    resume = owner.resume

    def resume_and_stop(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        try:
            resume(self, *args, **kwargs)
        except Exception as error:
            raise _Restored(error) from error
        raise _Restored(self)

    owner.resume = resume_and_stop
    ray.cluster_resources = lambda: {"CPU": 1}
    importlib.import_module("ray.tune.tune")._ray_auto_init = lambda entrypoint: None  # type: ignore[attr-defined]
    name = request["trainables"][0]
    try:
        if _has_tuner(request):
            tune.Tuner.restore(folder, name, resume_errored=True).fit()
        else:
            parent, own = os.path.split(folder)
            tune.run(name, name=own, storage_path=parent, resume="AUTO+ERRORED", verbose=0)
    except _Restored as ending:
        if isinstance(ending.args[0], Exception):
            raise ending.args[0] from None
        return ending.args[0]
    raise RuntimeError("Tune found nothing to restore")


def _samples(controller: Any) -> tuple[list[Any], list[str]]:
    """The next trials that the search would start, each accepted by the controller."""
    search = controller._search_alg
    found: list[Any] = []
    for trial in controller.get_trials():
        with contextlib.suppress(Exception):  # Only to make room under a limit on concurrency.
            search.on_trial_complete(trial.trial_id, error=True)
    while len(found) < _MOST_SAMPLES:
        trial = search.next_trial()
        if not trial:
            break
        if "_ph'" in repr(trial.config) and not controller._placeholder_resolvers:
            return found, ["samples that need your param_space were not tried"]
        controller.add_trial(trial)
        search.on_trial_complete(trial.trial_id, error=True)
        found.append(trial)
    return found, []


def _arrange(request: dict[str, Any]) -> str:
    """Register each trainable, and keep Tune to the scratch folder. Returns the experiment's."""
    from ray import tune

    os.environ.update(AWS_EC2_METADATA_DISABLED="true", RAY_AIR_NEW_OUTPUT="0")
    with contextlib.suppress(ImportError):
        storage: Any = importlib.import_module("ray.train._internal.storage")
        storage._get_ray_train_session_dir = os.getcwd
        storage.get_fs_and_path = lambda path, storage_filesystem=None: (
            storage.pyarrow.fs.LocalFileSystem(),
            str(path),
        )
    for name, path in zip(request["trainables"], request["classes"]):
        if not tune.registry._has_trainable(name):
            module, _, attribute = path.rpartition(".")
            stand_in = (
                getattr(importlib.import_module(module), attribute) if path else tune.Trainable
            )
            tune.register_trainable(name, stand_in)
    return str(request["experiment"])


def _described(trial: Any, metric: str | None) -> dict[str, Any]:
    manager = getattr(trial, "run_metadata", trial).checkpoint_manager
    if hasattr(manager, "best_checkpoint_results"):
        kept = [each.checkpoint.path for each in manager.best_checkpoint_results]
        latest = trial.checkpoint and trial.checkpoint.path
    else:
        kept = [each.dir_or_data for each in manager.best_checkpoints()]
        latest = manager.newest_persistent_checkpoint.dir_or_data
    statistics = trial.metric_analysis.get(metric, {})
    return {
        "status": trial.status,
        "iteration": trial.last_result.get("training_iteration"),
        "checkpoints": [*map(_place, kept)],
        "latest": latest and _place(latest),
        "scores": {scope: repr(float(value)) for scope, value in statistics.items()},
    }


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _place(path: str) -> str:
    return "/".join(path.replace("\\", "/").rstrip("/").split("/")[-2:])


def _has_tuner(request: dict[str, Any]) -> bool:
    return os.path.isfile(os.path.join(request["experiment"], "tuner.pkl"))


def _has_storage_contexts() -> bool:
    import ray

    return tuple(map(int, ray.__version__.split(".")[:2])) >= (2, 7)
