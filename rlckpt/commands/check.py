"""The CI gate: is every stored checkpoint fit for a release?"""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.locate import Folder, survey, unreachable
from rlckpt.errors import RlckptError, UnsupportedError, explain
from rlckpt.findings import ALTERING, Finding, Kind
from rlckpt.store.parallel import UNREADABLE, Progress, for_each
from rlckpt.store.storage import Location, PathLike, Remote, shown
from rlckpt.store.walk import is_excluded
from rlckpt.upgrade.closing import CALLS
from rlckpt.upgrade.plan import Options, plan
from rlckpt.upgrade.target import wanted_release

if TYPE_CHECKING:
    from rlckpt.verify.verifier import Trust, Verifier

Verdict = Literal["ready", "needs migration", "blocked", "unreadable"]
FailOn = Literal["migration", "blocked"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)

_WEIGHTY = (Kind.BLOCKER, Kind.LOSS, Kind.CHANGE)
_LABELS = ("ray_version", "state_file")
"""Ray loads a checkpoint whatever these say."""


@dataclasses.dataclass(frozen=True)
class Checked:
    path: str
    verdict: Verdict
    ray: str | None = None
    algorithm: str | None = None
    findings: tuple[Finding, ...] = ()
    verified: bool = False
    """Whether real Ray has confirmed the verdict."""

    @property
    def calls(self) -> list[str]:
        """What loading it would run, beyond rebuilding data."""
        return [each.summary for each in self.findings if each.name == CALLS]

    @property
    def reasons(self) -> list[Finding]:
        """The findings that decide the verdict."""
        needed = [each for each in self.findings if each.blocks or not each.optional]
        weighty = [each for each in needed if each.kind in _WEIGHTY]
        return (
            [each for each in weighty if each.blocks]
            or weighty
            or [each for each in needed if each.kind in ALTERING and each.name not in _LABELS]
        )


@dataclasses.dataclass(frozen=True)
class CheckReport:
    target: str
    fail_on: FailOn
    checkpoints: list[Checked]
    skipped: list[str]
    """Ray Train's checkpoints, which are not RLlib's."""
    empty: list[str]
    """The paths that hold no checkpoint."""
    behind: list[str] = dataclasses.field(default_factory=list)
    """The paths that hold one which needs migration."""

    @property
    def passed(self) -> bool:
        return (
            bool(self.checkpoints) and not self.empty and not any(map(self.fails, self.checkpoints))
        )

    @property
    def counts(self) -> dict[Verdict, int]:
        found = [each.verdict for each in self.checkpoints]
        return {verdict: found.count(verdict) for verdict in VERDICTS}

    def fails(self, checked: Checked) -> bool:
        return checked.verdict not in VERDICTS[: 1 if self.fail_on == "migration" else 2]

    def groups(self, verdict: Verdict) -> list[tuple[list[Finding], list[str]]]:
        """The reasons for a verdict, each once, with the checkpoints that share them."""
        paths: dict[tuple[Any, ...], dict[str, None]] = {}
        for checked in self.checkpoints:
            for each in checked.reasons if checked.verdict == verdict else ():
                # What differs only in a value or a file is the same finding.
                key = (each.kind, each.summary, each.name, each.why, each.hint, each.release)
                paths.setdefault(key, {})[checked.path] = None
        shared: dict[tuple[str, ...], list[Finding]] = {}
        for (kind, summary, name, why, hint, release), sharers in paths.items():
            finding = Finding(kind, summary, name, why, hint=hint, release=release)
            shared.setdefault(tuple(sharers), []).append(finding)
        groups = [(findings, list(sharers)) for sharers, findings in shared.items()]
        return sorted(groups, key=lambda group: -len(group[1]))


def check(
    *paths: PathLike,
    to: str | None = None,
    python: str | None = None,
    exclude: Collection[str] = (),
    accept: Collection[str] = (),
    fail_on: FailOn = "migration",
    verify: bool = False,
    imports: Iterable[str] = (),
    trust: Trust = False,
    progress: Callable[[str], None] = lambda message: None,
    advance: Progress = lambda done, total: None,
) -> CheckReport:
    """Give each RLlib checkpoint below `paths` a verdict. Only `verify` runs any of their code."""
    if fail_on not in get_args(FailOn):
        raise RlckptError(f"cannot fail on {fail_on!r}", hint="use migration or blocked")
    release = wanted_release(to, python)
    options = Options(to, python, accept=accept)
    folders: dict[Location, Folder] = {}
    lost: dict[Location, RlckptError] = {}
    empty = []
    surveys = {shown(path): survey(path) for path in paths or ["."]}
    searched = [found[0].top for found in surveys.values() if found]
    for path, found in surveys.items():
        folders |= {f.path: f for f in found if not is_excluded(f.top, f.name, exclude)}
        lost.update(unreachable(found, exclude, searched))
        if not any(folder.is_checkpoint for folder in found):
            empty.append(path)
    roots = [root for root, folder in folders.items() if folder.is_checkpoint]
    remote = any(isinstance(root, Remote) for root in roots)
    checked = []
    for result in for_each(partial(_judge, options), roots, remote):
        checked.append(result)
        advance(len(checked), len(roots))
    if verify:
        from rlckpt.verify.verifier import Verifier

        with Verifier(imports=imports, trust=trust, progress=progress) as verifier:
            checked = list(map(partial(_confirm, verifier, options), roots, checked))
    checked += (_failed(place, error) for place, error in lost.items())
    skipped = [_shown(root) for root, folder in folders.items() if folder.is_from_ray_train]
    old = {
        root
        for root, each in zip(roots, checked, strict=False)
        if each.verdict == "needs migration"
    }
    behind = [path for path, found in surveys.items() if any(f.path in old for f in found)]
    return CheckReport(str(release), fail_on, checked, skipped, empty, behind)


def _failed(root: Location, error: Exception) -> Checked:
    # The path is given once, so that the same cause in many checkpoints is one finding.
    cause, hint = explain(error)
    cause = cause.replace(f"{root}/", "").replace(str(root), "it")
    finding = Finding(Kind.BLOCKER, cause, "error", hint=hint)
    verdict: Verdict = "blocked" if isinstance(error, UnsupportedError) else "unreadable"
    return Checked(_shown(root), verdict, findings=(finding,))


def _judge(options: Options, root: Location) -> Checked:
    try:
        planned = plan(Checkpoint(root), options)
    except UNREADABLE as error:
        return _failed(root, error)
    source = planned.source
    checked = Checked(_shown(root), "ready", source.ray, source.algorithm, tuple(planned.findings))
    if not checked.reasons:
        return checked
    return dataclasses.replace(checked, verdict="blocked" if planned.blocked else "needs migration")


def _confirm(verifier: Verifier, options: Options, root: Location, checked: Checked) -> Checked:
    """A ready checkpoint is proved as it is, and any other as `migrate` would leave it."""
    from rlckpt.commands.migrate import migrate_one, prove
    from rlckpt.commands.request import Request

    try:
        if checked.verdict == "ready":
            proof = verifier.verify(root, to=options.to, python=options.python, against=root)
        elif checked.verdict == "needs migration":
            with tempfile.TemporaryDirectory(prefix="rlckpt-") as scratch:
                migrated = migrate_one(
                    Checkpoint(root), options, Path(scratch, "out"), False, False
                )
                proof = prove(migrated, verifier, Request())
        else:
            return checked
        steps = [step for step in proof.steps if step.status != "passed" and not proof.passed]
        faults = [(f"{step.name} {step.status}: {step.summary}", step.hint) for step in steps[:1]]
    except UNREADABLE as error:
        faults = [explain(error)]
    found = [
        Finding(Kind.BLOCKER, fault, "verify", "under real Ray", hint=h) for fault, h in faults
    ]
    if found:
        return dataclasses.replace(checked, verdict="blocked", findings=(*checked.findings, *found))
    return dataclasses.replace(checked, verified=True)


def _shown(place: Location) -> str:
    here, text = os.path.join(os.getcwd(), ""), str(place)
    if "://" in text:
        return text
    return os.path.join(text, "").removeprefix(here).replace(os.sep, "/").rstrip("/") or "."
