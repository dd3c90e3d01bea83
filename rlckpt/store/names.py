"""What rlckpt calls the things that it leaves in a store, and what other programs leave there."""

from __future__ import annotations

import os
import re

UNFINISHED = ".rlckpt-"
"""Begins the name of what a migration is still writing, or was when it was killed."""
UPLOADING = UNFINISHED + "uploading"
"""A file that says so of the folder which holds it, where that cannot be renamed into place."""
BACKUP = re.compile(r"-backup-ray\d[\d.]*(-\d+)?$")
"""Ends the name of an original that `--in-place` moved aside."""

_LITTER = frozenset({".DS_Store", "__MACOSX", ".AppleDouble", "Thumbs.db", "desktop.ini", "@eaDir"})


def hidden(name: str, suffix: str) -> str:
    """For unfinished work on `name`. Names are limited in length, and Tune's are long already."""
    import hashlib

    return f"{UNFINISHED}{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}-{suffix}"


def is_backup(name: str) -> bool:
    return "-backup-ray" in name and BACKUP.search(name) is not None


def is_unfinished(name: str) -> bool:
    return name.startswith(UNFINISHED) and not is_backup(name)


def is_litter(name: str) -> bool:
    """What file managers and archivers leave about. WSL shows Windows' mark of a download so."""
    return name in _LITTER or name.startswith("._") or name.endswith("Zone.Identifier")


def is_nothing(name: str) -> bool:
    """Whether a folder that holds only such entries is as good as empty."""
    is_leftover = is_unfinished(name) and name != UPLOADING
    return is_leftover or is_litter(name) or name == "lost+found"
