"""A policy's ONNX file, run by another Python. Both the probe and rlckpt use this."""

from __future__ import annotations

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, Generator, Iterable

_SERVER = Path(__file__).with_name("onnx_server.py")
_NEXT = "next_"


class OnnxError(Exception):
    """onnxruntime refused the file, or an observation."""


class OnnxSession:
    """Use it in a `with` block, which ends the process."""

    def __init__(self, interpreter: str | Path, file: str | Path) -> None:
        self._command = [str(interpreter), str(_SERVER), os.path.abspath(file)]

    def __enter__(self) -> OnnxSession:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, text=True)
        try:
            opening = self._receive()
        except OnnxError:
            self.__exit__()
            raise
        self.version: str = opening["version"]
        self.metadata: dict[str, str] = opening["metadata"]
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.communicate()

    def play(
        self, turns: Iterable[tuple[Any, float]], agent: Any = None
    ) -> Generator[dict[str, Any], None, None]:
        """Answer one episode. Observations are nests of lists, and answers are flat lists."""
        paths = json.loads(self.metadata["observation_paths"])
        agents = [str(each) for each in json.loads(self.metadata.get("agents", "[]"))]
        is_told = agents and agent is not None
        if is_told and str(agent) not in agents:
            raise OnnxError(f"it was traced for {', '.join(agents)}, and not for {agent}")
        place = agents.index(str(agent)) if is_told else 0
        state: dict[str, Any] = {}
        for observation, reward in turns:
            given = {**state, "reward": reward, "agent": place}
            turn = {"observation": observation, "paths": paths, "given": given}
            print(json.dumps(turn), file=self._process.stdin, flush=True)
            outputs = self._receive()
            state = {
                name[len(_NEXT) :]: value
                for name, value in outputs.items()
                if name.startswith(_NEXT)
            }
            yield {
                "actions": outputs["action"],
                "distribution_inputs": outputs["distribution_inputs"],
            }

    def _receive(self) -> dict[str, Any]:
        assert self._process.stdout
        reply = json.loads(self._process.stdout.readline() or '{"error": "it gave no answer"}')
        if "error" in reply:
            raise OnnxError(reply["error"])
        return dict(reply)
