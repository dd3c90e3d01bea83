"""Whether two agents, as the probe has examined them, are the same."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rlckpt.verify.declared import Declared
from rlckpt.verify.probe.acting_compare import compare
from rlckpt.verify.probe.differences import some
from rlckpt.verify.report import StepResult
from rlckpt.verify.setting_differences import setting_differences
from rlckpt.verify.state_differences import (
    PARTS,
    Examination,
    is_conversion,
    without_target_networks,
)

__all__ = ["Examination", "judge", "unexamined"]

# By finding: the weights that it gives other values, so that the answers stay the same.
_RECOMPUTED = {"dueling-atoms": "af.net.", "swish-slope": "weights/"}


@dataclass
class _Remarks:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def judge(
    original: Examination,
    migrated: Examination,
    declared: Declared,
    renamed: Mapping[str, str] | None = None,
) -> StepResult:
    """`renamed` gives each setting's later name. Recorded answers have no state to compare."""
    remarks = _Remarks()
    sizes = _compare_answers(original, migrated, declared, remarks)
    _compare_defects(original, migrated, declared, remarks)
    if "state" in original:
        _compare_state(original, migrated, declared, remarks)
        _compare_settings(original, migrated, declared, renamed or {}, remarks)
    problems, notes, largest = remarks.problems, remarks.notes, max(sizes.values(), default=0.0)

    unasked, raising = _failures(original), _failures(migrated)
    broken = {name: failure for name, failure in raising.items() if name not in unasked}
    problems[:0] = [f"policy {name}: {failure['error']}" for name, failure in broken.items()]
    if problems:
        traceback = next((failure.get("traceback") for failure in broken.values()), None)
        return StepResult("act", "failed", problems[0], problems, notes, None, traceback, largest)
    if unasked:
        name, failure = next(iter(unasked.items()))
        summary = f"verify cannot make the original's policy {name} act: {failure['error']}"
        notes.append("all else is the same")
        return StepResult("act", "not run", summary, [], notes, None, failure.get("traceback"))
    summary = f"same {', '.join(sizes).replace('_', ' ')} (largest difference {largest:.2g})"
    if "state" in original:
        summary += "; same state and settings"
    return StepResult("act", "passed", summary, [], notes, largest_difference=largest)


def unexamined(original: Examination) -> StepResult:
    """The `act` step, for an original that gave no answers."""
    reason = original.get("error") or original["not_run"]
    hint = original.get("hint")
    if original.get("loads"):
        summary = f"the original loads, but verify cannot make it act: {reason}"
    else:
        summary = f"the original fails under its own Ray {original['release']}: {reason}"
        if "size mismatch" in reason:
            hint = hint or (
                "your environment or model has changed since it was saved: "
                "go back to the code that trained it, on both sides"
            )
        if (saved := original.get("saved_with")) and saved != original["run_with"]:
            hint = hint or (
                f"it ran under Python {original['run_with']}, but holds code of Python {saved}: "
                "give --against-python an interpreter of that version"
            )
        hint = hint or "give its code with --against-source, or its Python with --against-python"
    return StepResult("act", "not run", summary, hint=hint, traceback=original.get("traceback"))


def _failures(examined: Examination) -> dict[str, Any]:
    policies = examined["answers"]["policies"]
    return {name: played["failure"] for name, played in policies.items() if "failure" in played}


def _compare_answers(
    original: Examination, migrated: Examination, declared: Declared, remarks: _Remarks
) -> dict[str, float]:
    """Returns the largest difference in each quantity that was compared."""
    sizes: dict[str, float] = {}
    problems, one_sided = [], set()
    raising = {f"policy {name}" for each in (original, migrated) for name in _failures(each)}
    for difference in compare(original["answers"], migrated["answers"]):
        policy = difference.subject.removeprefix("policy ")
        if difference.subject in raising:
            continue
        if difference.size is None:
            one_sided.add(difference.quantity)
        elif difference.matters and declared.gives_up(difference.quantity, policy):
            remarks.notes.append(f"an accepted loss: {difference}")
        else:
            sizes[difference.quantity] = max(difference.size, sizes.get(difference.quantity, 0.0))
            if difference.matters:
                problems.append(str(difference))
    remarks.problems += some(problems)
    for quantity in sorted(one_sided):
        remarks.notes.append(f"{quantity} not compared: only one of the two reveals them")
    for name, played in original["answers"]["policies"].items():
        if not played["answers"] and "failure" not in played:
            remarks.notes.append(f"policy {name} acts at random, so its actions are not compared")
    return sizes


def _compare_defects(
    original: Examination, migrated: Examination, declared: Declared, remarks: _Remarks
) -> None:
    """What a Ray cannot do with the agent is a fault if the original's could."""
    for defect in migrated.get("defects", ()):
        is_new = defect not in original.get("defects", [defect])
        if is_new and not declared.gives_up("defect"):
            remarks.problems.append(f"{defect}, and the original's could")
        else:
            remarks.notes.append(f"{defect}, so verify chose it")


def _compare_state(
    original: Examination, migrated: Examination, declared: Declared, remarks: _Remarks
) -> None:
    if "tf-target-network" in declared.changes:
        original = without_target_networks(original, migrated)
    recomputed = [weights for name, weights in _RECOMPUTED.items() if name in declared.changes]
    for weights in recomputed:
        remarks.notes.append(
            f"the migration recomputed the weights {weights}*, so only the answers judge them"
        )
    for part, differences in PARTS.items():
        lost, problems = [], []
        for piece, text in differences(original, migrated):
            if any(weights in piece for weights in recomputed):
                continue
            if declared.gives_up(part, policy=piece.split("/")[1]):
                lost.append(f"an accepted loss: {text}")
            else:
                problems.append(text)
        remarks.notes += lost[:1]
        remarks.problems += some(problems)


def _compare_settings(
    original: Examination,
    migrated: Examination,
    declared: Declared,
    renamed: Mapping[str, str],
    remarks: _Remarks,
) -> None:
    meant, problems = [], []
    differences = setting_differences(original, migrated, renamed, declared.moved_names)
    for path, text in differences.items():
        # A conversion describes the network in other settings. The answers judge it.
        is_redescribed = is_conversion(original, migrated) and path.startswith("model.")
        if is_redescribed or declared.changes_setting(path, renamed):
            meant.append(path)
        else:
            problems.append(text)
    remarks.problems += some(problems)
    if meant:
        paths = ", ".join(some(meant))
        remarks.notes.append(f"changed on purpose, as the migration records: {paths}")
