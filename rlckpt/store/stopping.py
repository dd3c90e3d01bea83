"""End on a signal by unwinding, so that what was half written is cleared away."""

from __future__ import annotations

import signal

SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]

_received: list[int] = []


def stop_on_signals() -> None:
    """For a process of rlckpt's own. A signal that is being ignored, as by nohup, still is."""
    for each in SIGNALS:
        if signal.getsignal(each) is not signal.SIG_IGN:
            signal.signal(each, _stop)


def raise_if_stopped() -> None:
    """A signal interrupts only the main thread. The others ask here before they write."""
    if _received:
        raise SystemExit(128 + _received[0])


def _stop(number: int, frame: object) -> None:
    _received.append(number)
    raise_if_stopped()
