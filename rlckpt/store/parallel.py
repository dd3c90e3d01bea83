"""Do one job for each of many checkpoints, on every core."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rlckpt.errors import RlckptError
from rlckpt.formats.blob import FormatError

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]
"""Is told how many are done, and how many there are."""

UNREADABLE = (RlckptError, FormatError, OSError)
"""What one bad checkpoint may raise, and must not stop the rest with."""

_WORTH_PROCESSES = 12
_CONNECTIONS = 16


def for_each(
    job: Callable[[Item], Result], items: Sequence[Item], remote: bool
) -> Iterator[Result]:
    """The results, in order. Object stores get threads: their clients do not survive a fork."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    if not remote and (len(items) < _WORTH_PROCESSES or cores == 1):
        yield from map(job, items)
        return
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    # The first imports the rules and reads the facts, which the workers then inherit.
    yield from map(job, items[:1])
    pool = ThreadPoolExecutor(_CONNECTIONS) if remote else ProcessPoolExecutor(cores)
    try:
        yield from pool.map(job, items[1:], chunksize=min(16, len(items) // (8 * cores) + 1))
    finally:
        pool.shutdown(cancel_futures=True)
