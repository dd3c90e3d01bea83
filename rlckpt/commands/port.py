"""Make the user's scripts and classes run on a later Ray."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rlckpt.agent.layouts.locate import find_all
from rlckpt.code import changes
from rlckpt.code.project import PYTHON, Project, walk
from rlckpt.errors import RlckptError
from rlckpt.findings import Kind
from rlckpt.releases import Release, resolve
from rlckpt.store.storage import PathLike
from rlckpt.upgrade.port.pinned import Pin, pins
from rlckpt.upgrade.port.reviews import YAML, review_yaml
from rlckpt.upgrade.port.route import Route
from rlckpt.upgrade.port.run import port_files
from rlckpt.upgrade.port.work import SourceFinding
from rlckpt.upgrade.target import wanted_release

_MOST_CHECKPOINTS = 20
"""Of a project's own, read to learn which Ray it was written for."""


@dataclass(frozen=True)
class PortReport:
    source: str
    source_basis: str
    """What told the Ray that the code was written for."""
    target: str
    examined: int
    """The files that use Ray, or that those import."""
    diffs: dict[str, str]
    """A unified diff for each file that changes."""
    written: bool
    findings: list[SourceFinding]
    """Their lines are those of the files as they are now, so after any writing."""

    @property
    def passed(self) -> bool:
        """Whether nothing is left to do."""
        is_blocked = any(finding.kind is Kind.BLOCKER for finding in self.findings)
        return not is_blocked and (self.written or not self.diffs)


def port(
    *paths: PathLike,
    to: str | None = None,
    from_release: str | None = None,
    python: str | None = None,
    stack: str | None = None,
    exclude: Iterable[str] = (),
    write: bool = False,
) -> PortReport:
    """Port the Python files and notebooks under `paths`, or under the current folder."""
    if stack not in (None, "new"):
        raise RlckptError(f"there is no way to the stack {stack}", hint="--stack new")
    tops = [_existing(path) for path in paths or ["."]]
    folders = [top if top.is_dir() else top.parent for top in tops]
    target, pinned = wanted_release(to, python), pins(folders[0])
    source, basis = _written_for(from_release, pinned, folders, target)
    route, patterns = Route(source, target), list(exclude)
    listed = dict.fromkeys(path for top in tops for path in walk(top, patterns))
    project = Project([*folders, Path.cwd()])
    files = project.using("ray", (path for path in listed if path.suffix in PYTHON), along="gym")
    ported = port_files(project, files, route, new_stack=stack == "new")
    findings = [each for each in ported.findings if Path(each.file) in listed]
    findings += [f for path in listed if path.suffix in YAML for f in review_yaml(route, path)]
    findings += [_stale(pin, target) for pin in pinned if _minor(pin.version) < _minor(str(target))]
    diffs = {}
    for old, new in ported.files.items():
        if old.path not in listed:
            summary, why = "this file needs porting too", "the code that was given imports it"
            findings.append(SourceFinding(Kind.NOTE, str(old.path), 1, summary, why, breaks=False))
            continue
        diffs[_shown(old.path)] = changes.diff(old, new, _shown(old.path))
        if write:
            changes.write(old, new)
            lines = changes.new_lines(old, new)
            findings = [
                replace(f, line=lines.get((f.cell, f.line), f.line))
                if f.file == str(old.path)
                else f
                for f in findings
            ]
    findings = [replace(each, file=_shown(Path(each.file))) for each in findings]
    findings.sort(key=lambda each: (each.file, each.cell or 0, each.line, each.summary))
    examined, diffs = len(ported.flow.files), dict(sorted(diffs.items()))
    return PortReport(str(source), basis, str(target), examined, diffs, write, findings)


def _existing(path: PathLike) -> Path:
    top = Path(str(path)).expanduser().resolve()
    if not top.exists():
        raise RlckptError(f"{path} does not exist", hint="name a local folder, or files in it")
    if not top.is_dir() and top.suffix not in (*PYTHON, *YAML):
        raise RlckptError(
            f"{path} is no source file", hint="name a folder, a .py or an .ipynb file"
        )
    return top


def _written_for(
    given: str | None, pinned: list[Pin], folders: list[Path], target: Release
) -> tuple[Release, str]:
    """A pin that has already been raised says less than the checkpoints do."""
    if given:
        stated = {given: "--from"}
    else:
        stated = {pin.version: _shown(pin.file) for pin in reversed(pinned)}
        behind = {key: stated[key] for key in stated if _minor(key) < _minor(str(target))}
        stated = behind or _saved_by(folders) or stated
    if not stated:
        raise RlckptError(
            "nothing here says which Ray the code was written for", hint="add it, as in --from 2.9"
        )
    if len(set(map(_minor, stated))) > 1:
        listed = ", ".join(f"{version} ({basis})" for version, basis in stated.items())
        raise RlckptError(
            f"the project names several Rays: {listed}", hint="choose one with --from"
        )
    version, basis = next(iter(stated.items()))
    if _minor(str(source := resolve(version))) > _minor(str(target)):
        raise RlckptError(
            f"the code is for Ray {source} ({basis}), and cannot go back to {target}",
            hint=f"port --to {source.minor} or later",
        )
    return source, basis


def _saved_by(folders: list[Path]) -> dict[str, str]:
    from rlckpt.commands.inspect import inspect

    found: dict[str, str] = {}
    for folder in folders:
        with suppress(RlckptError):
            for path in find_all(folder)[:_MOST_CHECKPOINTS]:
                with suppress(RlckptError):
                    report = inspect(str(path))
                    release = resolve(report.migrated_from or report.ray)
                    found.setdefault(str(release), _shown(Path(str(path))))
    return found


def _stale(pin: Pin, target: Release) -> SourceFinding:
    summary, hint = f"this pins Ray {pin.version}", f"pin {target} once the code is ported"
    return SourceFinding(Kind.NOTE, str(pin.file), pin.line, summary, hint=hint, breaks=False)


def _minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2])) if version[0].isdigit() else (99,)


def _shown(path: Path) -> str:
    is_here = path.is_relative_to(Path.cwd())
    return Path(os.path.relpath(path)).as_posix() if is_here else str(path)
