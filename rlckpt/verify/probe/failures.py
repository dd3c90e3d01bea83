"""How a step ends early, and Ray's errors in Ray's own words."""

from __future__ import annotations

import os
import signal
import threading
import traceback
from contextlib import contextmanager
from typing import Any, Iterator


class NotRunError(Exception):
    """The step cannot be tried on this checkpoint, for the reason given."""


class MissingCodeError(Exception):
    """The checkpoint needs code of the user's that nothing can stand in for."""


@contextmanager
def failing_with_any_thread() -> Iterator[None]:
    """Once its learner's thread has died, IMPALA would wait for it for ever."""
    errors, main, is_over = [], threading.get_ident(), threading.Event()

    def interrupt(failure: Any) -> None:
        errors.append(failure.exc_value)
        while not is_over.wait(1):  # Now and then Ray swallows even this.
            signal.pthread_kill(main, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    usual, threading.excepthook = threading.excepthook, interrupt
    try:
        yield
    except KeyboardInterrupt:
        if not errors:
            raise
    finally:
        is_over.set()
        threading.excepthook = usual
    if errors:
        raise errors[0]


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:400]}"


def describe(error: BaseException) -> dict[str, Any]:
    if isinstance(error, NotRunError):
        return {"not_run": str(error)}
    if isinstance(error, MissingCodeError):
        return {"error": str(error), "hint": "bring in the code that has it with --import MODULE"}
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}:{frame.lineno} in {frame.name}"
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    return {"error": f"{one_line(error)} ({place})", "traceback": "".join(lines)}
