"""A row for each trial of an experiment or a store. Only a few lines of each log are read."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlckpt.agent.layouts import tune_logs
from rlckpt.agent.layouts.locate import Folder
from rlckpt.agent.layouts.tune_folders import TrialFolder, trial_folders
from rlckpt.agent.secrets import display
from rlckpt.errors import explain
from rlckpt.store.parallel import UNREADABLE, for_each
from rlckpt.store.storage import Remote

_POINTS = 8
_WIDTH = 60
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclass
class TrialRow:
    trial: str
    """Its folder, relative to the one that was listed."""
    checkpoints: list[str]
    """Relative to the same, in the order in which they were saved."""
    settings: dict[str, str | None]
    """Those that vary among the trials beside it. None where it leaves one to Ray's default."""
    ray: str | None = None
    iterations: int | None = None
    returns: tuple[float, ...] = ()
    """The mean return at a few iterations, from the first to the last."""
    error: str | None = None


def trial_rows(folders: list[Folder]) -> list[TrialRow]:
    trials = trial_folders(folders)
    described = list(for_each(_describe, trials, isinstance(folders[0].path, Remote)))
    siblings = defaultdict(list)
    for trial, (row, settings) in zip(trials, described, strict=True):
        if settings is not None:
            siblings[row.trial.rpartition("/")[0], trial.has_logs].append((row, settings))
    for group in siblings.values():
        for path in _varying([settings for _, settings in group]):
            for row, settings in group:
                row.settings[".".join(path)] = _shown(settings, path)
    return [row for row, _ in described]


def _describe(trial: TrialFolder) -> tuple[TrialRow, dict[str, Any] | None]:
    row = TrialRow(_name(trial.folder), [*map(_name, trial.checkpoints)], {})
    settings = None
    try:
        results = tune_logs.sampled_results(trial, _POINTS)
        row.iterations = results[-1].iteration if results else None
        row.returns = tuple(found for each in results if (found := each.mean_return) is not None)
        settings = tune_logs.logged_settings(trial)
        if trial.checkpoints:
            row.ray = tune_logs.labelled_release(trial.checkpoints[-1])
            if row.ray is None or row.iterations is None or settings is None:
                stored = _ask_checkpoint(row, trial.checkpoints[-1])
                settings = stored if settings is None else settings
    except UNREADABLE as error:
        row.error = explain(error)[0]
    return row, settings


def _ask_checkpoint(row: TrialRow, folder: Folder) -> dict[str, Any]:
    """Fill in what no log has told, and give the settings that differ from the defaults."""
    from rlckpt.agent.agent import Agent
    from rlckpt.agent.checkpoint import Checkpoint
    from rlckpt.upgrade.settings import changed_settings
    from rlckpt.upgrade.source import identify

    agent = Agent(Checkpoint(folder.path))
    source = identify(agent.raw)
    row.ray, row.iterations = source.ray, row.iterations or agent.iteration
    changed = changed_settings(agent, source.nearest, source.algorithm, False)
    return {"algorithm": _Text(source.algorithm)} | {
        each.key: _Text(each.value) for each in changed
    }


class _Text(str):
    """A value that is already as it should be shown."""


def _varying(configs: list[dict[str, Any]], depth: int = 4) -> Iterator[tuple[str, ...]]:
    first = configs[0]
    for key in sorted({key for config in configs for key in config}):
        values, usual = [config.get(key) for config in configs], first.get(key)
        if values.count(usual) == len(values):
            continue
        if depth and all(isinstance(value, dict) for value in values):
            yield from ((key, *path) for path in _varying(values, depth - 1))  # type: ignore[arg-type]
        elif len({_ADDRESS.sub("", repr(value)) for value in values}) > 1:
            yield (key,)


def _shown(settings: Any, path: tuple[str, ...]) -> str | None:
    for key in path:
        if key not in settings:
            return None
        settings = settings[key]
    if isinstance(settings, _Text):
        return f"{settings[: _WIDTH - 1]}…" if len(settings) > _WIDTH else str(settings)
    short = float(f"{settings:.4g}") if isinstance(settings, float) else settings
    return _ADDRESS.sub("", display(".".join(path), short, _WIDTH))


def _name(folder: Folder) -> str:
    return folder.name.rstrip("/") or "."
