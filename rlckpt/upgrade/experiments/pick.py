"""`--pick`: one checkpoint out of a trial, an experiment or a store."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts import tune_logs
from rlckpt.agent.layouts.locate import Folder, no_checkpoint, survey
from rlckpt.agent.layouts.tune_folders import (
    STATE,
    TrialFolder,
    experiment_folders,
    trial_folders,
)
from rlckpt.agent.layouts.tune_logs import Result
from rlckpt.agent.layouts.tune_state import StateFile
from rlckpt.agent.layouts.tune_trial import StoredTrial
from rlckpt.errors import RlckptError
from rlckpt.formats.blob import FormatError
from rlckpt.releases import known
from rlckpt.store.parallel import UNREADABLE
from rlckpt.store.storage import Location, PathLike
from rlckpt.upgrade.result_keys import followed


@dataclass(frozen=True)
class _Candidate:
    folder: Folder
    result: Result


def picked(path: PathLike, pick: str) -> Location:
    """The checkpoint that `latest`, `max:METRIC` or `min:METRIC` means."""
    mode, _, metric = pick.partition(":")
    if pick != "latest" and not (mode in ("max", "min") and metric):
        raise RlckptError(f"cannot pick {pick!r}", hint="use latest, max:METRIC or min:METRIC")
    folders = survey(path)
    trials = [trial for trial in trial_folders(folders) if trial.checkpoints]
    if not trials:
        raise no_checkpoint(path)
    if pick == "latest":
        return max(reversed(trials), key=_last_saved).checkpoints[-1].path
    return _best(path, list(_candidates(folders, trials)), mode, metric)


def _last_saved(trial: TrialFolder) -> float:
    """The log's time survives a copy, and a file's may not."""
    last = trial.checkpoints[-1]
    result = logged_with(last, list(tune_logs.results(trial)))
    if result and result.time is not None:
        return result.time
    return last.path.stat().st_mtime if isinstance(last.path, Path) else 0


def _best(path: PathLike, candidates: list[_Candidate], mode: str, metric: str) -> Location:
    scores = [
        (score, each.folder.path)
        for each in candidates
        if (score := _score(each.result, metric)) is not None
    ]
    if scores:
        return (max if mode == "max" else min)(scores, key=lambda scored: scored[0])[1]
    logged = sorted({name for each in candidates for name in each.result.metrics()})
    if not logged:
        raise RlckptError(
            f"no results are logged for the checkpoints in {path}",
            hint="--pick latest needs none",
        )
    returns = filter(None, (each.result.name_of_return for each in candidates))
    near = [*dict.fromkeys([*get_close_matches(metric, logged), *returns])] or logged[:3]
    raise RlckptError(
        f"no checkpoint in {path} has a value of {metric}", hint=f"try {', '.join(near)}"
    )


def _score(result: Result, metric: str) -> float | None:
    """Any release's name for a metric will do, as a store may hold the trials of several."""
    if (score := result.number(metric)) is not None:
        return score
    same = (name for name in result.metrics() if _latest_names(name) & _latest_names(metric))
    return next(map(result.number, same), None)


def _latest_names(metric: str) -> set[tuple[str, ...] | None]:
    first, last, path = known()[0], known()[-1], tuple(metric.split("/"))
    return {followed(path, first, last, stack).path for stack in ("old", "new")} - {None}


def _candidates(folders: list[Folder], trials: list[TrialFolder]) -> Iterator[_Candidate]:
    """Each checkpoint, with the result that it was saved with."""
    tracked = dict(_tracked(folders))
    for trial in trials:
        untracked = any(folder.name not in tracked for folder in trial.checkpoints)
        logged = list(tune_logs.results(trial)) if untracked else []
        for folder in trial.checkpoints:
            if result := tracked.get(folder.name) or logged_with(folder, logged):
                yield _Candidate(folder, result)


def _tracked(folders: list[Folder]) -> Iterator[tuple[str, Result]]:
    """What Tune's own state says. Only it knows for sure, where PBT has repeated an iteration."""
    for experiment in experiment_folders(folders):
        if name := experiment.newest(STATE):
            with suppress(FormatError):  # the logs then have to do
                for text in StateFile.read((experiment.top.path / name).read_bytes()).trials:
                    for saved in StoredTrial(text, whole=False).checkpoints:
                        yield f"{experiment.top.name}{saved.place}/", saved.result


def logged_with(folder: Folder, logged: list[Result]) -> Result | None:
    """Of a trial's results, the one that this checkpoint was saved with."""
    named = [each for each in logged if each.checkpoint == folder.path.name]
    if named or not logged:
        return named[-1] if named else None
    try:
        iteration = Agent(Checkpoint(folder.path)).iteration
    except UNREADABLE:  # as one is that was being saved when its trial was killed
        return None
    return next((each for each in reversed(logged) if each.iteration == iteration), None)
