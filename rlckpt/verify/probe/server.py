"""Import Ray once, then answer each request in a fork, so that nothing leaks between them.

Requests arrive on stdin and replies leave on a pipe, one JSON line each. The end of stdin means
that the parent is gone.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import platform
import select
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any, NoReturn

from .failures import describe
from .no_cluster import disable_cluster

# What the first algorithm or optimizer would import in every fork. Not every release has each.
_PRELOADED = (
    *("torch", "torch._dynamo", "numpy.testing", "ray.rllib.algorithms.ppo"),
    "ray.rllib.core.learner.torch.torch_learner",
)


def serve(reply_descriptor: int, scratch: str) -> NoReturn:
    def reply(message: dict[str, Any]) -> None:
        print(json.dumps(message), file=replies, flush=True)

    replies = os.fdopen(reply_descriptor, "w")
    with suppress(BrokenPipeError):
        try:
            reply(_start_ray())
        except Exception as error:
            reply(describe(error))
        for line in sys.stdin:
            reply(_in_a_fork(json.loads(line), reply_descriptor))
    shutil.rmtree(scratch, ignore_errors=True)  # The parent may have been killed.
    os._exit(0)  # Unloading torch takes longer than a step.


def _start_ray() -> dict[str, Any]:
    gc.disable()
    disable_cluster()
    importlib.import_module("ray.rllib")
    importlib.import_module(f"{__package__}.steps")
    for name in _PRELOADED:
        with suppress(Exception):  # Without torch, some of Ray 2.6 to 2.9 raises AttributeError.
            importlib.import_module(name)
    gc.freeze()
    gc.enable()
    return {"ray": sys.modules["ray"].__version__, "python": platform.python_version()}


def _in_a_fork(request: dict[str, Any], reply_descriptor: int) -> dict[str, Any]:
    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory() as folder:
        job = os.fork()
        if job == 0:
            os.close(reply_descriptor)
            _work(request, folder, writing)
        with suppress(OSError):  # Both sides set the group, since either may run first.
            os.setpgid(job, job)
        os.close(writing)
        try:
            answer = _read_line(reading, request["timeout"])
        finally:
            os.close(reading)
            with suppress(OSError):
                os.killpg(job, signal.SIGKILL)
            status = os.waitpid(job, 0)[1]
    if answer is None:
        limit = f"{request['timeout']:g} s"
        return {"error": f"no answer within {limit}", "hint": "allow more time with --timeout"}
    if not answer.endswith(b"\n"):
        killed = os.WIFSIGNALED(status)
        cause = signal.Signals(os.WTERMSIG(status)).name if killed else os.WEXITSTATUS(status)
        return {"error": f"the process that ran Ray ended without an answer ({cause})"}
    return dict(json.loads(answer))


def _read_line(descriptor: int, timeout: float) -> bytes | None:
    """What the fork wrote, or None if it ran out of time or the parent is gone."""
    deadline = time.monotonic() + timeout
    chunks = [b""]
    while not chunks[-1].endswith(b"\n"):
        wait = max(deadline - time.monotonic(), 0)
        if select.select([descriptor, 0], [], [], wait)[0] != [descriptor]:
            return None
        chunks.append(os.read(descriptor, 1 << 20))
        if not chunks[-1]:
            break
    return b"".join(chunks)


def _work(request: dict[str, Any], folder: str, descriptor: int) -> NoReturn:
    try:
        from .steps import run

        os.setpgid(0, 0)
        signal.alarm(int(request["timeout"]) + 5)  # In case the server is killed first.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.chdir(folder)
        answer = json.dumps(run(request))
        sys.stdout.flush()
        with os.fdopen(descriptor, "w") as pipe:
            print(answer, file=pipe)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)
