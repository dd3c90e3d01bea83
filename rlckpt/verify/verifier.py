"""Prove checkpoints, with one start-up of Ray for each environment."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.locate import locate
from rlckpt.agent.layouts.validation import require_whole
from rlckpt.errors import RlckptError
from rlckpt.releases import resolve
from rlckpt.rules import Platform
from rlckpt.store import staging
from rlckpt.store.record import history_of
from rlckpt.store.storage import Location, PathLike, location
from rlckpt.upgrade.source import Source, identify
from rlckpt.upgrade.target import resolve_target
from rlckpt.verify import environments, exported
from rlckpt.verify.child import Probe, Reply
from rlckpt.verify.episodes import side_by_side
from rlckpt.verify.likeness import Examination
from rlckpt.verify.probe.acting_compare import compare
from rlckpt.verify.probe.differences import some
from rlckpt.verify.project_code import ProjectCode, absolute
from rlckpt.verify.report import LEVELS, EpisodesResult, Level, StepResult, VerifyReport
from rlckpt.verify.steps import NO_ORIGINAL, Steps
from rlckpt.verify.subject import Subject, prepared
from rlckpt.verify.trust import code_to_trust

Trust = bool | Callable[[Location, list[str]], bool]
"""Whether to run a checkpoint's code, or a function that decides given the list of it."""

DEFAULT_TIMEOUT = 600.0
_OPEN_PROBES = 3  # Each holds Ray and torch in memory.
_PLAY = "episodes.play"


@dataclass(frozen=True)
class _Original:
    path: Location
    from_release: str | None
    python: str | None
    source: PathLike | None

    @property
    def options(self) -> dict[str, Any]:
        return {"from_release": self.from_release, "python": self.python, "source": self.source}


class Verifier:
    """Verifies any number of checkpoints. Use it in a `with` block, which ends its processes."""

    def __init__(
        self,
        *,
        source: str | os.PathLike[str] | None = None,
        imports: Iterable[str] = (),
        trust: Trust = False,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._source, self._imports = source, list(map(absolute, imports))
        self._trust, self._progress = trust, progress
        self.timeout = timeout
        self._probes: dict[Path, Probe] = {}
        self._examined: dict[tuple[object, ...], Examination] = {}
        self._revisions: dict[str, Path] = {}
        self._trusted: set[tuple[object, ...]] = set()
        self._scratch = ExitStack()

    def __enter__(self) -> Verifier:
        return self

    def __exit__(self, *error: object) -> None:
        while self._probes:
            self._probes.popitem()[1].close()
        self._revisions.clear()
        self._scratch.close()

    def verify(
        self,
        path: PathLike,
        *,
        to: str | None = None,
        against: PathLike | None = None,
        level: Level = "train",
        python: str | None = None,
        against_python: str | None = None,
        against_source: PathLike | None = None,
        config: str | None = None,
        from_release: str | None = None,
        episodes: int = 0,
    ) -> VerifyReport:
        """`from_release` names the release that wrote the original, or else `path` itself."""
        if level not in LEVELS:
            raise RlckptError(f"there is no level {level}", hint=f"use {', '.join(LEVELS)}")
        if config and ":" not in config:
            raise RlckptError(f"--config {config} names no function", hint="write module:function")
        if episodes < 0:
            raise RlckptError(f"{episodes} episodes cannot be played", hint="--episodes 10")
        if against_source is not None and against is None:
            raise RlckptError("--against-source is for the original", hint="add --against ORIGINAL")
        self._code(against_source)  # Refuse a wrong folder or revision before any Ray starts.
        original = None
        if against is not None:
            place = location(against) if _is_answers(against) else locate(against)
            original = _Original(place, from_release, against_python, against_source)
        if episodes and original and _is_answers(original.path):
            raise RlckptError("recorded answers play no episodes", hint="give the original itself")
        if str(path).endswith(".onnx"):
            return self._verify_export(location(path), original, level, python, episodes)

        checkpoint, builder = Checkpoint.open(path), config and absolute(config)
        source = identify(checkpoint, None if original else from_release)
        with self._prepared(checkpoint, source, _target(source, to, python)) as subject:
            # The two releases start up side by side.
            examined = self._examine(original) if original and _reaches(level, "act") else None
            steps = Steps(subject, examined, [*history_of(checkpoint)], builder)
            results = [self._step(steps, name, level) for name in LEVELS]
            played = self._episodes(steps, original, episodes) if episodes else None
        losses = [loss.name for loss in steps.since_the_original.losses]
        notes, losses, needs = map(_once_each, (subject.notes, losses, subject.needs))
        facts = (subject.root, subject.target, original.path if original else None, level)
        return VerifyReport(*facts, results, notes, losses, needs, played)

    def examine(
        self,
        path: PathLike,
        from_release: str | None = None,
        python: str | None = None,
        source: PathLike | None = None,
    ) -> Examination:
        """An agent's `answers`, state and settings under the Ray and Python that wrote it.

        If that Ray cannot load it, there is an `error` instead. Each is examined only once.
        """
        if _is_answers(path):
            return _recorded(location(path))
        checkpoint = Checkpoint.open(path)
        key = (staging.digest(checkpoint), from_release, python, source)
        if key not in self._examined:
            options: dict[str, Any] = {"from_release": from_release, "python": python}
            reply = self.ask_own_ray(checkpoint, "examine", source=source, **options)
            self._examined[key] = {**reply, "migrations": len(history_of(checkpoint))}
        return self._examined[key]

    def ask_own_ray(
        self,
        checkpoint: Checkpoint,
        job: str,
        *,
        from_release: str | None = None,
        python: str | None = None,
        source: PathLike | None = None,
        **request: Any,
    ) -> Reply:
        """Do a job of the probe's under the Ray that wrote `checkpoint`, which it edits in memory.

        `source` is a folder or git revision with the user's code as it was then.
        """
        origin = identify(checkpoint, from_release)
        own = resolve_target(origin.platform, str(origin.platform.release), python)
        with self._prepared(checkpoint, origin, own, source) as subject:
            self._progress(f"the original: {checkpoint.root.name} under Ray {own.release}")
            return {**subject.ask(job, is_reference=True, **request), "release": own.release}

    def ask_target(self, target: Platform, job: str, **request: Any) -> Reply:
        """Do a job of the probe's that needs the user's code, but no checkpoint."""
        probe, code = self._probe(target, "torch"), self._code()
        return probe.ask(job, timeout=self.timeout, **code.for_the_probe, **request)

    def _step(self, steps: Steps, name: Level, level: Level) -> StepResult:
        if steps.raised_in:
            return StepResult(name, "not run", f"{steps.raised_in} failed")
        if not _reaches(level, name):
            return StepResult(name, "not run", f"the level is {level}")
        subject = steps.subject
        self._progress(f"{name}: {subject.root.name} under Ray {subject.target.release}")
        result: StepResult = getattr(steps, name)()
        return result

    def _episodes(self, steps: Steps, original: _Original | None, count: int) -> EpisodesResult:
        if steps.raised_in in ("config", "load"):
            return EpisodesResult("not run", f"{steps.raised_in} failed")
        reference = self._play(original, count) if original else None
        subject = steps.subject
        self._progress(f"episodes: {subject.root.name} under Ray {subject.target.release}")
        return side_by_side(reference, subject.ask(_PLAY, episodes=count))

    def _verify_export(
        self,
        file: Location,
        original: _Original | None,
        level: Level,
        python: str | None,
        count: int,
    ) -> VerifyReport:
        if not isinstance(file, Path):
            raise RlckptError(f"{file} is no local file", hint="download it first")
        if count and original is None:
            raise RlckptError("an ONNX file has no environment", hint="add --against ORIGINAL")
        interpreter = exported.runtime(python, self._progress)
        act, notes, played = NO_ORIGINAL, [], None
        with exported.opened(interpreter, file) as session:
            if not _reaches(level, "act"):
                act = StepResult("act", "not run", f"the level is {level}")
            elif original:
                examined = self._examine(original)
                act, notes = exported.compare(session, examined), examined.get("stand_ins", [])
        if count and original:
            onnx = [str(interpreter), str(file.absolute())]
            played = side_by_side(self._play(original, count), self._play(original, count, onnx))
        steps = [
            StepResult("config", "not run", "an ONNX file has none"),
            StepResult("load", "passed", f"under onnxruntime {session.version}"),
            act,
            StepResult("train", "not run", "an ONNX file only acts"),
        ]
        under = Platform(resolve(session.metadata["ray"]), None, {"onnxruntime": session.version})
        against = original.path if original else None
        return VerifyReport(file, under, against, level, steps, notes, episodes=played)

    def _examine(self, original: _Original) -> Examination:
        with _advising_against_python():
            return self.examine(original.path, **original.options)

    def _play(self, original: _Original, count: int, onnx: list[str] | None = None) -> Reply:
        checkpoint = Checkpoint.open(original.path)
        with _advising_against_python():
            return self.ask_own_ray(
                checkpoint, _PLAY, episodes=count, onnx=onnx, **original.options
            )

    @contextmanager
    def _prepared(
        self,
        checkpoint: Checkpoint,
        source: Source,
        target: Platform,
        earlier: PathLike | None = None,
    ) -> Iterator[Subject]:
        require_whole(Agent(checkpoint))
        self._require_trust(checkpoint)
        probe, code = self._probe(target, Agent(checkpoint).framework), self._code(earlier)
        with prepared(checkpoint, source, target, probe, code, self.timeout) as subject:
            yield subject

    def _code(self, earlier: PathLike | None = None) -> ProjectCode:
        """The user's code, as it is now or in an `earlier` folder or git revision."""
        code = ProjectCode.here(self._source, self._imports)
        if earlier is None:
            return code
        name = str(earlier)
        if (folder := Path(name).expanduser()).is_dir():
            return code.as_in(folder.resolve())
        if name not in self._revisions:
            folder = Path(
                self._scratch.enter_context(tempfile.TemporaryDirectory(prefix="rlckpt-"))
            )
            code.check_out(name, folder)
            self._revisions[name] = folder
        return code.as_in(self._revisions[name])

    def _require_trust(self, checkpoint: Checkpoint) -> None:
        code = [] if self._trust is True else code_to_trust(Agent(checkpoint))
        question = (checkpoint.root, *code)
        if not code or question in self._trusted:
            return
        if not (callable(self._trust) and self._trust(checkpoint.root, code)):
            raise RlckptError(
                f"loading {checkpoint.root} would run its code: {'; '.join(some(code, 2))}",
                hint="if you trust its author, add --trust",
            )
        self._trusted.add(question)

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


def _reaches(level: Level, step: Level) -> bool:
    return LEVELS.index(step) <= LEVELS.index(level)


def _once_each(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _is_answers(path: PathLike) -> bool:
    return str(path).endswith(".answers.json") and location(path).is_file()


def _recorded(file: Location) -> Examination:
    try:
        answers = json.loads(file.read_bytes())
        compare(answers, answers)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RlckptError(
            f"{file} holds no recorded answers ({error})", hint="give the original checkpoint"
        ) from error
    return {"answers": answers}


def _target(source: Source, to: str | None, python: str | None) -> Platform:
    """As for every command; but with no target to be found, the checkpoint's own release."""
    try:
        return resolve_target(source.platform, to, python)
    except RlckptError:
        if to is not None:
            raise
        return resolve_target(source.platform, str(source.platform.release), python)
