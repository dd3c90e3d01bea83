"""Whether an ONNX file, under onnxruntime, answers as the policy that it came from."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from rlckpt.errors import RlckptError
from rlckpt.releases import resolve
from rlckpt.rules import Platform
from rlckpt.verify import environments
from rlckpt.verify.declared import Declared
from rlckpt.verify.environments import Progress
from rlckpt.verify.episodes import side_by_side
from rlckpt.verify.likeness import Examination, judge, unexamined
from rlckpt.verify.original import Original
from rlckpt.verify.probe.onnx_session import OnnxError, OnnxSession
from rlckpt.verify.report import Level, StepResult, VerifyReport, reaches
from rlckpt.verify.steps import NO_ORIGINAL


def verify_export(
    file: Path, interpreter: Path, original: Original | None, level: Level, episodes: int
) -> VerifyReport:
    act, notes, played = NO_ORIGINAL, [], None
    with opened(interpreter, file) as session:
        if not reaches(level, "act"):
            act = StepResult("act", "not run", f"the level is {level}")
        elif original:
            examined = original.examine()
            act, notes = compare(session, examined), examined.get("stand_ins", [])
    if episodes and original:
        onnx = [str(interpreter), str(file.absolute())]
        reference = original.play(episodes)
        played = side_by_side(reference, original.play(episodes, onnx, reference))
    steps = [
        StepResult("config", "not run", "an ONNX file has none"),
        StepResult("load", "passed", f"under onnxruntime {session.version}"),
        act,
        StepResult("train", "not run", "an ONNX file only acts"),
    ]
    under = Platform(resolve(session.metadata["ray"]), None, {"onnxruntime": session.version})
    against = original.path if original else None
    return VerifyReport(file, under, against, level, steps, notes, episodes=played)


def runtime(python: str | None = None, progress: Progress = lambda message: None) -> Path:
    """An interpreter with onnxruntime: the one named, or rlckpt's own, or one built for it."""
    if named := python and shutil.which(Path(python).expanduser()):
        return Path(named).absolute()
    if find_spec("onnxruntime"):
        return Path(sys.executable)
    return environments.ensure_onnxruntime(progress)


@contextmanager
def opened(interpreter: Path, file: Path) -> Iterator[OnnxSession]:
    if not file.is_file():
        raise RlckptError(f"{file} does not exist", hint="rlckpt export -o FILE.onnx")
    with ExitStack() as stack:
        try:
            session = stack.enter_context(OnnxSession(interpreter, file))
        except OnnxError as error:
            is_missing = str(error).startswith(("ModuleNotFoundError", "ImportError"))
            raise RlckptError(
                f"onnxruntime cannot load {file}: {error}",
                hint="leave out --python" if is_missing else "rlckpt export writes it again",
            ) from error
        if not session.metadata.keys() >= {"policy", "ray", "observation_paths"}:
            raise RlckptError(
                f"{file} is not from rlckpt export", hint="rlckpt export -o FILE.onnx"
            )
        yield session


def compare(session: OnnxSession, original: Examination) -> StepResult:
    """Ask the file what the original was asked."""
    if "answers" not in original:
        return unexamined(original)
    name = session.metadata["policy"]
    episode = original["answers"]["policies"].get(name)
    if episode is None:
        return _failed(f"the original has no policy {name}")
    if "failure" in episode:
        return unexamined({**original, **episode["failure"], "loads": True})
    try:
        steps = list(session.play(zip(episode["observations"], episode["rewards"], strict=True)))
    except OnnxError as error:
        return _failed(f"the original has another observation space ({error})")
    asked = episode["answers"]
    # The new stack's DQN reveals its distribution inputs under this name alone.
    inputs = asked.get("distribution_inputs") or asked.get("q_values")
    expected = {"actions": asked.get("actions"), "distribution_inputs": inputs}
    expected = {quantity: values for quantity, values in expected.items() if values}
    played = {quantity: [step[quantity] for step in steps] for quantity in steps[0]}
    before, after = (
        {"answers": {"policies": {name: {"answers": each}}, "agents": []}}
        for each in (expected, played)
    )
    return judge(before, after, Declared())


def _failed(problem: str) -> StepResult:
    return StepResult("act", "failed", problem, [problem])
