"""From a path that the user gave to the checkpoints that it means."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from rlckpt.agent.layouts.layout import COMPONENTS, Kind, kind_of
from rlckpt.errors import RlckptError
from rlckpt.store.names import UNFINISHED
from rlckpt.store.storage import Location, PathLike, Remote, location
from rlckpt.store.walk import Directory, walk

_TRAIN_FOLDER = re.compile(r"checkpoint_\d{6,}")
_TRAIN_FILES = frozenset({".is_checkpoint", ".metadata.json", "dict_checkpoint.pkl"})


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
        return self._looks_saved and bool(self.files) and not (self.is_checkpoint or self.is_wreck)

    @property
    def is_wreck(self) -> bool:
        """An RLlib checkpoint that has lost the files which would say so."""
        if self.is_checkpoint:
            return False
        only_tunes = all(name.endswith((".is_checkpoint", ".tune_metadata")) for name in self.files)
        emptied = bool(self.files) and only_tunes and not self.folders
        has_policies = self._looks_saved and "policies" in self.folders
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


def search(top: Location) -> Iterator[Folder]:
    """Each folder at or below `top`, but for a checkpoint's own parts and rlckpt's leavings."""
    if isinstance(top, Remote) or top.is_dir():
        for folder in walk(top, Folder):
            if isinstance(top, Path) or folder.files or folder.folders:
                yield folder


def unreachable(folders: list[Folder]) -> Iterator[tuple[Location, RlckptError]]:
    """The checkpoints that a search has seen signs of, but cannot give."""
    for folder in folders:
        if folder.refusal:
            cause = f"{folder.path} cannot be searched: {folder.refusal.strerror}"
            yield folder.path, RlckptError(cause, hint="check its permissions, or exclude it")
        if folder.is_wreck:
            hint = "copy the whole folder again"
            yield folder.path, RlckptError(f"{folder.path} lacks its state file", hint)
        if any(UNFINISHED in name and name.endswith("-ready") for name in folder.folders):
            cause = f"{folder.path} holds a migration in place that was interrupted"
            yield folder.path, RlckptError(cause, hint="run that migration again")
        for link in (folder.path / name for name in folder.links):
            target = Path(str(link)).resolve()
            if not target.is_relative_to(str(folders[0].path)) and _is_checkpoint(target):
                cause = f"{link} is a link to a checkpoint outside the store"
                yield link, RlckptError(cause, hint="give that path as well, and exclude the link")


def owner(place: Location) -> Path | None:
    """The outermost checkpoint of which `place` is a part, as a policy's folder is."""
    for folder in reversed(place.parents) if isinstance(place, Path) else ():
        part = Path(str(place)).parts[len(folder.parts)]
        if part in COMPONENTS and _is_checkpoint(folder):
            return folder
    return None


def find_all(path: PathLike) -> list[Location]:
    """The checkpoint that `path` lies in, or else all that are at or below it."""
    return [folder.path for folder in survey(path) if folder.is_checkpoint]


def survey(path: PathLike) -> list[Folder]:
    place = location(path)
    if UNFINISHED in str(place):
        raise RlckptError(
            f"{path} is what an interrupted migration left", hint="run that migration again"
        )
    if isinstance(place, Remote):
        folders = list(search(place.parent if place.is_file() else place))
    else:
        folders = list(search(_enclosing(place) or place)) if place.exists() else []
    if not folders and not (isinstance(place, Path) and place.exists()):
        raise RlckptError(
            f"{path} does not exist, or is half written",
            hint="give the path of a checkpoint folder",
        )
    return folders


def locate(path: PathLike) -> Location:
    """The one checkpoint that `path` is, lies in, or has below it."""
    place = location(path)
    local = isinstance(place, Path) and place.exists() and UNFINISHED not in str(place)
    if local and (enclosing := _enclosing(Path(str(place)))):
        return enclosing  # without searching all that it holds
    found = find_all(path)
    if len(found) == 1 or place in found:
        return found[0]
    if found:
        raise RlckptError(
            f"{path} holds {len(found)} checkpoints",
            hint=f"name one, such as {shlex.quote(str(found[-1]))}",
        )
    raise next((error for _, error in unreachable(survey(path))), no_checkpoint(path))


def holds_many(path: PathLike) -> bool:
    """Whether `path` is a store, as against one checkpoint or a folder above just one."""
    place = location(path)
    if isinstance(place, Path) and (not place.is_dir() or _enclosing(place)):
        return False
    found = (folder.path for folder in search(place) if folder.is_checkpoint or folder.is_wreck)
    return next(found, place) != place and next(found, None) is not None


def no_checkpoint(path: PathLike) -> RlckptError:
    return RlckptError(
        f"{path} is not an RLlib checkpoint, and holds none",
        hint="give the folder that has rllib_checkpoint.json, algorithm_state.pkl or checkpoint-N",
    )


def _enclosing(path: Path) -> Path | None:
    for folder in (path, *path.parents):
        way_down = path.parts[len(folder.parts) :]
        inside = not way_down or way_down[0] in COMPONENTS or (folder / way_down[0]).is_file()
        if inside and _is_checkpoint(folder):
            return folder
    return None


def _is_checkpoint(folder: Path) -> bool:
    return kind_of(next(os.walk(folder), ("", [], []))[2]) is not None
