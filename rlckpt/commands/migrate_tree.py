"""Migrate every checkpoint in a store, into a mirror of it."""

from __future__ import annotations

import dataclasses
from functools import partial
from itertools import groupby

from rlckpt.agent.layouts.locate import no_checkpoint, unreachable
from rlckpt.commands.migrate import MigrateReport, proved, read_and_migrate
from rlckpt.commands.request import Request, takes
from rlckpt.errors import explain
from rlckpt.store import mirror
from rlckpt.store.links import Move
from rlckpt.store.parallel import UNREADABLE, Progress, for_each
from rlckpt.store.storage import Location, Remote
from rlckpt.upgrade.delivery import default_output, replaceable
from rlckpt.upgrade.plan import Options
from rlckpt.upgrade.target import wanted_release

_TUNE_STATE = ("experiment_state", "tuner.pkl", "trainable.pkl", "basic-variant-state")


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

    @property
    def succeeded(self) -> bool:
        return not self.failures and all(each.succeeded for each in self.checkpoints)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeRequest(Request):
    advance: Progress = lambda done, total: None


@takes(TreeRequest)
def migrate_tree(request: TreeRequest) -> TreeReport:
    """As `migrate`, for all below `path`. One that fails is reported, and the rest go on."""
    in_place, dry_run = request.in_place, request.dry_run
    release = wanted_release(request.to, request.python)
    folders = request.kept(request.survey())
    found = [folder for folder in folders if folder.is_checkpoint]
    if not found:
        raise no_checkpoint(request.path)
    root = folders[0].path
    out = replaceable(root) if in_place else request.destination
    move = Move(root, out := out or default_output(root, release.minor))
    loose = [] if in_place else mirror.loose_files(folders, found)
    if mirrored := not in_place and not folders[0].is_checkpoint:
        mirror.claim(out, root, dry_run)
    results: list[MigrateReport | Failure] = []
    failures = [Failure.of(*each) for each in unreachable(folders, request.exclude)]
    jobs = mirror.nesting(found)
    work = partial(_one, request.options, None if in_place else move, dry_run)
    remote = isinstance(root, Remote) or isinstance(out, Remote)
    request.advance(0, len(jobs))
    # A checkpoint that holds others must be in place before they can go into it.
    for _, level in groupby(jobs, key=lambda job: job.depth):
        for result in for_each(work, list(level), remote):
            results.append(result)
            request.advance(len(results), len(jobs))
    copied = len(loose) if dry_run else 0
    for name in () if dry_run else loose:
        try:
            copied += mirror.copy(move, name)
        except UNREADABLE as error:
            failures.append(Failure.of(root / name, error))
    if mirrored and not dry_run:
        mirror.finish(out, folders)
    if request.verify:
        results = _prove(results, request)
    return TreeReport(
        root,
        out,
        [result for result in results if isinstance(result, MigrateReport)],
        [result for result in results if isinstance(result, Failure)] + failures,
        copied,
        any(name.startswith(_TUNE_STATE) for folder in folders for name in folder.files),
    )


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


def _prove(
    results: list[MigrateReport | Failure], request: Request
) -> list[MigrateReport | Failure]:
    def prove(report: MigrateReport) -> MigrateReport | Failure:
        try:
            return proved(report, verifier, request)
        except UNREADABLE as error:
            return Failure.of(report.path, error)

    with request.verifier() as verifier:
        return [each if isinstance(each, Failure) else prove(each) for each in results]
