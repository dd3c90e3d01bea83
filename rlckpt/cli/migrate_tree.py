"""How the migration of a whole store reads on the screen."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from rlckpt.cli.findings import print_findings
from rlckpt.cli.output import count, heading, line, paragraph, print_paths, table
from rlckpt.cli.verify import print_proof
from rlckpt.findings import Finding, Kind

if TYPE_CHECKING:
    from rlckpt.commands.migrate_experiment import ExperimentReport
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
    for experiment in report.experiments:
        _print_experiment(experiment, verbose)
    _print_failures(report.failures, verbose)
    line()
    outcomes = Counter[str](each.outcome for each in report.checkpoints)
    proved = sum(bool(each.proof and each.proof.complete) for each in done)
    totals = {**outcomes, "failed": len(report.failures), "verified": proved}
    summary = ", ".join(f"{number:,} {what}" for what, number in totals.items() if number)
    written = sum(bool(each.output) for each in report.experiments)
    summary = ", ".join(filter(None, [summary, count(written, "experiment") if written else ""]))
    line((summary or "Nothing to migrate.", "bold green" if report.succeeded else "bold red"))
    if done or written or report.other_files:
        line(f"{'Dry run: would write' if dry_run else 'Output:'} {report.output}")
    if report.other_files:
        copied = "would be copied" if dry_run else "copied"
        line(f"{count(report.other_files, 'other file')} {copied} as found.")
    for path in report.resumed:
        paragraph(("note: ", "bold"), f"Tune has run in {path} since, so it is left as it is.")
    codes = [each.code for each in report.experiments if each.code and each.succeeded]
    if codes and not dry_run:
        heading("Resume it with" if len(codes) == 1 else "Resume each as the first")
        for row in codes[0].splitlines():
            line("  ", row)


def _print_experiment(report: ExperimentReport, verbose: bool) -> None:
    heading(f"Tune experiment {report.path}")
    table([("From", str(report.source)), ("To", str(report.target))])
    print_findings(report.findings, verbose)
    if report.blocked:
        line()
        line(("Blocked: Tune's state was not written.", "bold red"))
    if report.backup:
        line(f"Backup of Tune's files: {report.backup}")
    if report.proof:
        print_proof(report.proof, verbose)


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
