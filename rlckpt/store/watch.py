"""Notice that a checkpoint was saved again, or swapped by another migration, while it was read."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rlckpt.errors import RlckptError
from rlckpt.store.storage import Location


class Watch:
    """Payloads are copied from where the reader saw them, which in another file is anywhere."""

    def __init__(self, root: Location, matters: Callable[[str], bool]) -> None:
        """`matters` picks files by name, since logs beside them may grow all the time."""
        self._root, self._matters = root, matters
        self._stamps = _stamps(root, matters)

    @property
    def changed(self) -> bool:
        return _stamps(self._root, self._matters) != self._stamps

    def confirm(self) -> None:
        if self.changed:
            raise RlckptError(
                f"{self._root} changed while it was being read",
                hint="wait until nothing saves to it, or migrate a copy",
            )


def _stamps(root: Location, matters: Callable[[str], bool]) -> dict[str, tuple[int, int, int]]:
    stamps = {}
    for parent, _, names in os.walk(root) if isinstance(root, Path) else ():
        for name in names:
            if matters(name):
                with suppress(OSError):
                    status = os.stat(file := os.path.join(parent, name))
                    stamps[file] = status.st_ino, status.st_size, status.st_mtime_ns
    return stamps
