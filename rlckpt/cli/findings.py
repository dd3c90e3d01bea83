"""How a plan reads on the screen, whichever command shows it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from rlckpt.cli.output import heading, line, paragraph
from rlckpt.findings import Finding, Kind

_SECTIONS = {
    Kind.CHANGE: ("Changes", "~", "green"),
    Kind.TIDY: ("Housekeeping, with no effect on the agent", "-", "dim"),
    Kind.NOTE: ("Notes", "i", "blue"),
    Kind.LOSS: ("Losses", "!", "yellow"),
    Kind.BLOCKER: ("Blockers", "x", "red"),
}
"""The most serious come last, where the eye ends up."""
_MOST_ROUTINE = 12


def print_findings(findings: Sequence[Finding], verbose: bool = False) -> None:
    for kind, (title, mark, style) in _SECTIONS.items():
        if not (section := [finding for finding in findings if finding.kind is kind]):
            continue
        heading(title)
        routine = {finding.summary for finding in section if _is_routine(finding)}
        if len(routine) > _MOST_ROUTINE and not verbose:
            what = "edits" if kind is Kind.TIDY else "renames"
            paragraph((f"  {mark} ", style), f"{len(routine):,} {what}; --verbose lists them")
            section = [finding for finding in section if finding.summary not in routine]
        # One line stands for every copy of the config, and for all that share a reason.
        groups: dict[tuple[str | None, str, str | None], list[Finding]] = {}
        for finding in section:
            groups.setdefault((finding.release, finding.why, finding.hint), []).append(finding)
        for (release, why, hint), group in groups.items():
            for summary in dict.fromkeys(map(_summary, group)):
                paragraph((f"  {mark} ", style), summary)
            paragraph("      ", f"Ray {release}: {why}" if release else why, "dim")
            if verbose or kind is Kind.BLOCKER:
                _print_places(group)
            if hint:
                paragraph(("      hint: ", "bold"), hint)
    if names := dict.fromkeys(f.name for f in findings if f.kind is Kind.LOSS and f.blocks):
        line()
        line("To go on without these, add: ", *(f"--accept {shlex.quote(name)} " for name in names))


def _is_routine(finding: Finding) -> bool:
    """Across many releases there are enough of these to bury the rest."""
    return finding.kind is Kind.TIDY or finding.summary.startswith(f"rename {finding.name} to ")


def _summary(finding: Finding) -> str:
    return finding.summary + (" (accepted)" if finding.accepted else "")


def _print_places(group: list[Finding]) -> None:
    if places := list(dict.fromkeys(place for finding in group for place in finding.places)):
        more = f" and {len(places) - 3} more" if places[3:] else ""
        paragraph("      ", f"in {', '.join(places[:3])}{more}", "dim")
