"""Generate a release's facts from its wheel, and list what still lacks a rule."""

from __future__ import annotations

import sys
from datetime import datetime
from typing import Annotated

from typer import Argument, Exit, Option, run

from rlckpt.cli.output import count, heading, line, progress, table
from rlckpt.errors import RlckptError
from tools.facts.generate import facts


def main(
    version: Annotated[str, Argument(help="A Ray release, such as 2.62.0.")],
    generate: Annotated[
        bool, Option(help="Examine the real wheel, or only check the rules against shipped facts.")
    ] = True,
    date: Annotated[
        datetime | None,
        Option(formats=["%Y-%m-%d"], help="The day that a new release came out. Default: today."),
    ] = None,
) -> None:
    """Generate a release's facts from its wheel, and list what still lacks a rule."""
    try:
        with progress() as say:
            report = facts(
                version, generate=generate, date=date.date() if date else None, progress=say
            )
    except RlckptError as error:
        print(f"error: {error}\nhint: {error.hint}", file=sys.stderr)
        raise Exit(2) from error
    line(f"Ray {report.release} builds {', '.join(report.algorithms)}")
    if report.unbuilt:
        heading("In the package, but does not build")
        table(report.unbuilt.items())
    heading(f"{count(len(report.unaccounted), 'change')} without a rule in {report.module}")
    for change in report.unaccounted:
        line(f"  {change}")
    raise Exit(int(bool(report.unaccounted)))


if __name__ == "__main__":
    run(main)
