"""Make a checkpoint load on another Ray."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.layout import is_state
from rlckpt.agent.layouts.locate import only_one, without_copies
from rlckpt.commands.request import Request, takes
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding, Kind
from rlckpt.printed.exporting import export_command
from rlckpt.printed.loading import loading_code
from rlckpt.rules import Platform
from rlckpt.store import staging, swap
from rlckpt.store.archives import Packed
from rlckpt.store.links import Move
from rlckpt.store.record import history_of
from rlckpt.store.storage import Location, Remote, location
from rlckpt.store.watch import Watch
from rlckpt.upgrade.delivery import Delivery, Outcome, default_output
from rlckpt.upgrade.detours import with_tried_hints
from rlckpt.upgrade.edits import Edits
from rlckpt.upgrade.plan import Options, plan

if TYPE_CHECKING:
    from rlckpt.verify.report import Level, VerifyReport
    from rlckpt.verify.verifier import Verifier


@dataclasses.dataclass(frozen=True)
class OutputReport:
    """What became of a checkpoint or an experiment."""

    outcome: Outcome
    path: Location
    source: Platform
    target: Platform
    findings: list[Finding]
    output: Location | None = None
    """What to load, or in a dry run where it would be. None if there is nothing to load."""
    backup: Path | None = None
    code: str | None = None
    """Python that loads or resumes the output."""
    proof: VerifyReport | None = None

    @property
    def blocked(self) -> bool:
        return self.outcome == "blocked"

    @property
    def succeeded(self) -> bool:
        return not self.blocked and (self.proof is None or self.proof.passed)


@dataclasses.dataclass(frozen=True)
class MigrateReport(OutputReport):
    export_command: str | None = None
    """Writes a script that acts with the output."""
    module_map: dict[str, Any] | None = None
    """With `modules`: where each weight went, in the form that `module_map` takes."""


@takes(Request)
def migrate(request: Request) -> MigrateReport:
    """Write a copy of the checkpoint that Ray `to` loads. A blocked one is reported, not raised.

    `verify` then proves the output against the original; `against_source`, `against_python`,
    `imports`, `trust` and `progress` are as for `rlckpt.verify`.
    """
    output, folders = request.destination, request.kept(request.survey())
    root = only_one(request.path, [*without_copies(folders)] if request.writes_beside else folders)
    if request.modules:
        with request.verifier() as verifier:
            report = _into_own_modules(root, request, verifier)
            return proved(report, verifier, request) if request.verify else report
    report = read_and_migrate(root, request.options, output, request.in_place, request.dry_run)
    if not request.verify:
        return report
    with request.verifier() as verifier:
        return proved(report, verifier, request)


def _into_own_modules(root: Location, request: Request, verifier: Verifier) -> MigrateReport:
    """The weights' places are a guess, so a trial has to answer as the original does first."""
    from rlckpt.upgrade.new_stack.own_module import EDIT_THE_MAP
    from rlckpt.verify.own_modules import own_modules

    if Agent.open(root).stack == "new":
        raise RlckptError(f"{root} is on the new stack already", "--replace binds another class")
    origin = {"python": request.against_python, "source": request.against_source}
    origin["from_release"] = request.from_release
    own = own_modules(verifier, root, request.modules or {}, request.module_map, **origin)
    options = dataclasses.replace(request.options, modules=own)
    with tempfile.TemporaryDirectory(prefix="rlckpt-") as scratch:
        report = read_and_migrate(root, options, Path(scratch, root.name), False, False)
        steps = [] if report.blocked else prove(report, verifier, request, "act").steps[:3]
    if failed := [step for step in steps if step.status != "passed"]:
        summary = f"with --module it is not the same agent: {failed[0].summary}"
        hint = f"make its layers those of the model; if they are, {EDIT_THE_MAP}"
        findings = [*report.findings, Finding(Kind.BLOCKER, summary, "module", hint=hint)]
        report = MigrateReport("blocked", root, report.source, report.target, findings)
    elif not report.blocked:
        how = request.destination, request.in_place, request.dry_run
        report = read_and_migrate(root, options, *how)
    return dataclasses.replace(report, module_map=own.map)


def read_and_migrate(
    root: Location,
    options: Options,
    output: Location | None,
    in_place: bool,
    dry_run: bool,
    without: tuple[str, ...] = (),
    move: Move | None = None,
) -> MigrateReport:
    """If the checkpoint changes meanwhile, as when another run swaps it first, start once more."""

    def attempt(watch: Watch) -> MigrateReport:
        checkpoint = Checkpoint(root, without)
        return migrate_one(checkpoint, options, output, in_place, dry_run, watch.confirm, move)

    watch = Watch(root, is_state)
    try:
        return attempt(watch)
    except Exception:  # Bytes from two different saves can fail in any way.
        if in_place and not dry_run and isinstance(root, Path):
            swap.mend_above(root)
        if not watch.changed:
            raise
    return attempt(Watch(root, is_state))


def migrate_one(
    checkpoint: Checkpoint,
    options: Options,
    output: Location | None,
    in_place: bool,
    dry_run: bool,
    confirm: Callable[[], None] = lambda: None,
    move: Move | None = None,
) -> MigrateReport:
    if in_place:
        options = _still_to_do(checkpoint, options)
    planned, root, backup = plan(checkpoint, options), checkpoint.root, None
    if planned.blocked:
        planned = with_tried_hints(planned, options, lambda: Checkpoint(root))
    facts = (root, planned.source.platform, planned.target, planned.findings)
    delivery = Delivery(checkpoint, planned, options, confirm)
    outcome: Outcome
    confirm()
    if planned.blocked:
        return MigrateReport("blocked", *facts)
    if output is None and not planned.edits and not isinstance(root, Packed):
        outcome, output = "already fit", root
        if in_place and not dry_run and isinstance(root, Path):
            staging.sweep(root)
    elif in_place:
        outcome, output = "planned" if dry_run else "migrated", root
        backup = delivery.in_place(dry_run)
    else:
        output = output or default_output(root, planned.target.release.minor)
        outcome = delivery.to(output, dry_run, move)
    agent = Agent(checkpoint)
    code = loading_code(agent, output, planned.findings)
    algorithm = options.edits.algorithm or planned.source.algorithm
    command = export_command(agent, output, algorithm, planned.target.release)
    return MigrateReport(outcome, *facts, output, backup, code, export_command=command)


def _still_to_do(checkpoint: Checkpoint, options: Options) -> Options:
    """Run again in place, it must not swap two ids back, or miss a policy that it has dropped."""
    last = Entries(next(reversed(history_of(checkpoint)), None) if options.edits else None)
    if not (last and options.edits.recorded.items() <= last.part("options").stored.items()):
        return options
    to = last.at("target", "ray") if options.stays else options.to
    left = {k: v for k, v in options.replace.items() if last.at("options", "replace", k) != v}
    return dataclasses.replace(options, to=to, replace=left, edits=Edits())


def proved(report: MigrateReport, verifier: Verifier, request: Request) -> MigrateReport:
    proof = None if report.blocked else prove(report, verifier, request)
    return dataclasses.replace(report, proof=proof)


def prove(
    report: OutputReport,
    verifier: Verifier,
    request: Request,
    level: Level = "train",
) -> VerifyReport:
    return verifier.verify(
        report.output or report.path,
        to=str(report.target.release),
        python=str(report.target.interpreter or report.target.python_name),
        against=report.backup or report.path,
        level=level,
        against_python=request.against_python,
        against_source=request.against_source,
        from_release=request.from_release,
        donors=[each for each in request.edits.donors if isinstance(location(each), Remote)],
    )
