"""How the migration of a whole store reads on the screen."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from rlckpt.cli.findings import print_findings
from rlckpt.cli.output import count, heading, line, paragraph, print_paths
from rlckpt.cli.verify import print_proof
from rlckpt.findings import Finding, Kind

if TYPE_CHECKING:
    from rlckpt.commands.migrate_tree import Failure, TreeReport


def print_tree(report: TreeReport, dry_run: bool, verbose: bool) -> None:
    line((str(report.path), "bold"))
    done = [each for each in report.checkpoints if not each.blocked]
    shown = tuple(Kind) if verbose else (Kind.LOSS,)
    print_findings([f for each in done for f in each.findings if f.kind in shown], verbose)
    blocked: dict[tuple[Finding, ...], list[str]] = {}
    for each in report.checkpoints:
        if each.blocked:
            causes = tuple(finding for finding in each.findings if finding.blocks)
            blocked.setdefault(causes, []).append(str(each.path))
        elif each.proof and not each.proof.passed:
            heading(f"Not proved: {each.output}")
            print_proof(each.proof, verbose)
    for causes, paths in blocked.items():
        heading("Not migrated")
        print_paths(paths, "red", verbose)
        print_findings(causes, verbose)
    _print_failures(report.failures, verbose)
    line()
    outcomes = Counter[str](each.outcome for each in report.checkpoints)
    proved = sum(bool(each.proof and each.proof.complete) for each in done)
    totals = {**outcomes, "failed": len(report.failures), "verified": proved}
    summary = ", ".join(f"{number:,} {what}" for what, number in totals.items() if number)
    line((summary, "bold green" if report.succeeded else "bold red"))
    if done or report.other_files:
        line(f"{'Dry run: would write' if dry_run else 'Output:'} {report.output}")
    if report.other_files:
        copied = "would be copied" if dry_run else "copied"
        line(f"{count(report.other_files, 'other file')} {copied} as found.")
    if report.has_tune_state:
        paragraph(
            ("note: ", "bold"),
            "Tune's own experiment state is copied, not migrated, so Tuner.restore may not read "
            "it. Load the checkpoints themselves.",
        )


def _print_failures(failures: list[Failure], verbose: bool) -> None:
    shared: dict[tuple[str, str | None], list[str]] = {}
    for failure in failures:
        shared.setdefault((failure.error, failure.hint), []).append(str(failure.path))
    if shared:
        heading("Failed")
    for (error, hint), paths in shared.items():
        print_paths(paths, "red", verbose)
        paragraph("    ", error)
        if hint:
            paragraph(("    hint: ", "bold"), hint)
