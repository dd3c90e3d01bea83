"""Put a planned migration on disk or in an object store, with its record."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.layout import arrival_order
from rlckpt.agent.layouts.locate import owner
from rlckpt.agent.secrets import display
from rlckpt.errors import RlckptError
from rlckpt.formats.graph import dig, mapping
from rlckpt.formats.values import same
from rlckpt.rules.rule import RECORDED_WIDTH
from rlckpt.store import staging
from rlckpt.store.names import UPLOADING
from rlckpt.store.record import RECORD, encode_history, history_of, read_history
from rlckpt.store.storage import Location, Remote
from rlckpt.store.upload import upload
from rlckpt.upgrade.plan import Options, Plan

Outcome = Literal["migrated", "already migrated", "already fit", "planned", "blocked"]


@dataclass(frozen=True)
class Delivery:
    checkpoint: Checkpoint
    planned: Plan
    options: Options
    confirm: Callable[[], None]
    """Raises if the source is no longer what was read."""

    def to(self, destination: Location, dry_run: bool) -> Outcome:
        """Write it there, unless this very migration is there already."""
        if Path(str(destination)).is_relative_to(str(self.checkpoint.root)):
            raise RlckptError(
                f"the output {destination} would lie within the checkpoint itself",
                hint="choose a folder beside it, or use --in-place",
            )
        if whole := owner(destination):
            raise RlckptError(
                f"the output {destination} would become a part of the checkpoint {whole}",
                hint="choose a folder outside it with -o",
            )
        if self._is_done(destination):
            return "already migrated"
        if dry_run:
            return "planned"
        try:
            self._write(destination)
        except RlckptError:
            if not self._is_done(destination):  # another run may have finished first
                raise
        return "migrated"

    def in_place(self, dry_run: bool) -> Path:
        """Replace the original, and return where it went."""
        root = self.checkpoint.root
        if isinstance(root, Remote):
            raise RlckptError(
                f"{root} cannot be replaced in one step", hint="use -o instead of --in-place"
            )
        if whole := owner(root):
            raise RlckptError(
                f"{root} is a part of the checkpoint {whole}", hint="migrate that one, or use -o"
            )
        first = f"{root}-backup-ray{self.planned.source.ray}"
        names = chain([first], (f"{first}-{number}" for number in range(2, 1 << 30)))
        backup = Path(next(name for name in names if not os.path.lexists(name)))
        if not dry_run:
            self._write(root, backup)
        return backup

    def _write(self, destination: Location, backup: Path | None = None) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="rlckpt-") as scratch:
                self._download(Path(scratch))
                if isinstance(destination, Remote):
                    (folder := Path(scratch, "output")).mkdir()
                    names = sorted(self._fill(folder), key=arrival_order)
                    self.confirm()
                    upload(folder, names, destination, self._marker())
                    return
                with staging.staging(destination) as folder:
                    self._fill(folder)
                    if backup:
                        with staging.taking_turns(destination):
                            self.confirm()
                            staging.swap(folder, destination, backup)
                    else:
                        self.confirm()
                        staging.publish(folder, destination)
        except OSError as error:
            room = "make room, or " * (error.errno in (errno.ENOSPC, errno.EDQUOT))
            raise RlckptError(
                f"cannot write {destination}: {error.strerror or error}",
                hint=f"the original is unharmed; {room}choose another place with -o",
            ) from error
        finally:
            for file in self._remote_files():
                file.copy = None

    def _download(self, scratch: Path) -> None:
        """Fetch each object once, for both the digest and the copy."""
        for number, file in enumerate(self._remote_files()):
            file.download(scratch / str(number))

    def _remote_files(self) -> list[Remote]:
        origins = (blob.origin for blob in self.checkpoint.sources.values())
        return [origin for origin in origins if isinstance(origin, Remote)]

    def _fill(self, folder: Path) -> list[str]:
        root = self.checkpoint.root
        history = history_of(self.checkpoint)
        if isinstance(root, Path):
            folder.chmod(root.stat().st_mode & 0o777 | 0o700)
        with ThreadPoolExecutor(1) as pool:  # hashing releases the GIL
            digest = pool.submit(staging.digest, self.checkpoint)
            sizes = staging.write_files(self.checkpoint, folder)
        entry = {"rlckpt": rlckpt.__version__, **self._identity()}
        entry["source"]["digest"] = digest.result()
        entry |= {"findings": [asdict(each) for each in self.planned.findings], "files": sizes}
        staging.write_record(folder, encode_history([*history, entry]))
        return [*sizes, RECORD]

    def _identity(self) -> dict[str, Any]:
        """With the source's digest, what makes two migrations the same one."""
        source, options = self.planned.source.platform.versions, self.options
        if files := self._remote_files():  # so that a rerun need not download them to compare
            versions = repr([(file.url, file.size, file.version) for file in files])
            source["objects"] = hashlib.sha256(versions.encode()).hexdigest()
        settings = {key: display(key, v, RECORDED_WIDTH) for key, v in options.settings.items()}
        return {
            "source": source,
            "target": self.planned.target.versions,
            "options": {"set": settings, "cpu": options.cpu, "replace": dict(options.replace)}
            | ({"stack": options.stack} if options.stack else {}),
        }

    def _marker(self) -> bytes:
        return json.dumps([str(self.checkpoint.root), self._identity()]).encode()

    def _is_done(self, destination: Location) -> bool:
        """Whether it holds this very migration. If it holds anything else, raises."""
        present = _sizes(destination)
        if not present:
            return False
        if UPLOADING in present:
            if (destination / UPLOADING).read_bytes() == self._marker():
                return False
        elif last := dig(read_history(destination)[-1:], 0):
            identity = self._identity()
            recorded = dig(last, "source", "digest")
            trusted = "objects" in identity["source"]
            identity["source"]["digest"] = recorded if trusted else staging.digest(self.checkpoint)
            files = mapping(last.get("files"))
            whole = identity.items() <= last.items() and files.items() <= present.items()
            if whole and self._has_settings(destination):
                return True
        raise RlckptError(
            f"{destination} already holds something other than this migration",
            hint="choose another folder with -o, or remove that one",
        )

    def _has_settings(self, destination: Location) -> bool:
        """The record masks secrets, so it cannot tell one from another."""
        if not self.options.settings:
            return True
        ours, theirs = self.checkpoint.config, Checkpoint(destination).config
        return all(
            same(ours and ours.get(key), theirs and theirs.get(key))
            for key in self.options.settings
        )


def _sizes(place: Location) -> dict[str, int | None]:
    """What is there. Where that is plainly not a migration's output, only enough to show it."""
    if isinstance(place, Remote):
        return {name: file.size for name, file in place.files().items()}
    if not (place / RECORD).is_file():
        return dict.fromkeys(os.listdir(place) if place.is_dir() else ["."] * place.exists())
    files = (file for file in place.rglob("*") if file.is_file())
    return {file.relative_to(place).as_posix(): file.stat().st_size for file in files}
