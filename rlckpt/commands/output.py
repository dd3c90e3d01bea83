"""Put a planned migration on disk, with its record."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import rlckpt
from rlckpt.checkpoint import staging
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.record import encode_history, read_history
from rlckpt.checkpoint.secrets import display
from rlckpt.errors import RlckptError
from rlckpt.formats.graph import dig, mapping
from rlckpt.upgrade.plan import Options, Plan


def write(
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


def is_done(checkpoint: Checkpoint, planned: Plan, options: Options, destination: Path) -> bool:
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


def free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}-{number}") for number in range(2, 1 << 30))
    return next(name for name in chain([path], names) if not os.path.lexists(name))
