"""List the folders of a store, local or remote, without following links or heeding litter."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from rlckpt.store.names import UPLOADING, is_backup, is_litter, is_unfinished
from rlckpt.store.storage import Location, Remote


@dataclass
class Directory:
    top: Location
    """Where the walk began."""
    name: str
    """Relative to `top`: empty there, and else ending in a slash."""
    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    """Symbolic links to folders."""
    refusal: OSError | None = None
    """Why it could not be listed."""

    @cached_property
    def path(self) -> Location:
        return self.top / self.name.rstrip("/")

    def to_enter(self) -> list[str]:
        """The folders in it that a walk goes on to."""
        return [
            name
            for name in self.folders
            if name != ".git" and not is_unfinished(name) and not is_backup(name)
        ]


_Seen = TypeVar("_Seen", bound=Directory)


def walk(top: Location, seen_as: type[_Seen]) -> Iterator[_Seen]:
    """Each folder at or below `top`, in order of name. One that is half written is left out."""
    fill = _fill_local if isinstance(top, Path) else partial(_fill_remote, _entries(top))
    pending = [""]
    while pending:
        fill(directory := seen_as(top, pending.pop()))
        if directory.refusal and not directory.name:
            raise directory.refusal
        if UPLOADING not in directory.files:
            yield directory
            below = sorted(directory.to_enter(), reverse=True)
            pending += [f"{directory.name}{name}/" for name in below]


def is_excluded(top: Location, name: str, patterns: Collection[str]) -> bool:
    """A pattern matches any run of whole folder names, from the searched folder's own down."""
    if not patterns:
        return False
    cleaned = (pattern.replace("\\", "/").removeprefix("./").strip("/") for pattern in patterns)
    return any(fnmatchcase(f"/{top.name}/{name}", f"*/{pattern}/*") for pattern in cleaned)


def _fill_local(directory: Directory) -> None:
    try:
        with os.scandir(os.path.join(str(directory.top), directory.name[:-1])) as entries:
            for entry in entries:
                if is_litter(entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    directory.folders.append(entry.name)
                elif entry.is_symlink() and os.path.isdir(entry):
                    directory.links.append(entry.name)
                else:
                    directory.files.append(entry.name)
    except OSError as error:
        directory.refusal = error


def _entries(top: Remote) -> dict[str, dict[str, None]]:
    """By folder, from one flat listing. A folder's name ends in a slash."""
    entries: dict[str, dict[str, None]] = defaultdict(dict)
    for name in top.files():
        *parents, base = parts = name.split("/")
        if any(map(is_litter, parts)):
            continue
        prefix = ""
        for parent in parents:
            entries[prefix][parent + "/"] = None
            prefix += parent + "/"
        entries[prefix][base] = None
    return entries


def _fill_remote(entries: dict[str, dict[str, None]], directory: Directory) -> None:
    for name in entries[directory.name]:
        if name.endswith("/"):
            directory.folders.append(name[:-1])
        else:
            directory.files.append(name)
