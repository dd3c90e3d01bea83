"""Decide one cell."""

import json
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from make import trouble
from recipes import recipe_named

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.policy_diff import same_array
from rlckpt.formats.arrays import as_array
from rlckpt.formats.graph import Pickle, attributes
from rlckpt.formats.values import same, show
from rlckpt.releases import minors, resolve
from rlckpt.store.record import RECORD
from rlckpt.store.staging import digest
from rlckpt.verify.probe.acting_compare import compare

from . import FIXTURES

USER_CODE = str(FIXTURES / "user_code.py")
_NOT_RESTORED = "Its own Ray cannot restore it, so it was compared with the agent that saved it."
_RESTORED_BADLY = "Its own Ray does not restore it whole. It was compared with what does restore."
_PART = "A policy or module alone cannot take every step. It loads, and acts the same."


@dataclass(frozen=True)
class Result:
    verdict: str  # passed, blocked, failed, or unmade: the source's Ray cannot write it
    reason: str = ""
    details: str = ""
    two_hops: bool = False  # Whether two hops were compared with one
    judged: str = ""  # A digest of the migration's output, or what blocked it


def prove(cell, cache, verifier):
    judged = fingerprint(cell, cache)
    return replace(_prove(cell, cache, verifier), judged=judged)


def fingerprint(cell, cache):
    """While this stays the same, Ray would be shown the same files again."""
    original = cache / str(cell.source) / cell.fixture
    if not original.exists():
        return ""
    with tempfile.TemporaryDirectory(prefix="matrix-") as scratch:
        migration = _migrate(original, cell.target, Path(scratch))
        if migration.blocked:
            return _blockers(migration)
        (migration.output / RECORD).unlink()
        return digest(Checkpoint(migration.output))


def _prove(cell, cache, verifier):
    original = cache / str(cell.source) / cell.fixture
    if not original.exists():
        return Result("unmade", f"Ray {trouble(cell.fixture, original.parent)}")
    with tempfile.TemporaryDirectory(prefix="matrix-") as scratch:
        migration = _migrate(original, cell.target, Path(scratch, "direct"))
        if migration.blocked:
            return Result("blocked", _blockers(migration))
        python = cell.target.python or None
        report = verifier.verify(migration.output, against=original, python=python)
        remark = _RESTORED_BADLY if _unrestorable(original) else ""
        for step in report.steps:
            if step.name == "act" and step.status == "not run" and _unrestorable(original):
                remark = _NOT_RESTORED
                if found := differences_from_stored(original, migration.output, verifier):
                    return Result("failed", f"act: {found[0]}", "\n".join(found))
            elif step.status == "not run" and step.name in ("config", "train") and _is_part(cell):
                remark = _PART
            elif step.status != "passed":
                details = "\n".join([*step.problems[1:], step.traceback or ""])
                return Result("failed", f"{step.name} {step.status}: {step.summary}", details)
        stopover = _in_two_hops(original, cell, Path(scratch))
        if stopover and (found := file_differences(migration.output, stopover)):
            return Result("failed", f"two hops differ from one: {found[0]}", "\n".join(found))
    return Result("passed", remark, two_hops=stopover is not None)


def _is_part(cell):
    return recipe_named(cell.fixture).saver in ("policy", "module")


def _unrestorable(original):
    return trouble(original.name, original.parent) is not None


def _migrate(path, target, output):
    return rlckpt.migrate(path, to=target.ray, python=target.python or None, output=output)


def _blockers(migration):
    blocking = [finding for finding in migration.findings if finding.blocks]
    return "; ".join(": ".join(filter(None, [found.summary, found.why])) for found in blocking)


def stored_answers(original):
    return json.loads(original.with_name(f"{original.name}.answers.json").read_text())


def differences_from_stored(original, migrated, verifier):
    """How the migrated agent's answers differ from those of the agent that was saved."""
    examined = verifier.examine(migrated)
    if "answers" not in examined:
        return [str(examined.get("error") or examined.get("not_run"))]
    found = compare(stored_answers(original), examined["answers"])
    return [str(difference) for difference in found if difference.matters]


def _in_two_hops(original, cell, scratch):
    """The same migration by way of a release near the middle that can take the checkpoint."""
    source, target = cell.source.release, cell.target.release
    between = [release for release in minors() if source < release < resolve(target.minor)]
    middle = len(between) // 2
    for release in between[middle:] + between[:middle]:
        first = rlckpt.migrate(original, to=str(release), output=scratch / "stopover")
        if not first.blocked:
            second = _migrate(first.output, cell.target, scratch / "two-hops")
            if second.blocked:
                raise AssertionError(f"blocked only after Ray {release}: {_blockers(second)}")
            return second.output
    return None


def file_differences(one_path, other_path):
    one, other = Checkpoint.open(one_path), Checkpoint.open(other_path)
    # A stopover that cannot load msgpack turns it into pickle, so files go by name without ending.
    ours, theirs = (
        {re.sub(r"\.msgpa?ck$", ".pkl", name): name for name in each.files if name != RECORD}
        for each in (one, other)
    )
    found = [f"only one has {name}" for name in sorted(ours.keys() ^ theirs.keys())]
    for name in sorted(ours.keys() & theirs.keys()):
        if one.sources[ours[name]].read() != other.sources[theirs[name]].read():
            found += _value_differences(one[ours[name]], other[theirs[name]], name)
    return found


def _value_differences(one, other, place, depth=12):
    # A stopover may have needed as a tensor what the target takes as an array too.
    arrays = as_array(one), as_array(other)
    if same(one, other) or (all(arrays) and same_array(*arrays)):
        return []
    parts, other_parts = _parts(one), _parts(other)
    found = [f"only one has {place}/{key}" for key in parts.keys() ^ other_parts.keys()]
    for key in parts.keys() & other_parts.keys() if depth else ():
        found += _value_differences(parts[key], other_parts[key], f"{place}/{key}", depth - 1)
    return found or [f"{place} is {show(one, 80)} or {show(other, 80)}"]


def _parts(value):
    if isinstance(value, Pickle):
        return _parts(value.value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else attributes(value)
