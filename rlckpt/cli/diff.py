"""`rlckpt diff`."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import rlckpt
from rlckpt.cli import options
from rlckpt.cli.output import heading, line, paragraph, print_json, table

if TYPE_CHECKING:
    from rlckpt.commands.diff import Difference, DiffReport

_SIDE = "A checkpoint, or a Ray release such as 2.9 (a folder of that name is ./2.9)."
_SECTIONS = (
    "Changes of behaviour: settings that were chosen",
    "Changes of behaviour: defaults that moved",
    "Other settings that were chosen",
    "Other defaults that moved",
    "Renamed, with the same value",
    "Only in B, at their defaults",
    "Only in A, at their defaults",
)


def diff(
    first: Annotated[str, Argument(metavar="A", help=_SIDE)],
    second: Annotated[str, Argument(metavar="B", help=_SIDE)],
    algorithm: Annotated[
        str | None, Option(metavar="NAME", help="Whose defaults to compare. Default: those of all.")
    ] = None,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Show the values of new and removed settings.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show how two configs differ. Runs no code of a checkpoint."""
    report = rlckpt.diff(first, second, algorithm=algorithm)
    if json:
        print_json(report)
    else:
        _print(report, verbose)


def _print(report: DiffReport, verbose: bool) -> None:
    algorithm = [("Algorithm", report.algorithm)] if report.algorithm else []
    table([("A", report.first), ("B", report.second), *algorithm], indent=0)
    if report.policies:
        heading("Spaces and weights (verify --against compares the rest of the state)")
        table((policy.id, policy.summary) for policy in report.policies)
    if not report.differences:
        heading("The settings are the same.")
    ordered = sorted(report.differences, key=lambda each: (_section(each), each.group, each.key))
    for section, differences in groupby(ordered, key=_section):
        heading(_SECTIONS[section])
        for group, members in groupby(differences, key=lambda each: each.group):
            method = "other" if group == "other" else f".{group}()"
            if section > 4 and not verbose:
                paragraph((f"  {method} ", "dim"), ", ".join(each.key for each in members))
                continue
            line("  ", (method, "dim"))
            if section == 4:
                for each in members:
                    line(f"    {each.first_key} -> {each.key}")
            else:
                table(((each.key, _values(each)) for each in members), indent=4)


def _section(difference: Difference) -> int:
    if difference.status == "renamed":
        return 4
    if difference.status != "changed" and difference.origin == "default":
        return 5 if difference.status == "added" else 6
    return 2 * (not difference.behaviour) + (difference.origin == "default")


def _values(difference: Difference) -> str:
    first, second = (value or "(absent)" for value in (difference.first, difference.second))
    return f"{first} -> {second}" + (f"  (was {key})" if (key := difference.first_key) else "")
