"""Make a checkpoint load on another Ray."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.layout import is_state
from rlckpt.agent.layouts.locate import locate, owner
from rlckpt.commands.request import Request, takes
from rlckpt.findings import Finding
from rlckpt.printed.loading import loading_code
from rlckpt.rules import Platform
from rlckpt.store.parallel import UNREADABLE
from rlckpt.store.staging import taking_turns
from rlckpt.store.storage import Location, location
from rlckpt.store.watch import Watch
from rlckpt.upgrade.delivery import Delivery, Outcome
from rlckpt.upgrade.plan import Options, plan

if TYPE_CHECKING:
    from rlckpt.verify.report import VerifyReport
    from rlckpt.verify.verifier import Verifier


@dataclasses.dataclass(frozen=True)
class MigrateReport:
    outcome: Outcome
    path: Location
    source: Platform
    target: Platform
    findings: list[Finding]
    output: Location | None = None
    """The checkpoint to load, or in a dry run where it would be. None if blocked."""
    backup: Path | None = None
    code: str | None = None
    """Python that loads the output."""
    proof: VerifyReport | None = None

    @property
    def blocked(self) -> bool:
        return self.outcome == "blocked"

    @property
    def succeeded(self) -> bool:
        return not self.blocked and (self.proof is None or self.proof.passed)


@takes(Request)
def migrate(request: Request) -> MigrateReport:
    """Write a copy of the checkpoint that Ray `to` loads. A blocked one is reported, not raised.

    `verify` then proves the output against the original; `against_source`, `against_python`,
    `imports`, `trust` and `progress` are as for `rlckpt.verify`.
    """
    request.resume()
    output = None if request.output is None else location(request.output)
    root = locate(request.path)
    report = read_and_migrate(root, request.options, output, request.in_place, request.dry_run)
    if not request.verify:
        return report
    with request.verifier() as verifier:
        return proved(report, verifier, request)


def read_and_migrate(
    root: Location,
    options: Options,
    output: Location | None,
    in_place: bool,
    dry_run: bool,
    without: tuple[str, ...] = (),
) -> MigrateReport:
    """If the checkpoint changes meanwhile, as when another run swaps it first, start once more."""

    def attempt(watch: Watch) -> MigrateReport:
        checkpoint = Checkpoint(root, without)
        return migrate_one(checkpoint, options, output, in_place, dry_run, watch.confirm)

    watch = Watch(root, is_state)
    try:
        return attempt(watch)
    except UNREADABLE:
        if not watch.changed:
            raise
    with taking_turns(root):
        watch = Watch(root, is_state)
    return attempt(watch)


def migrate_one(
    checkpoint: Checkpoint,
    options: Options,
    output: Location | None,
    in_place: bool,
    dry_run: bool,
    confirm: Callable[[], None] = lambda: None,
) -> MigrateReport:
    planned, root, backup = plan(checkpoint, options), checkpoint.root, None
    facts = (root, planned.source.platform, planned.target, planned.findings)
    delivery = Delivery(checkpoint, planned, options, confirm)
    outcome: Outcome
    if planned.blocked:
        return MigrateReport("blocked", *facts)
    if output is None and not planned.edits:
        outcome, output = "already fit", root
    elif in_place:
        outcome, output = "planned" if dry_run else "migrated", root
        backup = delivery.in_place(dry_run)
    else:
        output = output or sibling(root, planned.target.release.minor)
        outcome = delivery.to(output, dry_run)
    code = loading_code(checkpoint, output, planned.findings)
    return MigrateReport(outcome, *facts, output, backup, code)


def sibling(place: Location, release: str) -> Location:
    """Beside it, or for a policy's folder, beside the checkpoint that it is a part of."""
    stem = f"{whole}-{place.name}" if (whole := owner(place)) else place
    return location(f"{stem}-ray{release}")


def proved(report: MigrateReport, verifier: Verifier, request: Request) -> MigrateReport:
    proof = None if report.blocked else prove(report, verifier, request)
    return dataclasses.replace(report, proof=proof)


def prove(report: MigrateReport, verifier: Verifier, request: Request) -> VerifyReport:
    return verifier.verify(
        report.output or report.path,
        to=str(report.target.release),
        python=str(report.target.interpreter or report.target.python_name),
        against=report.backup or report.path,
        against_python=request.against_python,
        against_source=request.against_source,
        from_release=request.from_release,
    )
