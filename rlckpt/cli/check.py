"""`rlckpt check`."""

from __future__ import annotations

import shlex
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import rlckpt
from rlckpt.cli import check_files, options
from rlckpt.cli.output import heading, line, paragraph, print_json, print_paths, progress_bar
from rlckpt.cli.verify import interaction
from rlckpt.errors import RlckptError
from rlckpt.findings import Kind

if TYPE_CHECKING:
    from rlckpt.commands.check import CheckReport, Verdict

_MOST_HINTS, _MOST_REASONS = 5, 5


def check(
    paths: Annotated[
        list[str] | None,
        Argument(help="Folders, s3:// or gs:// to search. Default: as in pyproject.toml, or here."),
    ] = None,
    to: options.To = None,
    python: options.Python = None,
    exclude: options.Exclude = None,
    accept: options.Accept = None,
    fail_on: Annotated[
        str | None,
        Option(
            metavar="migration|blocked",
            help="With blocked, needing a migration passes.",
            autocompletion=lambda: ["migration", "blocked"],
        ),
    ] = None,
    verify: Annotated[
        bool,
        Option(
            "--verify",
            help="Confirm each verdict. This runs their code.",
            rich_help_panel=options.RUNNING,
        ),
    ] = False,
    source: options.Source = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a Markdown summary.")
    ] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="List every reason and path.")] = False,
    json: options.Json = False,
) -> None:
    """Fail unless every stored checkpoint is fit for a Ray release."""
    from rlckpt.cli.project import read_project

    project = read_project(Path.cwd())
    paths = paths or project.paths or ["."]
    to, python, accept = to or project.to, python or project.python, project.accept + (accept or [])
    exclude = [*project.exclude, *(exclude or ())]
    threshold: Any = fail_on or project.fail_on or "migration"
    with ExitStack() as stack:
        report = rlckpt.check(
            *paths,
            to=to,
            python=python,
            exclude=exclude,
            accept=accept,
            fail_on=threshold,
            source=source or project.source,
            verify=verify,
            imports=imports or (),
            advance=stack.enter_context(progress_bar("Checking")),
            **(stack.enter_context(interaction(trust)) if verify else {}),
        )
    for file, render in ((junit, check_files.junit), (markdown, check_files.markdown)):
        if file:
            file = file.expanduser()  # which a shell does not do after --junit=
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(render(report))
    if json:
        print_json(report)
    else:
        same = ["--to", to or report.target, *(["--python", python] if python else [])]
        same += (f"--accept={name}" for name in accept)
        same += ["--source", source] if source else []
        same += (f"--exclude={pattern}" for pattern in exclude)
        _print(report, verbose)
        for path in report.behind[:_MOST_HINTS]:
            _print_hint(path, same, report.target)
    raise Exit(int(not report.passed))


def _print(report: CheckReport, verbose: bool) -> None:
    if behind := [each for each in report.checkpoints if each.verdict == "needs migration"]:
        heading("Needs migration")
        print_paths([each.path for each in behind], "yellow", verbose)
        shared = Counter(
            summary for each in behind for summary in dict.fromkeys(f.summary for f in each.reasons)
        )
        for summary, number in shared.most_common(None if verbose else _MOST_REASONS):
            paragraph(f"    {number:,} x ", summary)
        if len(shared) > _MOST_REASONS and not verbose:
            paragraph("    ", f"and {len(shared) - _MOST_REASONS:,} more; -v lists them", "dim")
    verdict: Verdict
    for verdict in ("blocked", "unreadable"):
        if groups := report.groups(verdict):
            heading(verdict.capitalize())
        for findings, sharers in groups:
            print_paths(sharers, "red", verbose)
            for finding in findings:
                paragraph("    x ", finding.summary + (f" ({finding.why})" if finding.why else ""))
                if finding.hint:
                    paragraph(("      hint: ", "bold"), finding.hint)
                if finding.kind is Kind.LOSS:
                    line("      or: ", f"--accept {shlex.quote(finding.name)}")
    warnings = [(path, "it holds no RLlib checkpoint") for path in report.empty]
    if warnings := warnings + [
        (each.path, call) for each in report.checkpoints for call in each.calls
    ]:
        heading("Take care")
    for path, warning in warnings:
        paragraph(("  ! ", "red"), f"{path}: {warning}")
    if report.skipped:
        heading("Skipped: Ray Train's checkpoints, not RLlib's")
        print_paths(report.skipped, "", verbose)
    line()
    line((check_files.headline(report), "bold green" if report.passed else "bold red"))


def _print_hint(path: str, same: list[str], target: str) -> None:
    """What makes this gate pass; or where nothing can be replaced, a gate on a copy."""
    from rlckpt.agent.layouts.locate import find_all, holds_many, owner, start_of
    from rlckpt.releases import resolve
    from rlckpt.upgrade.delivery import default_output

    place, command = start_of(path), ["rlckpt", "migrate", path, *same]
    if not holds_many(path) and len(find_all(path)) > 1:  # a checkpoint that holds others
        command.append("--tree")
    if isinstance(place, Path) and not owner(place):
        line(("hint: ", "bold"), shlex.join([*command, "--in-place"]))
        return
    try:
        output = str(default_output(place, resolve(target).minor))
    except RlckptError:  # a whole bucket
        output = "OUT"
    line(("hint: ", "bold"), shlex.join([*command, "-o", output]))
    line(("then: ", "bold"), shlex.join(["rlckpt", "check", output, *same]))
