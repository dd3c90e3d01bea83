"""What rlckpt calls the things that it leaves in a store, and what other programs leave there."""

from __future__ import annotations

import re

UNFINISHED = ".rlckpt-"
"""Begins the name of what a migration is still writing, or was when it was killed."""
UPLOADING = UNFINISHED + "uploading"
"""A file that says so of the folder which holds it, where that cannot be renamed into place."""
BACKUP = re.compile(r"-backup-ray\d[\d.]*(-\d+)?$")
"""Ends the name of an original that `--in-place` moved aside."""


def is_backup(name: str) -> bool:
    return "-backup-ray" in name and BACKUP.search(name) is not None


def is_unfinished(name: str) -> bool:
    return name.startswith(UNFINISHED) and not is_backup(name)
