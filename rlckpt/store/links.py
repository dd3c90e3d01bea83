"""Symbolic links: which stand for a file's content, and where the others lead in a copy."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from rlckpt.store.storage import Location

_DIGEST = re.compile(r"[0-9a-f]{30,}")


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not raise on a loop."""
    return Path(os.path.realpath(path))


def is_cached(target: Path) -> bool:
    """Whether it is where Hugging Face, DVC or git-annex keeps a file: under its digest."""
    return bool(_DIGEST.fullmatch(target.name)) or "/annex/objects/" in target.as_posix()


@dataclass(frozen=True)
class Move:
    """A folder, and where its copy goes."""

    source: Location
    destination: Location

    def retarget(self, link: Path) -> str:
        """In the copy, a link into the folder leads into the copy, and any other where it did."""
        source, stored = str(self.source), os.readlink(link)
        aim = link.parent / stored
        named = real(aim) if aim.name == ".." else real(aim.parent) / aim.name  # a link, perhaps
        for place in (named, real(aim)):
            if place.is_relative_to(source):
                return os.path.relpath(place, link.parent)
        twin = Path(str(self.destination), link.relative_to(source))
        return stored if real(twin.parent / stored) == real(aim) else str(named)
