"""Make a checkpoint load on another Ray."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import rlckpt
from rlckpt.checkpoint import staging
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.record import encode_history, read_history
from rlckpt.checkpoint.secrets import display
from rlckpt.commands.loading import loading_code
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding
from rlckpt.formats.graph import dig, mapping
from rlckpt.rules import Platform
from rlckpt.upgrade.plan import Options, Plan, plan

Outcome = Literal["migrated", "already migrated", "already fit", "planned", "blocked"]


@dataclass(frozen=True)
class MigrateReport:
    outcome: Outcome
    path: Path
    source: Platform
    target: Platform
    findings: list[Finding]
    output: Path | None = None
    """The checkpoint to load, or in a dry run where it would be. None if blocked."""
    backup: Path | None = None
    code: str | None = None
    """Python that loads the output."""

    @property
    def blocked(self) -> bool:
        return self.outcome == "blocked"


def migrate(
    path: str | os.PathLike[str] = ".",
    *,
    to: str | None = None,
    output: str | os.PathLike[str] | None = None,
    python: str | None = None,
    from_release: str | None = None,
    settings: Mapping[str, Any] | None = None,
    cpu: bool = False,
    replace: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
    in_place: bool = False,
    dry_run: bool = False,
) -> MigrateReport:
    """Write a copy of the checkpoint that Ray `to` loads. A blocked one is reported, not raised."""
    if in_place and output is not None:
        raise RlckptError("--in-place and --output contradict each other", hint="give one of them")
    if in_place and not dry_run:
        staging.resume_swap(Path(path).expanduser().resolve())
    checkpoint = Checkpoint.open(path)
    options = Options(to, python, from_release, settings or {}, cpu, replace or {}, accept)
    planned = plan(checkpoint, options)
    root = checkpoint.root

    def report(outcome: Outcome, where: Path | None, backup: Path | None = None) -> MigrateReport:
        code = loading_code(checkpoint, where) if where else None
        source = planned.source.platform
        return MigrateReport(
            outcome, root, source, planned.target, planned.findings, where, backup, code
        )

    if planned.blocked:
        return report("blocked", None)
    if not planned.edits and output is None:
        return report("already fit", root)
    if in_place:
        backup = _free_name(root.with_name(f"{root.name}-backup-ray{planned.source.ray}"))
        if not dry_run:
            _write(checkpoint, planned, options, root, backup)
        return report("planned" if dry_run else "migrated", root, backup)
    sibling = f"{root}-ray{planned.target.release.minor}"
    destination = Path(sibling if output is None else output).expanduser().resolve()
    if destination.is_relative_to(root):
        raise RlckptError(
            f"the output {destination} would lie within the checkpoint itself",
            hint="choose a folder beside it, or use --in-place",
        )
    if _is_done(checkpoint, planned, options, destination):
        return report("already migrated", destination)
    if dry_run:
        return report("planned", destination)
    try:
        _write(checkpoint, planned, options, destination)
    except RlckptError:
        # Another run may have finished first.
        if not _is_done(checkpoint, planned, options, destination):
            raise
    return report("migrated", destination)


def _write(
    checkpoint: Checkpoint, planned: Plan, options: Options, to: Path, backup: Path | None = None
) -> None:
    history = read_history(checkpoint.root)
    try:
        with staging.staging(to) as folder, ThreadPoolExecutor(1) as pool:
            os.chmod(folder, checkpoint.root.stat().st_mode & 0o777 | 0o700)
            digest = pool.submit(staging.digest, checkpoint)  # hashing releases the GIL
            sizes = staging.write_files(checkpoint, folder)
            entry = {
                "rlckpt": rlckpt.__version__,
                **_identity(digest.result(), planned, options),
                "findings": [asdict(finding) for finding in planned.findings],
                "files": sizes,
            }
            staging.write_record(folder, encode_history([*history, entry]))
            if backup:
                staging.swap(folder, to, backup)
            else:
                staging.publish(folder, to)
    except OSError as error:
        raise RlckptError(
            f"cannot write {to}: {error.strerror or error}",
            hint="the original is unharmed; make room, or choose another place with -o",
        ) from error


def _identity(digest: str, planned: Plan, options: Options) -> dict[str, Any]:
    """What makes two migrations the same one."""
    return {
        "source": {"digest": digest, **planned.source.platform.versions},
        "target": planned.target.versions,
        "options": {
            "set": {key: display(key, value, 10_000) for key, value in options.settings.items()},
            "cpu": options.cpu,
            "replace": dict(options.replace),
        },
    }


def _is_done(checkpoint: Checkpoint, planned: Plan, options: Options, destination: Path) -> bool:
    """Whether `destination` holds this very migration. If it holds anything else, raises."""
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return False
    if last := dig(read_history(destination)[-1:], 0):
        identity = _identity(staging.digest(checkpoint), planned, options)
        files = ((destination / name, size) for name, size in mapping(last.get("files")).items())
        if identity.items() <= last.items() and all(
            file.is_file() and file.stat().st_size == size for file, size in files
        ):
            return True
    raise RlckptError(
        f"{destination} already holds something other than this migration",
        hint="choose another folder with -o, or remove that one",
    )


def _free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}-{number}") for number in range(2, 1 << 30))
    return next(name for name in chain([path], names) if not os.path.lexists(name))
