"""Climb the steps of a proof, with one start-up of Ray for each environment."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import DICT_SPELLINGS
from rlckpt.agent.layouts.layout import SINGLE_FILE
from rlckpt.agent.layouts.locate import locate
from rlckpt.errors import RlckptError
from rlckpt.rules import Platform
from rlckpt.store import staging
from rlckpt.store.record import read_history
from rlckpt.store.storage import Location, PathLike
from rlckpt.upgrade.plan import require_whole
from rlckpt.upgrade.registry import renames
from rlckpt.upgrade.source import Source, identify
from rlckpt.upgrade.target import resolve_target
from rlckpt.verify import environments
from rlckpt.verify.child import Probe, Reply
from rlckpt.verify.likeness import Intent, Portrait, judge
from rlckpt.verify.local import LOCAL_SETTINGS, localize
from rlckpt.verify.losses import accepted, declared, gives_up_training
from rlckpt.verify.probe.acting_compare import compare
from rlckpt.verify.probe.differences import some
from rlckpt.verify.report import LEVELS, Level, StepResult, VerifyReport
from rlckpt.verify.stale_keys import with_stale_keys
from rlckpt.verify.trust import code_to_trust

Trust = bool | Callable[[Location, list[str]], bool]
"""Whether to run a checkpoint's code, or a function that decides given the list of it."""

DEFAULT_TIMEOUT = 600.0
_OPEN_PROBES = 3  # Each holds Ray and torch in memory.


@dataclass
class _Subject:
    """A checkpoint, ready for the probe."""

    root: Location
    source: Source
    target: Platform
    framework: str
    probe: Probe
    loaded_from: Path
    notes: list[str] = field(default_factory=list)


class Verifier:
    """Verifies any number of checkpoints. Use it in a `with` block, which ends its processes."""

    def __init__(
        self,
        *,
        imports: Iterable[str] = (),
        trust: Trust = False,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._imports = [_absolute(name) for name in imports]
        self._trust, self._progress = trust, progress
        self.timeout = timeout
        self._probes: dict[Path, Probe] = {}
        self._portraits: dict[tuple[object, ...], Portrait] = {}

    def __enter__(self) -> Verifier:
        return self

    def __exit__(self, *error: object) -> None:
        while self._probes:
            self._probes.popitem()[1].close()

    def verify(
        self,
        path: PathLike,
        *,
        to: str | None = None,
        against: PathLike | None = None,
        level: Level = "train",
        python: str | None = None,
        against_python: str | None = None,
        config: str | None = None,
        from_release: str | None = None,
    ) -> VerifyReport:
        """`from_release` names the release that wrote the original, or else `path` itself."""
        if level not in LEVELS:
            raise RlckptError(f"there is no level {level}", hint=f"use {', '.join(LEVELS)}")
        if config and ":" not in config:
            raise RlckptError(f"--config {config} names no function", hint="write module:function")
        builder = config and _absolute(config)
        wanted = LEVELS[: LEVELS.index(level) + 1]
        original = None
        if against is not None:
            original = Path(str(against)) if _is_answers(against) else locate(against)
        if str(path).endswith(".onnx"):
            from rlckpt.verify.exported import verify_export

            draw = partial(self.portrait, from_release=from_release, python=against_python)
            return verify_export(Path(str(path)), original, level, draw)
        checkpoint = Checkpoint.open(path)
        source = identify(checkpoint, None if original else from_release)
        steps: list[StepResult] = []
        with self._subject(checkpoint, source, _target(source, to, python)) as subject:
            # The two releases start up side by side.
            drawn = None
            if original and "act" in wanted:
                with _advising_against_python():
                    drawn = self.portrait(original, from_release, against_python)
            history = read_history(subject.root)
            since = history[(drawn or {}).get("migrations", 0) :]
            stopped = None
            for name in LEVELS:
                if stopped or name not in wanted:
                    steps.append(StepResult(name, "not run", stopped or f"the level is {level}"))
                    continue
                self._progress(f"{name}: {subject.root.name} under Ray {subject.target.release}")
                if name == "act":
                    steps.append(self._act(subject, drawn, since))
                    continue
                reply = self._ask(subject, name, drawn, builder=builder, declared=declared(history))
                reply = with_stale_keys(reply, source.algorithm, subject.target.release)
                if name == "train" and gives_up_training(history, subject.target.release):
                    reply = _as_accepted_loss(reply)
                steps.append(_result(name, reply))
                if "error" in reply:
                    stopped = f"{name} failed"
        notes = list(dict.fromkeys(subject.notes))
        losses = list(dict.fromkeys(loss.name for loss in accepted(since)))
        return VerifyReport(subject.root, subject.target, original, level, steps, notes, losses)

    def portrait(
        self, path: PathLike, from_release: str | None = None, python: str | None = None
    ) -> Portrait:
        """An agent's `answers`, state and settings under the Ray and Python that wrote it.

        If that Ray cannot load it, there is an `error` instead. Each is drawn only once.
        """
        if _is_answers(path):
            return _recorded(Path(str(path)))
        checkpoint = Checkpoint.open(path)
        key = (staging.digest(checkpoint), from_release, python)
        if key not in self._portraits:
            source = identify(checkpoint, from_release)
            own = resolve_target(source.platform, str(source.platform.release), python)
            with self._subject(checkpoint, source, own) as subject:
                self._progress(f"the original: {checkpoint.root.name} under Ray {own.release}")
                self._portraits[key] = {
                    **self._ask(subject, "portrait"),
                    "release": own.release,
                    "migrations": len(read_history(checkpoint.root)),
                }
        return self._portraits[key]

    def _act(
        self, subject: _Subject, original: Portrait | None, history: list[dict[str, Any]]
    ) -> StepResult:
        if original is None:
            return StepResult("act", "not run", "nothing to compare with: give --against ORIGINAL")
        if "answers" not in original:
            failure = _result("act", original)
            why = f"the original fails under its own Ray {original['release']}: {failure.summary}"
            return replace(failure, status="not run", summary=why, problems=[])
        subject.notes += original.get("stand_ins", [])
        migrated = self._ask(subject, "portrait", original)
        if "answers" not in migrated:
            return _result("act", migrated)
        if "state" not in original:
            return judge(original, migrated, Intent({}))
        intent = Intent.of(history, renames(original["release"], subject.target.release))
        return judge(original, migrated, intent)

    def _ask(
        self, subject: _Subject, job: str, original: Portrait | None = None, **request: Any
    ) -> Reply:
        search_path = [os.getcwd(), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        spelled = {DICT_SPELLINGS.get(key, key): value for key, value in LOCAL_SETTINGS.items()}
        reply = subject.probe.ask(
            job,
            timeout=self.timeout,
            path=str(subject.loaded_from),
            algorithm=subject.source.algorithm,
            framework=subject.framework,
            imports=self._imports,
            search_path=[os.path.abspath(entry) for entry in search_path if entry],
            # For the algorithm that --config builds, which no scratch copy reaches.
            local={**LOCAL_SETTINGS, **spelled, "num_gpus": 0, "num_gpus_per_learner": 0},
            questions=original and original.get("answers"),
            **request,
        )
        subject.notes += reply.get("stand_ins", [])
        return reply

    @contextmanager
    def _subject(
        self, checkpoint: Checkpoint, source: Source, target: Platform
    ) -> Iterator[_Subject]:
        require_whole(checkpoint)
        self._require_trust(checkpoint)
        root, framework = checkpoint.root, agent.framework(checkpoint)
        probe = self._probe(target, framework)
        with tempfile.TemporaryDirectory(dir=probe.scratch, ignore_cleanup_errors=True) as scratch:
            subject = _Subject(root, source, target, framework, probe, Path(scratch))
            edits = localize(checkpoint, source, target.release)
            if done := "; ".join(dict.fromkeys(edit.summary for edit in edits)):
                subject.notes.append(f"verified in one process, on a scratch copy: {done}")
            # The config of a single-file checkpoint may lie outside its folder.
            whole = not any(map(SINGLE_FILE.fullmatch, checkpoint.files))
            if isinstance(root, Path) and whole and not edits:
                subject.loaded_from = root
            else:
                staging.write_files(checkpoint, subject.loaded_from)
            yield subject

    def _require_trust(self, checkpoint: Checkpoint) -> None:
        code = [] if self._trust is True else code_to_trust(checkpoint)
        if code and not (callable(self._trust) and self._trust(checkpoint.root, code)):
            raise RlckptError(
                f"loading {checkpoint.root} would run its code: {'; '.join(some(code, 2))}",
                hint="if you trust its author, add --trust",
            )

    def _probe(self, target: Platform, framework: str) -> Probe:
        interpreter = target.interpreter or environments.ensure(
            target.release, target.python, framework, target.libraries, self._progress
        )
        probe = self._probes.pop(interpreter, None) or Probe(interpreter)
        if len(self._probes) >= _OPEN_PROBES:
            self._probes.pop(next(iter(self._probes))).close()
        self._probes[interpreter] = probe
        return probe


@contextmanager
def _advising_against_python() -> Iterator[None]:
    """For the original, the way round a missing environment has another name."""
    try:
        yield
    except RlckptError as error:
        error.hint = error.hint and error.hint.replace("--python", "--against-python")
        raise


def _is_answers(path: PathLike) -> bool:
    return str(path).endswith(".answers.json") and os.path.isfile(str(path))


def _recorded(file: Path) -> Portrait:
    try:
        answers = json.loads(file.read_bytes())
        compare(answers, answers)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RlckptError(
            f"{file} holds no recorded answers ({error})", hint="give the original checkpoint"
        ) from error
    return {"answers": answers}


def _absolute(name: str) -> str:
    """`module` or `file.py`, with any `:function`, for a child that runs in another folder."""
    module = name if name.endswith(".py") else name.rpartition(":")[0]
    if not module.endswith(".py"):
        return name
    if not os.path.isfile(module):
        raise RlckptError(f"{module} does not exist", hint="give a source file, or a module's name")
    return os.path.abspath(name)


def _target(source: Source, to: str | None, python: str | None) -> Platform:
    """As for every command; but with no target to be found, the checkpoint's own release."""
    try:
        return resolve_target(source.platform, to, python)
    except RlckptError:
        if to is not None:
            raise
        return resolve_target(source.platform, str(source.platform.release), python)


def _as_accepted_loss(reply: Reply) -> Reply:
    if "error" not in reply:
        return reply
    return {"not_run": f"an accepted loss: this Ray cannot train it: {reply['error']}"}


def _result(name: Level, reply: Reply) -> StepResult:
    problems = [*filter(None, [reply.get("error")]), *reply.get("problems", [])]
    notes = reply.get("notes", [])
    if problems:
        hint, traceback = reply.get("hint"), reply.get("traceback")
        return StepResult(name, "failed", problems[0], problems, notes, hint, traceback)
    if "not_run" in reply:
        return StepResult(name, "not run", reply["not_run"], notes=notes)
    return StepResult(name, "passed", reply["summary"], notes=notes)
