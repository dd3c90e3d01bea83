"""`rlckpt facts`, for maintainers."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated

from typer import Argument, Exit, Option

from rlckpt.cli import options
from rlckpt.cli.output import count, heading, line, print_json, progress, table


def facts(
    version: Annotated[str, Argument(help="A Ray release, such as 2.62.0.")],
    generate: Annotated[
        bool, Option(help="Examine the real wheel, or only check the rules against shipped facts.")
    ] = True,
    date: Annotated[
        datetime | None,
        Option(formats=["%Y-%m-%d"], help="The day that a new release came out. Default: today."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Generate a release's facts from its wheel, and list what still lacks a rule."""
    from rlckpt.commands.facts import facts

    with progress() as say:
        report = facts(version, generate=generate, date=date.date() if date else None, progress=say)
    if json:
        print_json(report)
    else:
        line(f"Ray {report.release} builds {', '.join(report.algorithms)}")
        if report.unbuilt:
            heading("In the package, but does not build")
            table(report.unbuilt.items())
        heading(f"{count(len(report.unaccounted), 'change')} without a rule in {report.module}")
        for change in report.unaccounted:
            line(f"  {change}")
    if report.unaccounted:
        raise Exit(1)
