"""One port: trace the project, take each step, and render the files that changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rlckpt.code.file import SourceFile, UnreadableError
from rlckpt.code.flow import Flow
from rlckpt.code.project import Project
from rlckpt.code.tracer import trace
from rlckpt.findings import Kind
from rlckpt.upgrade.port import reviews
from rlckpt.upgrade.port.batches import port_agent_batches
from rlckpt.upgrade.port.calls import port_calls, port_literal_paths
from rlckpt.upgrade.port.environment_ids import port_environment_ids
from rlckpt.upgrade.port.flags import port_example_flags
from rlckpt.upgrade.port.gyms import port_gym
from rlckpt.upgrade.port.hybrids import port_hybrids
from rlckpt.upgrade.port.members import port_members
from rlckpt.upgrade.port.names import port_names
from rlckpt.upgrade.port.objects import RayObjects
from rlckpt.upgrade.port.overrides import port_overrides
from rlckpt.upgrade.port.results import port_results
from rlckpt.upgrade.port.route import Route
from rlckpt.upgrade.port.settings import port_settings
from rlckpt.upgrade.port.work import SourceFinding, Work


@dataclass(frozen=True)
class Ported:
    files: dict[SourceFile, SourceFile]
    """Each that changes, and what it becomes."""
    findings: list[SourceFinding]
    flow: Flow


def port_files(
    project: Project,
    files: Iterable[SourceFile],
    route: Route,
    new_stack: bool = False,
    stack: str | None = None,
) -> Ported:
    """Nothing is written. `stack` is that of the agent which the code serves, if it is known."""
    flow = Flow(project)
    flow.library = objects = RayObjects(route, flow)
    trace(flow, files)
    work = Work(route, flow, objects, stack)
    port_example_flags(work)
    configs = port_settings(work)
    moving = [(config, keys) for config, keys in configs if keys.stack != keys.final_stack]
    if moving and (ending := moving[0][1].ending):
        port_hybrids(work, ending[0])
    for step in (port_gym, port_results, port_overrides, port_members, port_calls, port_names):
        step(work)
    port_literal_paths(work)
    port_agent_batches(work)
    port_environment_ids(work, [config for config, _ in configs])
    reviews.review_names(work)
    if new_stack:
        reviews.review_for_new_stack(work, configs, "asked for with --stack new")
    elif moving:
        reviews.review_for_new_stack(work, moving, "the hybrid stack is gone", {"new"})
    changed, findings = {}, list(work.findings)
    for file in flow.files.values():
        work.imports(file).finish()
        findings += _unparsed_cells(file)
        try:
            if (raw := file.encoded(work.editor(file).texts())) != file.raw:
                changed[file] = _checked(file, raw)
        except UnreadableError as error:
            findings = [_by_hand(each, file) for each in findings]
            why = f"its edits would not parse ({error}); please report this"
            findings.append(SourceFinding(Kind.BLOCKER, str(file.path), 1, "left as it is", why))
    findings += [_skipped(path, error) for path, error in project.unreadable.items()]
    return Ported(changed, findings, flow)


def _checked(file: SourceFile, raw: bytes) -> SourceFile:
    new = SourceFile(file.path, raw)
    if len(new.unparsed) > len(file.unparsed):
        raise UnreadableError(f"cell {new.unparsed[-1].number}")
    return new


def _by_hand(finding: SourceFinding, file: SourceFile) -> SourceFinding:
    is_undone = finding.file == str(file.path) and finding.kind is Kind.CHANGE
    return replace(finding, kind=Kind.BLOCKER) if is_undone else finding


def _skipped(path: Path, error: UnreadableError) -> SourceFinding:
    hint = "mend it, or run rlckpt under a Python that reads it"
    summary = "skipped, as it does not parse"
    return SourceFinding(Kind.BLOCKER, str(path), error.line, summary, str(error), hint=hint)


def _unparsed_cells(file: SourceFile) -> Iterator[SourceFinding]:
    for cell in file.unparsed:
        summary, why = "this cell is skipped", "it does not parse"
        yield SourceFinding(Kind.BLOCKER, str(file.path), 1, summary, why, cell=cell.number)
