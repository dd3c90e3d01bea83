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
from rlckpt.agent.layouts.tune_folders import ExperimentFolder, experiment_folders
from rlckpt.errors import RlckptError, UnsupportedError, explain
from rlckpt.findings import ALTERING, Finding, Kind
from rlckpt.store.parallel import UNREADABLE, Progress, for_each
from rlckpt.store.storage import Location, PathLike, Remote, shown
from rlckpt.store.walk import is_excluded
from rlckpt.upgrade.closing import CALLS
from rlckpt.upgrade.plan import Options, Plan, plan
from rlckpt.upgrade.port.binding import UsersProject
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
    is_experiment: bool = False
    """Whether the verdict is on Tune's own state, and not on a checkpoint."""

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
    source: str | Path | None = None,
    verify: bool = False,
    imports: Iterable[str] = (),
    trust: Trust = False,
    progress: Callable[[str], None] = lambda message: None,
    advance: Progress = lambda done, total: None,
) -> CheckReport:
    """Give each checkpoint and experiment below `paths` a verdict. Only `verify` runs code."""
    if fail_on not in get_args(FailOn):
        raise RlckptError(f"cannot fail on {fail_on!r}", hint="use migration or blocked")
    release = wanted_release(to, python)
    options = Options(to, python, accept=accept, project=UsersProject(source))
    folders: dict[Location, Folder] = {}
    lost: dict[Location, RlckptError] = {}
    experiments: dict[Location, ExperimentFolder] = {}
    surveys = {shown(path): survey(path) for path in paths or ["."]}
    searched = [found[0].top for found in surveys.values() if found]
    for found in surveys.values():
        folders |= {f.path: f for f in found if not is_excluded(f.top, f.name, exclude)}
        lost.update(unreachable(found, exclude, searched))
        kept = [each for each in found if each.path in folders]
        experiments |= {each.top.path: each for each in experiment_folders(kept)}
    roots = [root for root, folder in folders.items() if folder.is_checkpoint]
    remote = any(isinstance(root, Remote) for root in roots)
    checked = []
    for result in for_each(partial(_judge, options), roots, remote):
        checked.append(result)
        advance(len(checked), len(roots))
    for root, experiment in experiments.items():
        if judged := _judge_experiment(options, experiment):
            roots.append(root)
            checked.append(judged)
    known = {*roots}
    empty = [
        path
        for path, found in surveys.items()
        if not any(each.is_checkpoint or each.path in known for each in found)
    ]
    if verify:
        from rlckpt.verify.verifier import Verifier

        with Verifier(source=source, imports=imports, trust=trust, progress=progress) as verifier:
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
    return _verdict(root, planned)


def _judge_experiment(options: Options, experiment: ExperimentFolder) -> Checked | None:
    from rlckpt.upgrade.experiments.plan import plan_experiment

    root = experiment.top.path
    try:
        planned = plan_experiment(experiment, options)
    except UNREADABLE as error:
        return dataclasses.replace(_failed(root, error), is_experiment=True)
    return dataclasses.replace(_verdict(root, planned), is_experiment=True) if planned else None


def _verdict(root: Location, planned: Plan) -> Checked:
    source = planned.source
    checked = Checked(_shown(root), "ready", source.ray, source.algorithm, tuple(planned.findings))
    if not checked.reasons:
        return checked
    return dataclasses.replace(checked, verdict="blocked" if planned.blocked else "needs migration")


def _confirm(verifier: Verifier, options: Options, root: Location, checked: Checked) -> Checked:
    """A ready checkpoint is proved as it is, and any other as `migrate` would leave it."""
    from rlckpt.commands.migrate import migrate_one, prove
    from rlckpt.commands.migrate_tree import migrate_tree
    from rlckpt.commands.request import Request

    try:
        if checked.verdict == "ready":
            proof = verifier.verify(root, to=options.to, python=options.python, against=root)
        elif checked.verdict == "needs migration":
            with tempfile.TemporaryDirectory(prefix="rlckpt-") as scratch:
                out = Path(scratch, "out")
                if checked.is_experiment:
                    tree = migrate_tree(
                        root,
                        output=out,
                        to=options.to,
                        python=options.python,
                        accept=options.accept,
                    )
                    written = [each for each in tree.experiments if each.output]
                    if not written:
                        return checked
                    proof = prove(written[0], verifier, Request())
                else:
                    migrated = migrate_one(Checkpoint(root), options, out, False, False)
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
