"""What Tune logs of a trial, one result to a line. A killed trial leaves its last line cut off."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

from rlckpt.agent.layouts.locate import Folder
from rlckpt.agent.layouts.tune_folders import PARAMS_AS_TEXT, RESULTS, TrialFolder
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import mapping
from rlckpt.formats.values import show

_RETURNS = [
    f"{phase}{group}episode_{word}_mean"
    for phase in ("", "evaluation/")
    for group in ("env_runners/", "", "env_runner_results/", "sampler_results/")
    for word in ("return", "reward")
]
"""Where one release or another reports the mean return. Offline algorithms only evaluate."""
_CONFIG = b', "config": {'
_CHECKPOINT = "checkpoint_dir_name"
_LABELS = frozenset({"rllib_checkpoint.json", "metadata.json"})
_TAIL = 1 << 15


@dataclass(frozen=True)
class Result:
    """What one iteration reported. A metric is named by its path: `env_runners/num_episodes`."""

    entries: dict[Any, Any]

    def get(self, metric: str) -> Any:
        held: Any = self.entries
        # A key may have slashes of its own.
        while metric not in mapping(held) and "/" in metric:
            group, _, metric = metric.partition("/")
            held = mapping(held).get(group)
        return mapping(held).get(metric)

    def number(self, metric: str) -> float | None:
        value = scalar(self.get(metric))
        return value if type(value) in (int, float) and value == value else None

    def metrics(self) -> list[str]:
        """The names of all that are numbers."""
        return [name for name, _, _ in _leaves(self.entries) if self.number(name) is not None]

    def rename(self, new_name: Callable[[str], str]) -> None:
        """Move each metric to where it is now reported."""
        moves = [(path, new_name(name), name, value) for name, path, value in _leaves(self.entries)]
        if all(new == name for _, new, name, _ in moves):
            return
        # Built anew, since results share dicts.
        self.entries.clear()
        for path, new, name, value in moves:
            *groups, last = path if new == name else new.split("/")
            place = self.entries
            for group in groups:
                place = place.setdefault(group, {}) if isinstance(place, dict) else place
            if isinstance(place, dict):
                place.setdefault(last, {} if isinstance(value, dict) and not value else value)

    @property
    def config(self) -> dict[Any, Any]:
        """The config that it was trained with, once Ray had completed it."""
        return mapping(self.entries.get("config"))

    def store_config(self, config: Any) -> None:
        self.entries["config"] = config

    @property
    def iteration(self) -> int | None:
        number = self.number("training_iteration")
        return None if number is None else int(number)

    @property
    def is_from_rllib(self) -> bool:
        return "timers" in self.entries

    @property
    def time(self) -> float | None:
        return self.number("timestamp")

    @property
    def name_of_return(self) -> str | None:
        return next((name for name in _RETURNS if self.number(name) is not None), None)

    @property
    def mean_return(self) -> float | None:
        return self.number(name) if (name := self.name_of_return) else None

    @property
    def checkpoint(self) -> str | None:
        """The name of the folder that was saved with it. Ray logs that only for a function."""
        name = self.entries.get(_CHECKPOINT)
        return name if isinstance(name, str) else None


def results(trial: TrialFolder) -> Iterator[Result]:
    """Each whole result, without its copy of the config."""
    if RESULTS in trial.folder.files:
        with (trial.folder.path / RESULTS).open("rb") as log:
            yield from filter(None, map(_brief, log))


def sampled_results(trial: TrialFolder, most: int) -> list[Result]:
    """The first, the last and some between, spread evenly. The rest of the log is not read."""
    if RESULTS not in trial.folder.files:
        return []
    with (trial.folder.path / RESULTS).open("rb") as log:
        size = log.seek(0, os.SEEK_END)
        found: list[Result | None] = []
        log.seek(0)
        for step in range(most - 1):
            if (offset := size * step // (most - 1)) > log.tell():
                log.seek(offset - 1)
                log.readline()
            found.append(_brief(log.readline()))
        found.append(_last(log, log.tell(), size))
    return [*filter(None, found)]


def logged_settings(trial: TrialFolder) -> dict[str, Any] | None:
    """The config that the trial last started with. Objects are there only as their descriptions."""
    if PARAMS_AS_TEXT not in trial.folder.files:
        return None
    return _object((trial.folder.path / PARAMS_AS_TEXT).read_bytes())


def labelled_release(checkpoint: Folder) -> str | None:
    """The Ray that a checkpoint's label names, which spares reading its state."""
    for name in _LABELS.intersection(checkpoint.files):
        stated = (_object((checkpoint.path / name).read_bytes()) or {}).get("ray_version")
        if isinstance(stated, str) and "dev" not in stated:
            return stated
    return None


def rewritten_log(
    log: IO[bytes], new_name: Callable[[str], str], saved_at: Mapping[int | None, str]
) -> Iterator[bytes]:
    """With metrics renamed, and with the name of the checkpoint of each iteration.

    `Result.from_path` needs that column, and can read no log with a line that is cut off.
    """
    for entries in filter(None, map(_object, log)):
        result = Result(entries)
        result.rename(new_name)
        entries[_CHECKPOINT] = result.checkpoint or saved_at.get(result.iteration)
        if "config" in entries:
            entries["config"] = entries.pop("config")
        yield json.dumps(entries).encode() + b"\n"


def settings_text(config: dict[Any, Any]) -> bytes:
    """As Tune logs a config."""

    def plain(value: Any) -> Any:
        if type(value) is dict:
            return {str(key): plain(each) for key, each in value.items()}
        if type(value) in (list, tuple):
            return [*map(plain, value)]
        value = scalar(value)
        return value if value is None or type(value) in (bool, int, float, str) else show(value)

    return json.dumps(plain(config), indent=2, sort_keys=True).encode()


def _leaves(
    entries: dict[Any, Any], above: tuple[Any, ...] = ()
) -> Iterator[tuple[str, tuple[Any, ...], Any]]:
    """The name, path and value of each metric. The config counts as one."""
    for key, value in entries.items():
        path = (*above, key)
        if isinstance(value, dict) and value and path != ("config",):
            yield from _leaves(value, path)
        else:
            yield "/".join(map(str, path)), path, value


def _last(log: IO[bytes], start: int, size: int) -> Result | None:
    """The last whole result after `start`, which is the beginning of a line."""
    length = _TAIL
    while True:
        begin = log.seek(max(start, size - length))
        lines = log.read().splitlines()[begin > start :]
        found = next(filter(None, map(_brief, reversed(lines))), None)
        if found or begin == start:
            return found
        length *= 4


def _brief(line: bytes) -> Result | None:
    # The config is most of a line, and follows the metrics.
    metrics, found, _ = line.partition(_CONFIG)
    entries = (_object(metrics + b"}") if found else None) or {}
    if "training_iteration" not in entries:
        entries = _object(line) or {}
    return Result(entries) if entries else None


def _object(text: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
