"""`rlckpt port`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import rlckpt
from rlckpt.cli import options
from rlckpt.cli.output import count, heading, line, paragraph, print_json, printable
from rlckpt.findings import Kind

if TYPE_CHECKING:
    from rlckpt.commands.port import PortReport
    from rlckpt.upgrade.port.work import SourceFinding

_SECTIONS = {
    Kind.CHANGE: ("Changes", "~", "green"),
    Kind.NOTE: ("Notes", "i", "blue"),
    Kind.BLOCKER: ("For you to change", "x", "red"),
}
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def port(
    paths: Annotated[
        list[str] | None, Argument(help="Folders, .py files or notebooks. Default: here.")
    ] = None,
    to: options.To = None,
    from_release: Annotated[
        str | None,
        Option(
            "--from",
            metavar="V",
            help="The Ray that it was written for. Default: as pinned, or as its checkpoints say.",
            autocompletion=options.releases,
        ),
    ] = None,
    python: options.Python = None,
    stack: Annotated[
        str | None, Option(metavar="new", help="Also list what the new API stack needs.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Files to pass over. Repeatable.")
    ] = None,
    write: Annotated[bool, Option("--write", help="Apply the diff.")] = False,
    json: options.Json = False,
) -> None:
    """Make your scripts and classes run on a later Ray. None of them is run."""
    from rlckpt.cli.project import read_project

    project = read_project(Path.cwd())
    report = rlckpt.port(
        *(paths or [project.source or "."]),
        to=to or project.to,
        from_release=from_release,
        python=python or project.python,
        stack=stack,
        exclude=[*project.exclude, *(exclude or ())],
        write=write,
    )
    if json:
        print_json(report)
    else:
        _print(report)
    raise Exit(int(not report.passed))


def _print(report: PortReport) -> None:
    for row in "".join(report.diffs.values()).split("\n")[:-1]:
        _print_diff_line(row)
    for kind, (title, mark, style) in _SECTIONS.items():
        groups: dict[tuple[str | None, str, str | None], list[SourceFinding]] = {}
        for each in report.findings:
            if each.kind is kind:
                groups.setdefault((each.release, each.why, each.hint), []).append(each)
        if groups:
            heading(title)
        for (release, why, hint), group in groups.items():
            for each in group:
                paragraph((f"  {mark} ", style), f"{each.place}: {each.summary}")
            if why:
                paragraph("      ", f"Ray {release}: {why}" if release else why, "dim")
            if hint:
                paragraph(("      hint: ", "bold"), hint)
    line()
    line(f"From Ray {report.source} ({report.source_basis}) to {report.target}.")
    line((_verdict(report), "bold green" if report.passed else "bold red"))
    if report.diffs and not report.written:
        line(("hint: ", "bold"), "add --write to apply the diff")


def _print_diff_line(row: str) -> None:
    """In a pipe it keeps its tabs and line ends, so that `patch` can apply it."""
    if sys.stdout.isatty():
        line((row.removesuffix("\r").expandtabs(4), _COLOURS.get(row[:1], "")))
    else:
        text = row.removesuffix("\r")
        print("\t".join(map(printable, text.split("\t"))) + row[len(text) :])


def _verdict(report: PortReport) -> str:
    left = sum(each.kind is Kind.BLOCKER for each in report.findings)
    done = "changed" if report.written else "to change"
    verdict = f"{count(report.examined, 'file')} examined, {len(report.diffs):,} {done}"
    return verdict + (f"; {count(left, 'place')} for you to change." if left else ".")
