"""`rlckpt verify`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Exit, Option, confirm

import rlckpt
from rlckpt.cli import options
from rlckpt.cli.output import line, paragraph, print_json, progress, table

if TYPE_CHECKING:
    from rlckpt.commands.verify import VerifyReport
    from rlckpt.verify.report import Level

_STYLES = {"passed": "green", "failed": "bold red", "not run": "yellow"}


def verify(
    path: options.CheckpointPath = ".",
    to: options.To = None,
    against: Annotated[
        str | None, Option(metavar="ORIGINAL", help="The checkpoint that it must act like.")
    ] = None,
    level: Annotated[
        str, Option(metavar="STEP", help="The last step to run: config, load, act or train.")
    ] = "train",
    python: options.Python = None,
    against_python: Annotated[
        str | None, Option(metavar="VERSION|PATH", help="The Python that runs the original.")
    ] = None,
    from_release: options.From = None,
    imports: options.Imports = None,
    config: Annotated[
        str | None,
        Option(metavar="MODULE:FUNCTION", help="Also restore into the algorithm that this builds."),
    ] = None,
    trust: options.Trust = False,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=1, max=1e6, help="The time limit of each step.")
    ] = 600,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show Ray's tracebacks.")] = False,
    json: options.Json = False,
) -> None:
    """Prove under real Ray that it loads, acts the same and trains on. Runs its code."""
    with interaction(trust) as callbacks:
        report = rlckpt.verify(
            path,
            to=to,
            against=against,
            level=cast("Level", level),
            python=python,
            against_python=against_python,
            imports=imports or (),
            config=config,
            from_release=from_release,
            timeout=timeout,
            **callbacks,
        )
    if json:
        print_json(report)
    else:
        line((str(report.path), "bold"))
        against_row = [("Against", str(report.against))] if report.against else []
        table([("Under", str(report.target)), *against_row])
        print_proof(report, verbose)
    raise Exit(int(not report.passed))


@contextmanager
def interaction(trusted: bool) -> Iterator[dict[str, Any]]:
    """The `trust` and `progress` arguments of a verification that runs in a terminal."""
    with ExitStack() as spinner:
        say = spinner.enter_context(progress())

        def ask(root: object, code: list[str]) -> bool:
            nonlocal say
            spinner.close()
            line(f"Loading {root} runs this code, with your rights:", stderr=True)
            for each in code:
                line("  ", each, stderr=True)
            agreed = sys.stdin.isatty() and confirm("Run it?", err=True)
            say = spinner.enter_context(progress())
            return agreed

        yield {"trust": trusted or ask, "progress": lambda text: say(text)}


def print_proof(report: VerifyReport, verbose: bool = False) -> None:
    """The four steps and the verdict."""
    line()
    indent = " " * 19
    for step in report.steps:
        paragraph((f"  {step.name:6}  {step.status:7}  ", _STYLES[step.status]), step.summary)
        for problem in step.problems[1:]:
            paragraph(indent, problem)
        for note in step.notes:
            paragraph(f"{indent}note: ", note, "dim")
        if step.hint:
            paragraph((f"{indent}hint: ", "bold"), step.hint)
        for row in (step.traceback or "").splitlines() if verbose else ():
            line(indent, (row, "dim"))
    line()
    for note in report.notes:
        paragraph("note: ", note, "dim")
    line(_verdict(report))


def _verdict(report: VerifyReport) -> tuple[str, str]:
    losses = ", ".join(report.losses)
    if report.complete and losses:
        return f"Verified, except for the losses that you accepted: {losses}.", "bold yellow"
    if report.complete:
        return "Verified: it is the same agent, and it trains on.", "bold green"
    accepted = f" Losses that you accepted: {losses}." if losses else ""
    failed, passed, skipped = (
        ", ".join(step.name for step in report.steps if step.status == status)
        for status in ("failed", "passed", "not run")
    )
    if failed:
        return f"Failed: {failed}.{accepted}", "bold red"
    if not report.passed:
        return f"Not proved. Not run: {skipped}.{accepted}", "bold red"
    return f"Passed: {passed}. Not run: {skipped}.{accepted}", "bold"
