"""Write a migrated experiment: into a mirror that a later run can bring up to date, or in place."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from rlckpt.agent.layouts import tune_logs
from rlckpt.agent.layouts.tune_folders import (
    ERROR,
    RESULTS,
    STATE,
    STATE_FILES,
    ExperimentFolder,
    TrialFolder,
)
from rlckpt.errors import RlckptError
from rlckpt.findings import Kind
from rlckpt.store import replacing
from rlckpt.store.parallel import for_each
from rlckpt.store.storage import Location, Remote
from rlckpt.upgrade.experiments.metrics import Metrics
from rlckpt.upgrade.experiments.plan import ExperimentPlan, Migrated
from rlckpt.upgrade.experiments.record import RECORD, Record, read_record
from rlckpt.upgrade.experiments.trials import MigratedTrial


@dataclass(frozen=True)
class ExperimentDelivery:
    planned: ExperimentPlan
    destination: Location

    @property
    def superseded(self) -> set[str]:
        """The original's files that are not to be copied: they are written anew, or left out."""
        names = {*self.planned.folder.state_files, RECORD}
        for name, _, trial in self._trials():
            names |= {f"{name}/{file}" for file in (*trial.files, RESULTS, ERROR)}
        return names

    def to_mirror(self) -> bool:
        """Says whether anything there has changed."""
        changed, written = self._write(self.destination)
        for name in set(replacing.files_in(self.destination)) - written:
            if any(fnmatchcase(name, pattern) for pattern in STATE_FILES):
                (self.destination / name).unlink()
        return changed

    def in_place(self, root: Path) -> Path:
        """Returns the folder that has the files as they were."""
        release = self.planned.source.nearest.minor
        with replacing.replacing_files(root, self.superseded, release) as (folder, backup):
            self._write(folder)
        return backup

    def _write(self, folder: Location) -> tuple[bool, set[str]]:
        if (migrated := self.planned.migrated) is None:
            return False, set()
        original = self.planned.folder.top.path
        remote = isinstance(original, Remote) or isinstance(folder, Remote)
        jobs = [(source, trial.files, trial.saved_at) for _, source, trial in self._trials()]
        changed = list(for_each(partial(_write_trial, folder, migrated.metrics), jobs, remote))
        files = {RECORD: self._record(migrated).encode(), **migrated.stored.files(migrated.place)}
        like = original / migrated.stored.state_name
        for name, content in files.items():
            changed.append(replacing.write_if_other(folder / name, content, like))
        return any(changed), set(files)

    def _trials(self) -> Iterator[tuple[str, TrialFolder, MigratedTrial]]:
        migrated, folders = self.planned.migrated, self.planned.folder.trials
        for name, trial in migrated.trials.items() if migrated and not self.planned.blocked else ():
            if name in folders:
                yield name, folders[name], trial

    def _record(self, migrated: Migrated) -> Record:
        planned = self.planned
        return Record(
            source=planned.source.platform.versions,
            target=planned.target.versions,
            state=migrated.stored.state_name,
            original=_digest(planned.folder),
            losses=sorted({each.name for each in planned.findings if each.kind is Kind.LOSS}),
        )


def has_been_resumed(original: ExperimentFolder, mirror: Location) -> bool:
    """Whether Tune has run in the mirror. It is an error if the original has gone on as well."""
    record = read_record(mirror)
    ours = {*original.named(STATE), *([record.state] if record else [])}
    if ours.issuperset(name for name in replacing.files_in(mirror) if fnmatchcase(name, STATE)):
        return False
    if record and record.original != _digest(original):
        raise RlckptError(
            f"Tune has gone on both in {original.top.path} and in {mirror}",
            hint="keep both, and migrate the original to another folder with -o",
        )
    return True


def _digest(experiment: ExperimentFolder) -> str:
    state = experiment.top.path / experiment.named(STATE)[-1]
    return hashlib.sha256(state.read_bytes()).hexdigest()


def _write_trial(
    top: Location,
    metrics: Metrics,
    job: tuple[TrialFolder, dict[str, bytes], dict[int | None, str]],
) -> bool:
    source, files, saved_at = job
    original = source.folder.path
    write = replacing.write_if_other
    changed = [
        write(top / original.name / name, each, original / name) for name, each in files.items()
    ]
    if RESULTS in source.folder.files:
        with (original / RESULTS).open("rb") as log:
            lines = tune_logs.rewritten_log(log, metrics.renamed, saved_at)
            changed.append(write(top / original.name / RESULTS, lines, original / RESULTS))
    return any(changed)
