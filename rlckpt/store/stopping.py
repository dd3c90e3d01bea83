"""End on a signal by unwinding, so that what was half written is cleared away."""

from __future__ import annotations

import signal
from collections.abc import Callable

SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]

_received: list[int] = []


def stop_on_signals(interruptible: Callable[[], bool] = lambda: True) -> None:
    """For a process of rlckpt's own. A signal that is being ignored, as by nohup, still is."""

    def stop(number: int, frame: object) -> None:
        _received.append(number)
        # Only another Ctrl-C cuts the clearing away short.
        if (len(_received) == 1 or number == signal.SIGINT) and interruptible():
            raise_if_stopped()

    for each in SIGNALS:
        if signal.getsignal(each) is not signal.SIG_IGN:
            signal.signal(each, stop)


def raise_if_stopped() -> None:
    """For what a signal did not interrupt, such as other threads, to ask before it writes."""
    if _received:
        raise SystemExit(128 + _received[0])
