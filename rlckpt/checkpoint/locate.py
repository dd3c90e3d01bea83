"""From a path that the user gave to the checkpoints that it means."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from rlckpt.checkpoint.layout import COMPONENTS, UNFINISHED, kind_of
from rlckpt.errors import RlckptError


def find_all(folder: Path) -> Iterator[Path]:
    """Every checkpoint at or below a folder. A checkpoint's own parts do not count again."""
    for parent, folders, files in os.walk(folder):
        kind = kind_of(files)
        if kind:
            yield Path(parent)
        folders[:] = sorted(
            name
            for name in folders
            if name != ".git"
            and UNFINISHED not in name
            and not (kind == "module" or (kind and name in COMPONENTS))
        )


def locate(path: str | os.PathLike[str]) -> Path:
    """The one checkpoint that `path` is, lies in, or has below it."""
    given = Path(path).expanduser()
    if not given.exists():
        raise RlckptError(f"{given} does not exist", hint="give the path of a checkpoint folder")
    resolved = given.resolve()
    if any(UNFINISHED in part for part in resolved.parts):
        raise RlckptError(
            f"{given} is what an interrupted migration left", hint="run that migration again"
        )
    if found := _enclosing(resolved):
        return found
    below = list(find_all(resolved))
    if len(below) == 1:
        return below[0]
    if below:
        raise RlckptError(
            f"{given} holds {len(below)} checkpoints",
            hint=f"name one, such as {shlex.quote(str(given / below[-1].relative_to(resolved)))}",
        )
    raise RlckptError(
        f"{given} is not an RLlib checkpoint, and holds none",
        hint="give the folder that has rllib_checkpoint.json, algorithm_state.pkl or checkpoint-N",
    )


def _enclosing(path: Path) -> Path | None:
    for folder in (path, *path.parents):
        way_down = path.relative_to(folder).parts
        inside = not way_down or way_down[0] in COMPONENTS or (folder / way_down[0]).is_file()
        if inside and folder.is_dir() and kind_of(next(os.walk(folder), ("", [], []))[2]):
            return folder
    return None
