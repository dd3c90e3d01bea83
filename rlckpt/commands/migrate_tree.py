"""Migrate every checkpoint in a store, into a mirror of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rlckpt.checkpoint import mirror
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.locate import Folder, no_checkpoint, survey, unreachable
from rlckpt.checkpoint.storage import Location, PathLike, Remote, location
from rlckpt.commands.migrate import MigrateReport, migrate_one, prepare, proved, sibling
from rlckpt.commands.parallel import UNREADABLE, Progress, for_each
from rlckpt.errors import RlckptError
from rlckpt.upgrade.plan import Options
from rlckpt.upgrade.target import wanted_release

if TYPE_CHECKING:
    from rlckpt.verify.verifier import Trust

_TUNE_STATE = ("experiment_state", "tuner.pkl", "trainable.pkl", "basic-variant-state")


@dataclasses.dataclass(frozen=True)
class Failure:
    path: Location
    error: str
    hint: str | None

    @classmethod
    def of(cls, path: Location, error: Exception) -> Failure:
        return cls(path, str(error), getattr(error, "hint", None))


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


def migrate_tree(
    path: PathLike = ".",
    *,
    to: str | None = None,
    output: PathLike | None = None,
    python: str | None = None,
    from_release: str | None = None,
    settings: Mapping[str, Any] | None = None,
    cpu: bool = False,
    replace: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
    stack: str | None = None,
    in_place: bool = False,
    dry_run: bool = False,
    verify: bool = False,
    imports: Iterable[str] = (),
    trust: Trust = False,
    progress: Callable[[str], None] = lambda message: None,
    advance: Progress = lambda done, total: None,
) -> TreeReport:
    """As `migrate`, for all below `path`. One that fails is reported, and the rest go on."""
    prepare(path, output, in_place, dry_run, verify)
    options = Options(to, python, from_release, settings or {}, cpu, replace or {}, accept, stack)
    release = wanted_release(to, python)
    folders = survey(path)
    found = [folder for folder in folders if folder.is_checkpoint]
    if not found:
        raise no_checkpoint(path)
    root = folders[0].path
    if in_place and isinstance(root, Remote):
        raise RlckptError(f"{root} cannot be replaced in one step", hint="use -o, not --in-place")
    out = root if in_place else location(output) if output else sibling(root, release.minor)
    loose = [] if in_place else mirror.loose_files(folders)
    if mirrored := not in_place and not folders[0].is_checkpoint:
        mirror.claim(out, root, dry_run)
    results: list[MigrateReport | Failure] = []
    failures = [Failure.of(*each) for each in unreachable(folders)]
    jobs = mirror.nesting(found)
    work = partial(_one, options, None if in_place else out, dry_run)
    advance(0, len(jobs))
    # A checkpoint that holds others must be in place before they can go into it.
    for _, level in groupby(jobs, key=lambda job: job.depth):
        for result in for_each(work, list(level), remote=Remote in (type(root), type(out))):
            results.append(result)
            advance(len(results), len(jobs))
    copied = len(loose) if dry_run else 0
    for name in () if dry_run else loose:
        try:
            copied += mirror.copy(root / name, out / name)
        except UNREADABLE as error:
            failures.append(Failure.of(root / name, error))
    if mirrored and not dry_run:
        mirror.finish(out, folders)
    if verify:
        results = _prove(results, imports, trust, progress, from_release)
    return TreeReport(
        root,
        out,
        [result for result in results if isinstance(result, MigrateReport)],
        [result for result in results if isinstance(result, Failure)] + failures,
        copied,
        any(name.startswith(_TUNE_STATE) for folder in folders for name in folder.files),
    )


def _one(
    options: Options, out: Location | None, dry_run: bool, job: mirror.Nested
) -> MigrateReport | Failure:
    folder: Folder = job.folder
    try:
        # In place, the whole folder is swapped, so what it holds has to go along.
        checkpoint = Checkpoint(folder.path, job.inner if out else ())
        return migrate_one(
            checkpoint, options, out and out / folder.name.rstrip("/"), not out, dry_run
        )
    except UNREADABLE as error:
        return Failure.of(folder.path, error)


def _prove(
    results: list[MigrateReport | Failure],
    imports: Iterable[str],
    trust: Trust,
    progress: Callable[[str], None],
    from_release: str | None,
) -> list[MigrateReport | Failure]:
    from rlckpt.verify.verifier import Verifier

    def prove(result: MigrateReport | Failure) -> MigrateReport | Failure:
        try:
            return result if isinstance(result, Failure) else proved(result, verifier, from_release)
        except UNREADABLE as error:
            return Failure.of(result.path, error)

    with Verifier(imports=imports, trust=trust, progress=progress) as verifier:
        return [prove(result) for result in results]
