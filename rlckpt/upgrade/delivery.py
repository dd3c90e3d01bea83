"""Put a planned migration on disk or in an object store, with its record."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.journal import RECORDED_WIDTH
from rlckpt.agent.layouts.layout import arrival_order, copy_name
from rlckpt.agent.layouts.locate import find_all, owner
from rlckpt.agent.secrets import display
from rlckpt.errors import RlckptError
from rlckpt.formats.graph import dig, mapping
from rlckpt.formats.values import same
from rlckpt.store import ownership, publish, staging, swap
from rlckpt.store.archives import Packed
from rlckpt.store.links import Move
from rlckpt.store.names import UPLOADING
from rlckpt.store.record import RECORD, encode_history, history_of, read_history
from rlckpt.store.storage import Location, Remote, lies_in
from rlckpt.upgrade.plan import Options, Plan

Outcome = Literal["migrated", "already migrated", "already fit", "planned", "blocked"]


@dataclass(frozen=True)
class Delivery:
    checkpoint: Checkpoint
    planned: Plan
    options: Options
    confirm: Callable[[], None]
    """Raises if the source is no longer what was read."""

    def to(self, destination: Location, dry_run: bool, move: Move | None = None) -> Outcome:
        """Write it there, unless this very migration is there. `move` is that of its store."""
        if lies_in(destination, self.checkpoint.root):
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
            if isinstance(destination, Path) and not dry_run:
                publish.tidy(destination)
            return "already migrated"
        if dry_run:
            return "planned"
        try:
            self._write(destination, move or Move(self.checkpoint.root, destination))
        except RlckptError:
            if not self._is_done(destination):  # another run may have finished first
                raise
        return "migrated"

    def in_place(self, dry_run: bool) -> Path:
        """Replace the original, and return where it went."""
        root = replaceable(self.checkpoint.root)
        backup = swap.backup_for(root, self.planned.source.ray)
        if not dry_run:
            with publish.writing_to(root), staging.staging(root) as folder:
                self._fill(folder, None)
                ownership.take_after(folder, root, self.checkpoint)
                with swap.taking_turns(root):
                    self.confirm()
                    swap.swap(folder, root, backup)
        return backup

    def _write(self, destination: Location, move: Move) -> None:
        with publish.writing_to(destination), self._downloaded():
            if isinstance(destination, Path):
                with publish.publishing(destination, self._marker(), arrival_order) as folder:
                    self._fill(folder, move)
                    self.confirm()
                return
            with tempfile.TemporaryDirectory(prefix="rlckpt-") as scratch:
                (folder := Path(scratch, "output")).mkdir()
                names = self._fill(folder, None)
                self.confirm()
                publish.upload(folder, names, destination, self._marker(), arrival_order)

    @contextmanager
    def _downloaded(self) -> Iterator[None]:
        """Fetch each object once, for both the digest and the copy."""
        with ExitStack() as stack:
            if files := self._remote_files():
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="rlckpt-"))
            for number, file in enumerate(files):
                stack.callback(setattr, file, "copy", None)
                file.download(Path(scratch, str(number)))
            yield

    def _remote_files(self) -> list[Remote]:
        origins = (blob.origin for blob in self.checkpoint.sources.values())
        return [origin for origin in origins if type(origin) is Remote]

    def _fill(self, folder: Path, move: Move | None) -> list[str]:
        history = history_of(self.checkpoint)
        if isinstance(self.checkpoint.root, Path):
            folder.chmod(ownership.folder_mode(self.checkpoint, Path()))
        with ThreadPoolExecutor(1) as pool:  # hashing releases the GIL
            digest = pool.submit(staging.digest, self.checkpoint)
            sizes = staging.write_files(self.checkpoint, folder, move)
        entry = {"rlckpt": rlckpt.__version__, **self._identity()}
        entry["source"]["digest"] = digest.result()
        entry |= {"findings": self.planned.findings, "files": sizes}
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
            "options": {"set": settings, "cpu": options.cpu, "replace": self._replaced}
            | ({"stack": options.stack} if options.stack else {})
            | (options.modules.recorded if options.modules else {})
            | options.edits.recorded,
        }

    def _marker(self) -> bytes:
        return json.dumps([str(self.checkpoint.root), self._identity()]).encode()

    def _is_done(self, destination: Location) -> bool:
        """Whether it holds this very migration. If it holds anything else, raises."""
        present = _sizes(destination)
        if not present:
            return False
        if UPLOADING in present:
            with suppress(FileNotFoundError):  # another run has just finished: writing finds that
                if (destination / UPLOADING).read_bytes() != self._marker():
                    raise _occupied(destination)
            return False
        if last := dig(read_history(destination)[-1:], 0):
            identity = self._identity()
            recorded = dig(last, "source", "digest")
            trusted = "objects" in identity["source"]
            identity["source"]["digest"] = recorded if trusted else staging.digest(self.checkpoint)
            files = mapping(last.get("files"))
            whole = identity.items() <= last.items() and files.items() <= present.items()
            if whole and self._has_settings(destination):
                return True
        raise _occupied(destination)

    def _has_settings(self, destination: Location) -> bool:
        """The record masks secrets, so it cannot tell one from another."""
        if not self.options.settings:
            return True
        ours, theirs = self.checkpoint.config, Checkpoint(destination).config
        return all(
            same(ours and ours.get(key), theirs and theirs.get(key))
            for key in self.options.settings
        )

    @property
    def _replaced(self) -> dict[str, str]:
        """One that was meant for another part of an experiment makes this no other migration."""
        made = [each for each in self.planned.findings if each.name == "replace"]
        new = str([(each.new, [edit.new for edit in each.edits]) for each in made])
        return {
            name: destination
            for name, destination in self.options.replace.items()
            if not self.options.replace_may_miss or destination.replace(":", ".") in new
        }


def replaceable(root: Location) -> Path:
    """For `--in-place`, which swaps two folders."""
    if isinstance(root, Remote):
        raise RlckptError(
            f"{root} cannot be replaced in one step", hint="use -o instead of --in-place"
        )
    if whole := owner(root):
        raise RlckptError(
            f"{root} is a part of the checkpoint {whole}", hint="migrate that one, or use -o"
        )
    return root


def default_output(place: Location, release: str) -> Location:
    """Beside it; or beside the archive, or the checkpoint, that it is a part of."""
    if isinstance(place, Packed):
        archive = place.archive
        is_all = not place.inner or find_all(archive.top) == [place]
        name = archive.stem if is_all else f"{archive.stem}-{place.inner.replace('/', '-')}"
        return archive.file.parent / f"{name}-ray{release}"
    if whole := owner(place):
        return whole.parent / f"{whole.name}-{place.name}-ray{release}"
    parent = place.parent
    if parent == place:
        raise RlckptError(f"there is no place beside {place}", hint="name the output with -o")
    return parent / copy_name(place.name, release, lambda name: (parent / name).is_file())


def _occupied(destination: Location) -> RlckptError:
    return RlckptError(
        f"{destination} already holds something other than this migration",
        hint="choose another folder with -o, or remove that one",
    )


def _sizes(place: Location) -> dict[str, int | None]:
    """What is there. Where that is plainly not a migration's output, only enough to show it."""
    if isinstance(place, Remote):
        return {name: file.size for name, file in place.files().items()}
    names = publish.entries(place)
    if RECORD not in names or UPLOADING in names:
        return dict.fromkeys(names)
    tops = [place / name for name in names]
    files = filter(Path.is_file, chain(tops, *(top.rglob("*") for top in tops)))
    return {file.relative_to(place).as_posix(): file.stat().st_size for file in files}
