"""From a path that the user gave to the checkpoints that it means."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rlckpt.agent.layouts.layout import COMPONENTS, Kind, kind_of, original_name
from rlckpt.errors import RlckptError
from rlckpt.store import swap
from rlckpt.store.archives import Packed, source
from rlckpt.store.links import real
from rlckpt.store.names import UPLOADING, is_backup, is_unfinished
from rlckpt.store.record import RECORD
from rlckpt.store.storage import Location, PathLike, Remote, lies_in, location, shown
from rlckpt.store.walk import Directory, is_excluded, walk

_TRAIN_FOLDER = re.compile(r"checkpoint_\d{6,}")
_TRAIN_FILES = frozenset({".is_checkpoint", ".metadata.json", "dict_checkpoint.pkl"})
_MOST_LOOKS = 5


class Folder(Directory):
    """A folder of a store, and what Ray would take it for."""

    @cached_property
    def kind(self) -> Kind | None:
        return kind_of(self.files)

    @property
    def is_checkpoint(self) -> bool:
        return self.kind is not None

    @property
    def is_from_ray_train(self) -> bool:
        """A checkpoint, but of something other than RLlib."""
        return not self.kind and bool(self.files) and self._looks_saved and not self.is_wreck

    @property
    def is_wreck(self) -> bool:
        """An RLlib checkpoint that has lost the files which would say so."""
        if self.kind:
            return False
        only_tunes = all(name.endswith((".is_checkpoint", ".tune_metadata")) for name in self.files)
        emptied = bool(self.files) and only_tunes and not self.folders
        has_policies = "policies" in self.folders and self._looks_saved
        return emptied or has_policies or "learner_group" in self.folders

    @property
    def _looks_saved(self) -> bool:
        return bool(_TRAIN_FOLDER.fullmatch(self.path.name) or _TRAIN_FILES & set(self.files))

    def to_enter(self) -> list[str]:
        """Not a checkpoint's own parts."""
        if self.kind == "module":
            return []
        parts = COMPONENTS if self.kind or self.is_wreck else ()
        return [name for name in super().to_enter() if name not in parts]


def survey(path: PathLike) -> list[Folder]:
    """The checkpoint that `path` lies in, or else `path`, and then each folder below that."""
    place = start_of(path)
    folders = list(_search(place))
    if folders or (isinstance(place, Packed) and not place.inner) or os.path.isfile(str(place)):
        return folders
    raise RlckptError(
        f"{shown(path)} does not exist, or is half written",
        hint="give the path of a checkpoint folder",
    )


def settled_survey(path: PathLike) -> list[Folder]:
    """The same, after finishing swaps that were cut off, and waiting for those under way."""
    place = location(path)
    for _ in range(_MOST_LOOKS) if isinstance(place, Path) else ():
        swap.mend_above(Path(str(place)))
        with suppress(RlckptError, FileNotFoundError):  # it may be between two renames
            folders = survey(path)
            if not [folder for folder in folders if _was_unsettled(folder)]:
                return folders
    return survey(path)


def find_all(path: PathLike) -> list[Location]:
    """The checkpoint that `path` lies in, or else all that are at or below it."""
    return [folder.path for folder in survey(path) if folder.is_checkpoint]


def locate(path: PathLike) -> Location:
    """The one checkpoint that `path` is, lies in, or has below it."""
    place = start_of(path)
    if isinstance(place, Path) and _kind(place):
        return place  # without searching all that it holds
    return only_one(path, survey(path))


def only_one(path: PathLike, folders: Sequence[Folder]) -> Location:
    """The same, from a survey of it."""
    found = [folder for folder in folders if folder.is_checkpoint]
    if found and (len(found) == 1 or not found[0].name):
        return found[0].path
    if found:
        raise RlckptError(
            f"{shown(path)} holds {len(found)} checkpoints",
            hint=f"add --pick latest, or name one, such as {shlex.quote(str(found[-1].path))}",
        )
    raise next((error for _, error in unreachable(folders)), no_checkpoint(path))


def without_copies(folders: Iterable[Folder]) -> Iterator[Folder]:
    """Leave out what `migrate` wrote beside its original, so that a rerun finds what it did."""
    seen = set()
    for folder in folders:
        parent, _, name = folder.name.rstrip("/").rpartition("/")
        if RECORD not in folder.files or (parent, original_name(name)) not in seen:
            yield folder
        if folder.is_checkpoint:
            seen.add((parent, name))


def holds_many(path: PathLike, count_copies: bool = True) -> bool:
    """Whether `path` is a store, as against one checkpoint or a folder above just one."""
    folders, count = _search(start_of(path)), 0
    with suppress(FileNotFoundError):  # Another run is swapping it, so it is a checkpoint.
        for folder in folders if count_copies else without_copies(folders):
            if folder.is_checkpoint or folder.is_wreck:
                if not folder.name:
                    return False
                count += 1
            count += len(swap.cut_off(folder.folders))
            if count > 1:
                return True
    return False


def unreachable(
    folders: Sequence[Folder], exclude: Collection[str] = (), searched: Collection[Location] = ()
) -> Iterator[tuple[Location, RlckptError]]:
    """The checkpoints that a survey has seen signs of, but cannot give.

    A link may lead to any place that is `searched` as well.
    """
    for folder in folders:
        if exclude and is_excluded(folder.top, folder.name, exclude):
            continue
        if folder.refusal:
            cause = f"{folder.path} cannot be searched: {folder.refusal.strerror}"
            yield folder.path, RlckptError(cause, hint="check its permissions, or exclude it")
        if folder.is_wreck:
            hint = "copy the whole folder again"
            yield folder.path, RlckptError(f"{folder.path} lacks its state file", hint)
        if swap.cut_off(folder.folders):
            cause = f"{folder.path} holds a migration in place that was interrupted"
            yield folder.path, RlckptError(cause, hint="run that migration again")
        for name in folder.links:
            if is_excluded(folder.top, f"{folder.name}{name}/", exclude):
                continue
            target = real(Path(str(link := folder.path / name)))
            if _hides_checkpoints(target, {folder.top, *searched}):
                cause = f"{link} is a link to checkpoints that lie outside the search"
                hint = f"give {shlex.quote(str(target))} as a path of its own, or exclude the link"
                yield link, RlckptError(cause, hint)


def owner(place: Location) -> Path | None:
    """The outermost checkpoint of which `place` is a part, as a policy's folder is."""
    for folder in reversed(place.parents) if isinstance(place, Path) else ():
        part = Path(str(place)).parts[len(folder.parts)]
        if part in COMPONENTS and _kind(folder):
            return folder
    return None


def no_checkpoint(path: PathLike) -> RlckptError:
    return RlckptError(
        f"{shown(path)} is not an RLlib checkpoint, and holds none",
        hint="give the folder that has rllib_checkpoint.json, algorithm_state.pkl or checkpoint-N",
    )


def start_of(path: PathLike) -> Location:
    """Where a search for `path` begins."""
    place = source(path)
    if any(map(is_unfinished, re.split(r"[/\\]", str(place)))):
        raise RlckptError(
            f"{shown(path)} is what an interrupted migration left", hint="run that migration again"
        )
    if isinstance(place, Remote):
        return place.parent if place.is_file() else place
    if not place.exists():
        return place
    return _enclosing(place) or (place.is_symlink() and _enclosing(real(place))) or place


def search(path: PathLike) -> Iterator[Folder]:
    """As `survey`, one folder at a time."""
    return _search(start_of(path))


def _search(top: Location) -> Iterator[Folder]:
    """Each folder at or below `top`, but for a checkpoint's own parts and rlckpt's leavings."""
    if isinstance(top, Path):
        return walk(top, Folder) if top.is_dir() else iter(())
    return (folder for folder in walk(top, Folder) if folder.files or folder.folders)


def _was_unsettled(folder: Folder) -> bool:
    if isinstance(folder.top, Remote):
        return False
    has_moved = isinstance(folder.refusal, FileNotFoundError)
    return has_moved or swap.mend(Path(str(folder.path)), [*folder.folders, *folder.files])


def _hides_checkpoints(target: Path, searched: set[Location]) -> bool:
    """Whether a checkpoint lies at or below `target`, by any further links, and was not seen."""
    pending, followed = [target], set()
    while pending:
        if (top := pending.pop()) in followed or _is_searched(top, searched):
            continue
        followed.add(top)
        try:
            for folder in walk(top, Folder):
                is_sign = folder.kind or folder.is_wreck or folder.refusal
                if is_sign and not _is_searched(Path(str(folder.path)), searched):
                    return True
                pending += (real(Path(top, folder.name, name)) for name in folder.links)
        except OSError:
            return True
    return False


def _is_searched(place: Path, searched: set[Location]) -> bool:
    tops = (str(top) for top in searched if lies_in(place, top))
    return any(not any(map(is_backup, place.relative_to(top).parts)) for top in tops)


def _enclosing(path: Path) -> Path | None:
    for folder in (path, *path.parents):
        way_down = path.parts[len(folder.parts) :]
        inside = not way_down or way_down[0] in COMPONENTS or (folder / way_down[0]).is_file()
        if inside and _kind(folder):
            return folder
    return None


def _kind(folder: Path) -> Kind | None:
    _, _, files = next(os.walk(folder), ("", [], []))
    return None if UPLOADING in files else kind_of(files)
