"""Do one job for each of many checkpoints, on every core."""

from __future__ import annotations

import _thread
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, TypeVar

from rlckpt.errors import RlckptError
from rlckpt.formats.blob import FormatError
from rlckpt.store.stopping import SIGNALS, raise_if_stopped, stop_on_signals

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]
"""Is told how many are done, and how many there are."""

UNREADABLE = (RlckptError, FormatError, OSError)
"""What one bad checkpoint may raise, and must not stop the rest with."""

_ITEMS_PER_PROCESS = 6  # Fewer do not repay starting it.
_MOST_ON_WINDOWS = 61  # ProcessPoolExecutor refuses more.
_CONNECTIONS = 16
_GRACE = 0.3  # seconds

_at_work = Lock()
_job: Callable[[Any], Any]
"""A worker's own. Sent with each batch, it would forget what it has worked out."""


def for_each(
    job: Callable[[Item], Result], items: Sequence[Item], remote: bool
) -> Iterator[Result]:
    """The results, in order. Object stores get threads: their clients do not survive a fork."""
    # The first imports the rules and reads the facts, which the workers then inherit.
    yield from map(job, items[:1])
    if remote:
        yield from _in_threads(job, items[1:])
    elif (count := process_count(len(items))) > 1:
        yield from _in_processes(job, items[1:], count)
    else:
        yield from map(job, items[1:])


def process_count(items: int) -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if sys.platform == "win32":
        cores = min(cores, _MOST_ON_WINDOWS)
    return min(cores, items // _ITEMS_PER_PROCESS)


def _in_threads(job: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(_CONNECTIONS)
    try:
        yield from pool.map(job, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _in_processes(
    job: Callable[[Item], Result], items: Sequence[Item], count: int
) -> Iterator[Result]:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import Pipe

    # However this process ends, the system closes its end of the pipe, and the workers stop.
    theirs, ours = Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, initializer=_start_worker, initargs=(job, theirs, ours))
    try:
        for results in pool.map(_work, _batches(items, count)):
            yield from results
        pool.shutdown()
    except BrokenExecutor as error:
        raise RlckptError(
            "a worker process was killed, most likely for lack of memory",
            hint="run it again with more memory or on fewer cores; what is done is kept",
        ) from error
    finally:
        ours.close()
        pool.shutdown(cancel_futures=True)
        theirs.close()


def _batches(items: Sequence[Item], workers: int) -> Iterator[Sequence[Item]]:
    """Large ones send shared findings only once, and small ones at the end keep all cores busy."""
    start = 0
    while start < len(items):
        size = min(64, (len(items) - start) // (4 * workers) + 1)
        yield items[start : start + size]
        start += size


def _start_worker(job: Callable[[Any], Any], theirs: Connection, ours: Connection) -> None:
    global _job
    _job = job

    def stop_with_parent() -> None:
        theirs.poll(None)
        _thread.interrupt_main(signal.SIGTERM)
        time.sleep(_GRACE)  # A parent that is still there ends its workers sooner.
        with _at_work:
            os._exit(1)

    ours.close()
    gc.freeze()  # or a collection would copy every page that was inherited
    for each in SIGNALS:  # The parent decides, also when the terminal signals all at once.
        signal.signal(each, signal.SIG_DFL if each is signal.SIGTERM else signal.SIG_IGN)
    stop_on_signals(_at_work.locked)  # Results that were half sent would hang the pool.
    Thread(target=stop_with_parent, daemon=True).start()


def _work(items: Sequence[Any]) -> list[Any]:
    with _at_work:
        raise_if_stopped()
        return [_job(item) for item in items]
