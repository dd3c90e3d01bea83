"""Trace a policy under its own Ray, and hand out the ONNX model only if it answers the same."""

from __future__ import annotations

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from onnx import ModelProto

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.errors import RlckptError
from rlckpt.networks.description import UnrecognisedError
from rlckpt.networks.onnx_traced import candidates
from rlckpt.verify.exported import runtime
from rlckpt.verify.verifier import Verifier

_COMPARE = Path(__file__).with_name("probe") / "tracing_compare.py"


def trace(
    verifier: Verifier, checkpoint: Checkpoint, policy: str, **origin: str | None
) -> tuple[ModelProto, list[str]]:
    """The model, and notes on it. `origin` is `from_release` and `python`."""
    with tempfile.TemporaryDirectory(prefix="rlckpt-") as scratch:
        request: dict[str, Any] = {"policy": policy, "folder": scratch, **origin}
        reply = verifier.ask_own_ray(checkpoint, "tracing.trace", **request)
        if "error" in reply:
            raise RlckptError(
                f"cannot load {checkpoint.root} under Ray {reply['release']}: {reply['error']}",
                hint=reply.get("hint") or "rlckpt verify -v shows Ray's traceback",
            )
        if "refused" in reply:
            raise UnrecognisedError(reply["refused"])
        traced = Path(scratch, "traced.onnx").read_bytes()
        for model in candidates(traced, reply, {"policy": policy, "ray": str(reply["release"])}):
            problems = _compare(model, Path(scratch))
            if problems["alone"] or not problems["batched"]:
                break
    if problem := problems["alone"] or problems["batched"]:
        connectors = " or ".join(reply["connectors"])
        cause = f"; {connectors} may use more than the latest step" if connectors else ""
        raise UnrecognisedError(f"answers otherwise once it is traced: {problem}{cause}")
    return model, [f"traced under Ray {reply['release']}, and compared with the policy itself"]


def _compare(model: ModelProto, folder: Path) -> dict[str, str | None]:
    file = folder / "candidate.onnx"
    file.write_bytes(model.SerializeToString())
    command: list[str | Path] = [runtime(), "-I", _COMPARE, file, folder / "trials.npz"]
    child = subprocess.run(command, capture_output=True, text=True)
    if child.returncode:
        last_words = child.stderr.strip().rpartition("\n")[2]
        raise RlckptError(f"onnxruntime failed on the traced model: {last_words}")
    return dict(json.loads(child.stdout))
