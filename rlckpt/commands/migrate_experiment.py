"""Migrate Tune's own state, once `migrate_tree` has seen to the checkpoints."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from pathlib import Path

from rlckpt.agent.layouts.tune_folders import ExperimentFolder
from rlckpt.commands.migrate import OutputReport
from rlckpt.findings import Finding
from rlckpt.printed.experiment import resuming_code
from rlckpt.rules import blocker
from rlckpt.store.storage import Location
from rlckpt.upgrade.delivery import Outcome
from rlckpt.upgrade.experiments.delivery import ExperimentDelivery
from rlckpt.upgrade.experiments.plan import ExperimentPlan, plan_experiment
from rlckpt.upgrade.plan import Options


@dataclasses.dataclass(frozen=True)
class ExperimentReport(OutputReport):
    """In place, its `backup` is the folder that has Tune's files as they were."""

    superseded: tuple[str, ...] = ()
    """The files of the original that are written anew, or left out."""


def migrate_experiment(
    folder: ExperimentFolder,
    options: Options,
    output: Location,
    left_behind: Collection[str],
    dry_run: bool,
) -> ExperimentReport | None:
    """`left_behind` names the checkpoints that were not migrated. None if it is not RLlib's."""
    if (planned := plan_experiment(folder, options, output)) is None:
        return None
    planned = dataclasses.replace(
        planned, findings=[*planned.findings, *_lacking(planned, left_behind)]
    )
    root, delivery, backup = folder.top.path, ExperimentDelivery(planned, output), None
    facts = (root, planned.source.platform, planned.target, planned.findings)
    superseded = tuple(sorted(delivery.superseded))
    outcome: Outcome
    if planned.blocked:
        return ExperimentReport("blocked", *facts, superseded=superseded)
    if output == root and not planned.edits:
        outcome = "already fit"
    elif dry_run:
        outcome = "planned"
    elif output == root and isinstance(root, Path):
        outcome, backup = "migrated", delivery.in_place(root)
    else:
        outcome = "migrated" if delivery.to_mirror() else "already migrated"
    if planned.migrated is None:
        return ExperimentReport(outcome, *facts, backup=backup, superseded=superseded)
    code = resuming_code(planned.migrated, planned.target.release)
    return ExperimentReport(outcome, *facts, output, backup, code, None, superseded)


def _lacking(planned: ExperimentPlan, left_behind: Collection[str]) -> list[Finding]:
    trials = planned.migrated.trials.values() if planned.migrated else ()
    top = planned.folder.top.name
    needed = [trial.needs for trial in trials if f"{top}{trial.needs}/" in left_behind]
    summary = "trials would go on from checkpoints that were not migrated"
    hint = "see to those, and run this again"
    return [blocker(summary, *needed, name="checkpoints", hint=hint)] if needed else []
