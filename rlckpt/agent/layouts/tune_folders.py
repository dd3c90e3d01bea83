"""The folders that Tune writes, judged by file names alone."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from rlckpt.agent.layouts.locate import Folder, search
from rlckpt.store.storage import PathLike

STATE = "experiment_state-*.json"
TUNER = "tuner.pkl"
VARIANTS = "basic-variant-state-*.json"
SUGGESTIONS = "search_gen_state-*.json"
SEARCHER = "searcher-state-*.pkl"
CALLBACKS = "callback-states-*.pkl"
TRAINABLE = "trainable.pkl"
STATE_FILES = (STATE, TUNER, VARIANTS, SUGGESTIONS, SEARCHER, CALLBACKS, TRAINABLE)
"""At the top of an experiment. Each run of Tune writes its own, and reads only the newest."""

RESULTS = "result.json"
PARAMS = "params.pkl"
PARAMS_AS_TEXT = "params.json"
ERROR = "error.pkl"

READ_BY_TUNE = frozenset({RESULTS, "progress.csv", ERROR, "error.txt"})
"""Of a trial's files, when it lists an experiment."""

_NUMBERED = re.compile(r"checkpoint_(\d+)")


@dataclass
class TrialFolder:
    """One run of training: a trial of Tune's, or checkpoints that a script saved side by side."""

    folder: Folder
    checkpoints: list[Folder] = field(default_factory=list)
    """In the order in which they were saved, as far as their names tell."""

    @property
    def has_logs(self) -> bool:
        return _has_logs(self.folder)


@dataclass
class ExperimentFolder:
    top: Folder
    folders: list[Folder]
    """Itself, and all below it."""

    def named(self, pattern: str) -> list[str]:
        return sorted(name for name in self.top.files if fnmatchcase(name, pattern))

    def newest(self, pattern: str) -> str | None:
        return max(self.named(pattern), default=None)

    @property
    def places(self) -> frozenset[str]:
        """Each folder in it, relative to it."""
        return frozenset(each.name[len(self.top.name) : -1] for each in self.folders)

    @property
    def has_checkpoints(self) -> bool:
        return any(folder.is_checkpoint for folder in self.folders)

    @property
    def state_files(self) -> list[str]:
        return [name for pattern in STATE_FILES for name in self.named(pattern)]

    @property
    def trials(self) -> dict[str, TrialFolder]:
        """By the name of its folder."""
        return {
            trial.folder.path.name: trial
            for trial in trial_folders(self.folders)
            if _parent(trial.folder.name) == self.top.name and trial.folder is not self.top
        }


def is_experiment(folder: Folder) -> bool:
    return any(name.startswith("exp") and fnmatchcase(name, STATE) for name in folder.files)


def experiment_at(path: PathLike) -> ExperimentFolder | None:
    """If `path` is the top of one."""
    folders = search(path)
    top = next(folders, None)
    return ExperimentFolder(top, [top, *folders]) if top and is_experiment(top) else None


def holds_experiment(path: PathLike) -> bool:
    """Whether there is an experiment at or below `path`, which may have just one checkpoint."""
    for folder in search(path):
        if folder.is_checkpoint or is_experiment(folder):
            return is_experiment(folder)
    return False


def experiment_folders(folders: list[Folder]) -> list[ExperimentFolder]:
    """The experiments among the folders of a search, which lists a folder before its contents."""
    found: list[ExperimentFolder] = []
    for folder in folders:
        if is_experiment(folder):
            found.append(ExperimentFolder(folder, []))
        if found and folder.name.startswith(found[-1].top.name):
            found[-1].folders.append(folder)
    return found


def trial_folders(folders: list[Folder]) -> list[TrialFolder]:
    """Each checkpoint belongs to the trial above it. One with none is a trial by itself."""
    by_name = {folder.name: folder for folder in folders}
    trials = {folder.name: TrialFolder(folder) for folder in folders if _has_logs(folder)}
    checkpoints: dict[str, list[Folder]] = defaultdict(list)
    for folder in folders:
        if not folder.is_checkpoint:
            continue
        above = (name for name in _ancestors(folder.name) if name in trials)
        is_numbered = folder.name and checkpoint_number(folder.name) is not None
        checkpoints[next(above, _parent(folder.name) if is_numbered else folder.name)].append(
            folder
        )
    for name, saved in checkpoints.items():
        saved.sort(key=lambda folder: (checkpoint_number(folder.name) or 0, folder.name))
        trials.setdefault(name, TrialFolder(by_name[name])).checkpoints = saved
    return [trials[folder.name] for folder in folders if folder.name in trials]


def checkpoint_number(path: str) -> int | None:
    found = _NUMBERED.fullmatch(path.rstrip("/").rpartition("/")[2])
    return int(found[1]) if found else None


def _has_logs(folder: Folder) -> bool:
    return RESULTS in folder.files or PARAMS_AS_TEXT in folder.files


def _parent(name: str) -> str:
    return name[: name.rfind("/", 0, -1) + 1]


def _ancestors(name: str) -> list[str]:
    """Itself first."""
    return [name, *_ancestors(_parent(name))] if name else [name]
