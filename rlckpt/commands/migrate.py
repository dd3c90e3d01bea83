"""Make a checkpoint load on another Ray."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import rlckpt
from rlckpt.checkpoint import staging
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.commands.loading import loading_code
from rlckpt.commands.output import free_name, is_done, write
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding
from rlckpt.rules import Platform
from rlckpt.upgrade.plan import Options, Plan, plan

if TYPE_CHECKING:
    from rlckpt.verify.report import VerifyReport
    from rlckpt.verify.verifier import Trust

Outcome = Literal["migrated", "already migrated", "already fit", "planned", "blocked"]


@dataclasses.dataclass(frozen=True)
class MigrateReport:
    outcome: Outcome
    path: Path
    source: Platform
    target: Platform
    findings: list[Finding]
    output: Path | None = None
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
    path: str | os.PathLike[str] = ".",
    *,
    to: str | None = None,
    output: str | os.PathLike[str] | None = None,
    python: str | None = None,
    from_release: str | None = None,
    settings: Mapping[str, Any] | None = None,
    cpu: bool = False,
    replace: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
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
    if in_place and output is not None:
        raise RlckptError("--in-place and --output contradict each other", hint="give one of them")
    if dry_run and verify:
        raise RlckptError("--dry-run writes nothing for --verify to load", hint="give one of them")
    if in_place and not dry_run:
        staging.resume_swap(Path(path).expanduser().resolve())
    checkpoint = Checkpoint.open(path)
    options = Options(to, python, from_release, settings or {}, cpu, replace or {}, accept)
    planned = plan(checkpoint, options)
    facts = (checkpoint.root, planned.source.platform, planned.target, planned.findings)
    if planned.blocked:
        return MigrateReport("blocked", *facts)
    outcome, destination, backup = _deliver(checkpoint, planned, options, output, in_place, dry_run)
    report = MigrateReport(
        outcome, *facts, destination, backup, loading_code(checkpoint, destination)
    )
    if not verify:
        return report
    proof = rlckpt.verify(
        destination,
        to=str(planned.target.release),
        python=str(planned.target.interpreter or planned.target.python_name),
        against=backup or checkpoint.root,
        from_release=from_release,
        imports=imports,
        trust=trust,
        progress=progress,
    )
    return dataclasses.replace(report, proof=proof)


def _deliver(
    checkpoint: Checkpoint,
    planned: Plan,
    options: Options,
    output: str | os.PathLike[str] | None,
    in_place: bool,
    dry_run: bool,
) -> tuple[Outcome, Path, Path | None]:
    """What came of it, where the result is, and where the original went if it had to make way."""
    root = checkpoint.root
    if not planned.edits and output is None:
        return "already fit", root, None
    if in_place:
        backup = free_name(root.with_name(f"{root.name}-backup-ray{planned.source.ray}"))
        if not dry_run:
            write(checkpoint, planned, options, root, backup)
        return "planned" if dry_run else "migrated", root, backup
    sibling = f"{root}-ray{planned.target.release.minor}"
    destination = Path(sibling if output is None else output).expanduser().resolve()
    if destination.is_relative_to(root):
        raise RlckptError(
            f"the output {destination} would lie within the checkpoint itself",
            hint="choose a folder beside it, or use --in-place",
        )
    if is_done(checkpoint, planned, options, destination):
        return "already migrated", destination, None
    if dry_run:
        return "planned", destination, None
    try:
        write(checkpoint, planned, options, destination)
    except RlckptError:
        # Another run may have finished first.
        if not is_done(checkpoint, planned, options, destination):
            raise
    return "migrated", destination, None
