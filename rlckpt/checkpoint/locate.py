"""From a path that the user gave to the checkpoints that it means."""

from __future__ import annotations

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rlckpt.checkpoint.layout import BACKUP, COMPONENTS, UNFINISHED, UPLOADING, kind_of
from rlckpt.checkpoint.storage import Location, PathLike, Remote, location
from rlckpt.errors import RlckptError

_TRAIN_FOLDER = re.compile(r"checkpoint_\d{6,}")
_TRAIN_FILES = frozenset({".is_checkpoint", ".metadata.json", "dict_checkpoint.pkl"})


@dataclass(frozen=True)
class Folder:
    path: Location
    name: str
    """Relative to where the search began: empty there, and else ending in a slash."""
    files: list[str]

    @property
    def is_checkpoint(self) -> bool:
        return kind_of(self.files) is not None

    @property
    def is_from_ray_train(self) -> bool:
        """A checkpoint, but of something other than RLlib."""
        looks = _TRAIN_FOLDER.fullmatch(self.path.name) or not _TRAIN_FILES.isdisjoint(self.files)
        return bool(looks and self.files) and not self.is_checkpoint


def search(top: Location) -> Iterator[Folder]:
    """Each folder at or below `top`, but for a checkpoint's own parts and rlckpt's leavings."""
    for name, folders, files in _walk(top) if isinstance(top, Path) else _walk_remote(top):
        kind = kind_of(files)
        if UPLOADING in files:
            folders.clear()
            continue
        folders[:] = sorted(
            each
            for each in folders
            if each != ".git"
            and UNFINISHED not in each
            and not BACKUP.search(each)
            and not (kind == "module" or (kind and each in COMPONENTS))
        )
        yield Folder(top / name.rstrip("/"), name, files)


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
    raise no_checkpoint(path)


def holds_many(path: PathLike) -> bool:
    """Whether `path` is a store, as against one checkpoint or a folder above just one."""
    place = location(path)
    if isinstance(place, Path) and (not place.is_dir() or _enclosing(place)):
        return False
    found = (folder.path for folder in search(place) if folder.is_checkpoint)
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
        if inside and folder.is_dir() and kind_of(next(_walk(folder))[2]):
            return folder
    return None


def _walk(top: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    def fail(error: OSError) -> None:
        raise error  # a folder that cannot be listed may hold checkpoints

    for parent, folders, files in os.walk(top, onerror=fail) if top.is_dir() else ():
        name = Path(parent).relative_to(top).as_posix()
        yield "" if name == "." else name + "/", folders, files


def _walk_remote(top: Remote) -> Iterator[tuple[str, list[str], list[str]]]:
    """As os.walk, from one flat listing."""
    folders: dict[str, dict[str, None]] = defaultdict(dict)
    files: dict[str, list[str]] = defaultdict(list)
    for name in top.files():
        *parents, base = name.split("/")
        prefix = ""
        for parent in parents:
            folders[prefix][parent] = None
            prefix += parent + "/"
        files[prefix].append(base)
    pending = [""] if files else []
    while pending:
        prefix = pending.pop()
        below = list(folders[prefix])
        yield prefix, below, files[prefix]
        pending += (f"{prefix}{name}/" for name in reversed(below))
