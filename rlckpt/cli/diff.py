"""`rlckpt diff`."""

from __future__ import annotations

from enum import Enum
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import rlckpt
from rlckpt.cli import options
from rlckpt.cli.output import heading, line, paragraph, print_json, table

if TYPE_CHECKING:
    from rlckpt.commands.diff import Difference, DiffReport

_SIDE = "A checkpoint, or a Ray release such as 2.9 (a folder of that name is ./2.9)."
_MOST_NAMES = 40


class _Section(Enum):
    CHOSEN_BEHAVIOUR = "Changes of behaviour: settings that were chosen"
    DEFAULT_BEHAVIOUR = "Changes of behaviour: defaults that moved"
    CHOSEN = "Other settings that were chosen"
    DEFAULT = "Other defaults that moved"
    RENAMED = "Renamed, with the same value"
    ADDED = "Only in B, at their defaults"
    REMOVED = "Only in A, at their defaults"


def diff(
    first: Annotated[str, Argument(metavar="A", help=_SIDE)],
    second: Annotated[str, Argument(metavar="B", help="Likewise.")],
    algorithm: Annotated[
        str | None, Option(metavar="NAME", help="Whose defaults to compare. Default: those of all.")
    ] = None,
    pick: options.Pick = None,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Show the values of new and removed settings.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show how two configs differ. Runs no code of a checkpoint."""
    from rlckpt.commands.diff import is_release

    sides = (side if is_release(side) else options.picked(side, pick) for side in (first, second))
    report = rlckpt.diff(*sides, algorithm=algorithm)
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
    ordered = sorted(report.differences, key=lambda each: (each.group, each.key))
    for section in _Section:
        if differences := [each for each in ordered if _section(each) is section]:
            heading(section.value)
            _print_section(section, differences, verbose)


def _print_section(section: _Section, differences: list[Difference], verbose: bool) -> None:
    names_only = section in (_Section.ADDED, _Section.REMOVED) and not verbose
    if names_only and len(differences) > _MOST_NAMES:
        line(f"  {len(differences):,} settings; --verbose lists them")
        return
    for group, members in groupby(differences, key=lambda each: each.group):
        method = "other" if group == "other" else f".{group}()"
        if names_only:
            paragraph((f"  {method} ", "dim"), ", ".join(each.key for each in members))
            continue
        line("  ", (method, "dim"))
        if section is _Section.RENAMED:
            for each in members:
                paragraph("    ", f"{each.first_key} -> {each.key}", hang=2)
        else:
            table(((each.key, _values(each)) for each in members), indent=4)


def _section(difference: Difference) -> _Section:
    if difference.status == "renamed":
        return _Section.RENAMED
    if difference.origin == "set":
        return _Section.CHOSEN_BEHAVIOUR if difference.behaviour else _Section.CHOSEN
    if difference.status == "changed":
        return _Section.DEFAULT_BEHAVIOUR if difference.behaviour else _Section.DEFAULT
    return _Section.ADDED if difference.status == "added" else _Section.REMOVED


def _values(difference: Difference) -> str:
    first, second = (value or "(absent)" for value in (difference.first, difference.second))
    return f"{first} -> {second}" + (f"  (was {key})" if (key := difference.first_key) else "")
