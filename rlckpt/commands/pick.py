"""Choose one checkpoint out of a trial, an experiment or a store."""

from __future__ import annotations

from rlckpt.store.storage import Location, PathLike
from rlckpt.upgrade.experiments.pick import picked


def pick(path: PathLike = ".", which: str = "latest") -> Location:
    """The checkpoint that `latest`, `max:METRIC` or `min:METRIC` means, for any other command."""
    return picked(path, which)
