"""Which trials and checkpoints are in an experiment or a store."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rlckpt.agent.layouts.locate import no_checkpoint, survey
from rlckpt.store.storage import Location, PathLike
from rlckpt.upgrade.experiments.table import TrialRow, trial_rows

if TYPE_CHECKING:
    from rlckpt.findings import Finding


@dataclass(frozen=True)
class TrialsReport:
    path: Location
    trials: list[TrialRow]
    target: str | None = None
    findings: list[Finding] | None = None
    """With a target: what migrating would do to the checkpoints and experiments, each once."""

    @property
    def blocked(self) -> bool:
        return any(finding.blocks for finding in self.findings or ())


def inspect_trials(
    path: PathLike = ".",
    *,
    to: str | None = None,
    python: str | None = None,
    source: str | Path | None = None,
) -> TrialsReport:
    """What `rlckpt inspect` shows for a folder of many checkpoints. Runs none of their code."""
    folders = survey(path)
    if not (rows := trial_rows(folders)):
        raise no_checkpoint(path)
    if to is None and python is None:
        return TrialsReport(folders[0].path, rows)
    from rlckpt.commands.check import check

    checked = check(path, to=to, python=python, source=source)
    findings = {
        (finding.kind, finding.summary): finding
        for each in checked.checkpoints
        for finding in each.findings
    }
    return TrialsReport(folders[0].path, rows, checked.target, [*findings.values()])
