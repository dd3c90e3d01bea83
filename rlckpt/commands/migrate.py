"""Make a checkpoint load on another Ray."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlckpt.checkpoint import staging
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.locate import owner
from rlckpt.checkpoint.storage import Location, PathLike, location
from rlckpt.commands.loading import loading_code
from rlckpt.commands.output import Delivery, Outcome
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding
from rlckpt.rules import Platform
from rlckpt.upgrade.plan import Options, plan

if TYPE_CHECKING:
    from rlckpt.verify.report import VerifyReport
    from rlckpt.verify.verifier import Trust, Verifier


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


def migrate(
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
) -> MigrateReport:
    """Write a copy of the checkpoint that Ray `to` loads. A blocked one is reported, not raised.

    `verify` then proves the output against the original; `imports`, `trust` and `progress` are as
    for `rlckpt.verify`.
    """
    prepare(path, output, in_place, dry_run, verify)
    options = Options(to, python, from_release, settings or {}, cpu, replace or {}, accept, stack)
    destination = None if output is None else location(output)
    report = migrate_one(Checkpoint.open(path), options, destination, in_place, dry_run)
    if not verify:
        return report
    from rlckpt.verify.verifier import Verifier

    with Verifier(imports=imports, trust=trust, progress=progress) as verifier:
        return proved(report, verifier, from_release)


def prepare(
    path: PathLike, output: PathLike | None, in_place: bool, dry_run: bool, verify: bool
) -> None:
    if in_place and output is not None:
        raise RlckptError("--in-place and --output contradict each other", hint="give one of them")
    if dry_run and verify:
        raise RlckptError("--dry-run writes nothing for --verify to load", hint="give one of them")
    if in_place and not dry_run and isinstance(place := location(path), Path):
        staging.resume_swap(place)
        staging.resume_swaps(place)


def migrate_one(
    checkpoint: Checkpoint, options: Options, output: Location | None, in_place: bool, dry_run: bool
) -> MigrateReport:
    planned, root, backup = plan(checkpoint, options), checkpoint.root, None
    facts = (root, planned.source.platform, planned.target, planned.findings)
    delivery = Delivery(checkpoint, planned, options)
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


def proved(report: MigrateReport, verifier: Verifier, from_release: str | None) -> MigrateReport:
    proof = None if report.blocked else prove(report, verifier, from_release)
    return dataclasses.replace(report, proof=proof)


def prove(report: MigrateReport, verifier: Verifier, from_release: str | None) -> VerifyReport:
    return verifier.verify(
        report.output or report.path,
        to=str(report.target.release),
        python=str(report.target.interpreter or report.target.python_name),
        against=report.backup or report.path,
        from_release=from_release,
    )
