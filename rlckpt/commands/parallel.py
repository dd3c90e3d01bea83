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


def each(
    job: Callable[[Item], Result], items: Sequence[Item], remote: bool, progress: Progress
) -> Iterator[Result]:
    """The results, in order. Object stores get threads: their clients do not survive a fork."""
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if remote or len(items) < _WORTH_PROCESSES or cores == 1:
        pool = ThreadPoolExecutor(_CONNECTIONS if remote else 1)
    else:
        pool = ProcessPoolExecutor(cores)  # type: ignore[assignment]
    progress(0, len(items))
    try:
        batch = min(16, len(items) // (8 * (cores or 1)) + 1)
        for done, result in enumerate(pool.map(job, items, chunksize=batch), 1):
            progress(done, len(items))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
