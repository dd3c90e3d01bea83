"""The child process that holds real Ray. It is fenced in, but it is no sandbox."""

from __future__ import annotations

import json
import os
import select
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlckpt.errors import RlckptError

Reply = dict[str, Any]

_PROBE = Path(__file__).with_name("probe")
_START_SECONDS = 300
# All that the child learns of our environment. An allow-list, since a secret can have any name.
_INHERITED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_FIXED = {
    "CUDA_VISIBLE_DEVICES": "",
    # A pool of threads would not survive the fork.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    "PYTHONHASHSEED": "0",
    "SDL_VIDEODRIVER": "dummy",
}


class Probe:
    """One start-up of Ray, which then does any number of jobs. Close it when done."""

    def __init__(self, interpreter: Path) -> None:
        if not hasattr(os, "fork"):
            raise RlckptError("verify needs Linux or macOS", hint="on Windows, run it under WSL")
        self.interpreter = interpreter
        self._versions: Reply | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="rlckpt-", ignore_cleanup_errors=True)
        self.scratch = Path(self._scratch.name).resolve()
        self._log = self.scratch / "output.log"
        reading, writing = os.pipe()
        self._replies = os.fdopen(reading)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [interpreter, _PROBE, str(writing), self.scratch],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[writing],
                cwd=self.scratch,
                env=_environment(str(self.scratch)),
                start_new_session=True,
                text=True,
            )
        os.close(writing)

    def versions(self) -> Reply:
        """Wait for Ray to be imported. Returns the versions of `ray` and `python`."""
        if self._versions is None:
            self._versions = self._receive(_START_SECONDS)
        if "error" in self._versions:
            raise RlckptError(
                f"{self.interpreter} cannot import RLlib: {self._versions['error']}",
                hint="install ray[rllib] and torch there, or leave out --python",
            )
        return self._versions

    def ask(self, job: str, *, timeout: float, **request: Any) -> Reply:
        self.versions()
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `_receive` tells why.
            line = json.dumps({"job": job, "timeout": timeout, **request})
            print(line, file=self._process.stdin, flush=True)
        return self._receive(timeout + 30)

    def _receive(self, timeout: float) -> Reply:
        line = select.select([self._replies], [], [], timeout)[0] and self._replies.readline()
        if not line:
            last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise RlckptError(f"Ray stopped answering under {self.interpreter}: {last_words}")
        return dict(json.loads(line))

    def close(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()  # The probe ends its job, and then itself.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2 if self._versions else 0)
        self._process.kill()
        self._process.wait()
        self._replies.close()
        self._scratch.cleanup()


def _environment(scratch: str) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # Packages from `pip install --user` are found through the real home.
    user_base = os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
    return {**inherited, **_FIXED, "HOME": scratch, "TMPDIR": scratch, "PYTHONUSERBASE": user_base}
