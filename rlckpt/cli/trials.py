"""How the trials of an experiment or a store read on the screen."""

from __future__ import annotations

import math
import re
import shlex
import sys
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from rlckpt.cli.findings import print_findings
from rlckpt.cli.output import count, heading, line, paragraph, printable
from rlckpt.findings import ALTERING

if TYPE_CHECKING:
    from rlckpt.commands.inspect_trials import TrialsReport
    from rlckpt.upgrade.experiments.table import TrialRow

_BARS = "▁▂▃▄▅▆▇█"
_PLAIN_BARS = "_.-~=+*#"
_MOST_SETTINGS = 4
_UP_TO_THE_ID = re.compile(r"^(.*?_(?:[0-9a-f]{5}_\d{5}|[0-9a-f]{8}))_\d+_.*")


def print_trials(report: TrialsReport, verbose: bool) -> None:
    line((str(report.path), "bold"))
    for parent, rows in groupby(sorted(report.trials, key=_parent), key=_parent):
        if parent:
            heading(parent)
        _print_table(list(rows), verbose)
    for row in report.trials:
        if row.error:
            paragraph(("  ! ", "red"), row.error)
    if report.findings is not None:
        heading(f"On Ray {report.target}")
        if not any(each.kind in ALTERING or each.blocks for each in report.findings):
            paragraph("  ", "It all loads as it is.", "green")
        print_findings(report.findings, verbose)
    checkpoints = sum(len(row.checkpoints) for row in report.trials)
    line()
    line(f"{count(len(report.trials), 'trial')}, {count(checkpoints, 'checkpoint')}")
    if checkpoints:
        line(("hint: ", "bold"), f"rlckpt inspect {shlex.quote(str(report.path))} --pick latest")


def _print_table(rows: list[TrialRow], verbose: bool) -> None:
    varying = list({key: None for row in rows for key in row.settings})
    keys = varying[: None if verbose else _MOST_SETTINGS]
    names = [row.trial.rpartition("/")[2] for row in rows]
    cells = [["trial", *keys, "Ray", "iterations", "return", "", "checkpoints"]]
    for name, row in zip(names if verbose else _short(names), rows, strict=True):
        settings = [row.settings.get(key) or "-" for key in keys]
        iterations = "-" if row.iterations is None else f"{row.iterations:,}"
        last = f"{row.returns[-1]:,.2f}" if row.returns else "-"
        progress = [iterations, last, _sparkline(row.returns), str(len(row.checkpoints))]
        cells.append([name, *settings, row.ray or "-", *progress])
    cells = [[*map(printable, row)] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row_cells in enumerate(cells):
        text = "  ".join(map(str.ljust, row_cells, widths))
        line((f"  {text}", "" if number else "cyan"))
    if hidden := len(varying) - len(keys):
        line((f"  {count(hidden, 'more setting')} vary; --verbose shows them", "dim"))


def _parent(row: TrialRow) -> str:
    return row.trial.rpartition("/")[0]


def _short(names: list[str]) -> list[str]:
    """Tune's names end in the settings and the date. They are cut, if they then still differ."""
    cut = [_UP_TO_THE_ID.sub(r"\1", name) for name in names]
    return cut if len(set(cut)) == len(names) else names


def _sparkline(values: Sequence[float]) -> str:
    bars = _BARS if "utf" in sys.stdout.encoding.lower() else _PLAIN_BARS
    finite = [*filter(math.isfinite, values)]
    low, high = min(finite, default=0), max(finite, default=0)
    step = (high - low) / (len(bars) - 1) or 1
    return "".join(bars[round((value - low) / step)] for value in finite)
