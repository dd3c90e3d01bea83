"""Migrate every checkpoint and Tune experiment in a store, into a mirror of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.locate import Folder, no_checkpoint, unreachable
from rlckpt.agent.layouts.tune_folders import ExperimentFolder, experiment_folders
from rlckpt.commands.migrate import MigrateReport, prove, proved, read_and_migrate
from rlckpt.commands.request import Request, takes
from rlckpt.errors import RlckptError, explain
from rlckpt.releases import Release
from rlckpt.store import mirror, replacing
from rlckpt.store.links import Move
from rlckpt.store.parallel import UNREADABLE, Progress, for_each
from rlckpt.store.storage import Location, Remote
from rlckpt.upgrade.delivery import default_output, replaceable
from rlckpt.upgrade.plan import Options
from rlckpt.upgrade.source import identify
from rlckpt.upgrade.target import wanted_release

if TYPE_CHECKING:
    from rlckpt.commands.migrate_experiment import ExperimentReport


@dataclasses.dataclass(frozen=True)
class Failure:
    path: Location
    error: str
    hint: str | None

    @classmethod
    def of(cls, path: Location, error: Exception) -> Failure:
        return cls(path, *explain(error))


@dataclasses.dataclass(frozen=True)
class TreeReport:
    path: Location
    output: Location
    checkpoints: list[MigrateReport]
    failures: list[Failure]
    other_files: int
    """Those outside any checkpoint, which are copied as they are."""
    has_tune_state: bool
    experiments: list[ExperimentReport] = dataclasses.field(default_factory=list)
    resumed: list[Location] = dataclasses.field(default_factory=list)
    """Experiments in the output in which Tune has run since. They are left as they are."""

    @property
    def succeeded(self) -> bool:
        reports = [*self.checkpoints, *self.experiments]
        return not self.failures and all(each.succeeded for each in reports)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeRequest(Request):
    advance: Progress = lambda done, total: None


@takes(TreeRequest)
def migrate_tree(request: TreeRequest) -> TreeReport:
    """As `migrate`, for all below `path`. One that fails is reported, and the rest go on."""
    if request.modules:
        raise RlckptError("--module proves one checkpoint at a time", "name that checkpoint")
    release = None if request.options.stays else wanted_release(request.to, request.python)
    folders = request.kept(request.survey())
    if request.in_place and not request.dry_run and _finish_replacing(folders):
        folders = request.kept(request.survey())
    experiments = experiment_folders(folders)
    if not (experiments or any(folder.is_checkpoint for folder in folders)):
        raise no_checkpoint(request.path)
    root = folders[0].path
    release = release or _first_release(folders, request)
    out = replaceable(root) if request.in_place else request.destination
    run = _Run(request, Move(root, out := out or default_output(root, release.minor)), folders)
    if mirrored := not request.in_place and not folders[0].is_checkpoint:
        mirror.claim(out, root, request.dry_run)
    if mirrored and experiments:
        experiments = run.leave_those_resumed(experiments)
    run.migrate_checkpoints()
    if request.in_place and experiments:
        experiments = experiment_folders(request.kept(request.survey()))
    for experiment in experiments:
        run.migrate_experiment(experiment)
    copied = 0 if request.in_place else run.copy_other_files()
    if mirrored and not request.dry_run:
        mirror.finish(out, folders)
    if request.verify:
        run.prove()
    failures = [
        *run.failures,
        *(Failure.of(*each) for each in unreachable(folders, request.exclude)),
    ]
    has_state = bool(experiments or run.resumed)
    return TreeReport(
        root, out, run.checkpoints, failures, copied, has_state, run.experiments, run.resumed
    )


class _Run:
    """One pass over a store. What fails is noted, and the rest goes on."""

    def __init__(self, request: TreeRequest, move: Move, folders: list[Folder]) -> None:
        self._request, self._move, self._folders = request, move, folders
        self.checkpoints: list[MigrateReport] = []
        self.experiments: list[ExperimentReport] = []
        self.failures: list[Failure] = []
        self.resumed: list[Location] = []
        self._left_behind: set[str] = set()
        self._superseded: set[str] = set()
        self._outdated: set[str] = set()

    def leave_those_resumed(self, experiments: list[ExperimentFolder]) -> list[ExperimentFolder]:
        """Returns the others."""
        from rlckpt.upgrade.experiments.delivery import has_been_resumed

        others, left = [], set[str]()
        for experiment in experiments:
            with self._noting_failure(experiment.top.path):
                if not has_been_resumed(experiment, self._output(experiment.top)):
                    others.append(experiment)
                    continue
                self.resumed.append(self._output(experiment.top))
            left |= {folder.name for folder in experiment.folders}
        self._folders = [folder for folder in self._folders if folder.name not in left]
        return others

    def migrate_checkpoints(self) -> None:
        request, move = self._request, self._move
        jobs, done = mirror.nesting([each for each in self._folders if each.is_checkpoint]), 0
        # A replacement may be meant for Tune's own state alone.
        may_miss = bool(experiment_folders(self._folders))
        options = dataclasses.replace(request.options, replace_may_miss=may_miss)
        work = partial(_one, options, None if request.in_place else move, request.dry_run)
        remote = isinstance(move.source, Remote) or isinstance(move.destination, Remote)
        request.advance(0, len(jobs))
        # A checkpoint that holds others must be in place before they can go into it.
        for _, group in groupby(jobs, key=lambda job: job.depth):
            level = list(group)
            for job, result in zip(level, for_each(work, level, remote), strict=True):
                if isinstance(result, Failure):
                    self.failures.append(result)
                else:
                    self.checkpoints.append(result)
                if isinstance(result, Failure) or result.blocked:
                    self._left_behind.add(job.folder.name)
                request.advance(done := done + 1, len(jobs))

    def migrate_experiment(self, experiment: ExperimentFolder) -> None:
        from rlckpt.commands.migrate_experiment import migrate_experiment

        request, top, output = self._request, experiment.top, self._output(experiment.top)
        superseded: Collection[str] = experiment.state_files
        with self._noting_failure(top.path):
            report = migrate_experiment(
                experiment, request.options, output, self._left_behind, request.dry_run
            )
            superseded = report.superseded if report else ()
            self.experiments += [report] if report else []
            if not (request.in_place or (report and report.blocked)):
                self._outdated |= {top.name + name for name in replacing.outdated(top.path, output)}
        self._superseded |= {top.name + name for name in superseded}

    def copy_other_files(self) -> int:
        checkpoints = [each for each in self._folders if each.is_checkpoint]
        loose = mirror.loose_files(self._folders, checkpoints)
        names, copied = [name for name in loose if name not in self._superseded], 0
        if self._request.dry_run:
            return len(names)
        for name in names:
            with self._noting_failure(self._move.source / name):
                copied += mirror.copy(self._move, name, replace=name in self._outdated)
        return copied

    def prove(self) -> None:
        request, checkpoints, experiments = self._request, self.checkpoints, self.experiments
        self.checkpoints, self.experiments = [], []
        with request.verifier() as verifier:
            for report in checkpoints:
                with self._noting_failure(report.path):
                    self.checkpoints.append(proved(report, verifier, request))
            for experiment in experiments:
                with self._noting_failure(experiment.path):
                    proof = prove(experiment, verifier, request) if experiment.output else None
                    self.experiments.append(dataclasses.replace(experiment, proof=proof))

    def _output(self, folder: Folder) -> Location:
        return self._move.destination / folder.name.rstrip("/")

    @contextmanager
    def _noting_failure(self, path: Location) -> Iterator[None]:
        try:
            yield
        except UNREADABLE as error:
            self.failures.append(Failure.of(path, error))


def _first_release(folders: list[Folder], request: Request) -> Release:
    """Where each checkpoint stays on its own, the mirror is named after the first that tells."""
    for folder in (each for each in folders if each.is_checkpoint):
        with suppress(*UNREADABLE):
            return identify(Checkpoint(folder.path), request.from_release).nearest
    raise no_checkpoint(request.path)


def _finish_replacing(folders: list[Folder]) -> bool:
    """Of the experiments whose migration in place was cut off. Says if there were any."""
    halfway = [each.path for each in folders if replacing.is_half_replaced(each.folders)]
    for path in halfway:
        replacing.finish_replacing(Path(str(path)))
    return bool(halfway)


def _one(
    options: Options, move: Move | None, dry_run: bool, job: mirror.Nested
) -> MigrateReport | Failure:
    root = job.folder.path
    output = move.destination / job.folder.name.rstrip("/") if move else None
    try:
        # In place, the whole folder is swapped, so what it holds has to go along.
        without = job.inner if move else ()
        return read_and_migrate(root, options, output, not move, dry_run, without, move)
    except UNREADABLE as error:
        return Failure.of(root, error)
