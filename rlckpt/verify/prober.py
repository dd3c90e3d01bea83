"""Put checkpoints to the probe, with one start-up of Ray for each environment."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.validation import require_whole
from rlckpt.errors import RlckptError
from rlckpt.rules import Platform
from rlckpt.store import staging
from rlckpt.store.record import history_of
from rlckpt.store.storage import Location, PathLike, location
from rlckpt.upgrade.needs import named_code
from rlckpt.upgrade.port.finder import Finder
from rlckpt.upgrade.source import Source, identify
from rlckpt.upgrade.target import resolve_target
from rlckpt.verify import environments
from rlckpt.verify.child import Probe, Reply
from rlckpt.verify.likeness import Examination
from rlckpt.verify.probe.acting_compare import compare
from rlckpt.verify.probe.differences import some
from rlckpt.verify.project_code import ProjectCode, absolute
from rlckpt.verify.registrations import registrations
from rlckpt.verify.subject import Subject, prepare
from rlckpt.verify.trust import code_to_trust

Trust = bool | Callable[[Location, list[str]], bool]
"""Whether to run a checkpoint's code, or a function that decides given the list of it."""

DEFAULT_TIMEOUT = 600.0
_OPEN_PROBES = 3  # Each holds Ray and torch in memory.
_Self = TypeVar("_Self", bound="Prober")


class Prober:
    """Runs code only after consent. Use it in a `with` block, which ends its processes."""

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
        self._trust, self.progress = trust, progress
        self.timeout = timeout
        self._probes: dict[Path, Probe] = {}
        self._examined: dict[tuple[object, ...], Examination] = {}
        self._revisions: dict[str, Path] = {}
        self._trusted: set[tuple[object, ...]] = set()
        self._scratch = ExitStack()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *error: object) -> None:
        while self._probes:
            self._probes.popitem()[1].close()
        self._revisions.clear()
        self._scratch.close()

    def examine(
        self,
        path: PathLike,
        from_release: str | None = None,
        python: str | None = None,
        source: PathLike | None = None,
        as_learned: bool = False,
    ) -> Examination:
        """An agent's `answers`, state and settings under the Ray and Python that wrote it.

        If that Ray cannot load it, there is an `error` instead. Each is examined only once.
        """
        if is_answers(path):
            return _recorded(location(path))
        checkpoint = Checkpoint.open(path)
        key = (staging.digest(checkpoint), from_release, python, source, as_learned)
        if key not in self._examined:
            options: dict[str, Any] = {"from_release": from_release, "python": python}
            options |= {"source": source, "as_learned": as_learned}
            reply = self.ask_own_ray(checkpoint, "examine", **options)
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
        with self.prepared(checkpoint, origin, own, source, is_original=True) as subject:
            self.progress(f"the original: {checkpoint.root.name} under Ray {own.release}")
            reply = subject.ask(job, is_reference=True, **request)
        pythons = {"saved_with": origin.platform.python_name, "run_with": own.python_name}
        return {**reply, **pythons, "release": own.release}

    def ask_target(self, target: Platform, job: str, **request: Any) -> Reply:
        """Do a job of the probe's that needs the user's code, but no checkpoint."""
        probe, code = self._probe(target, "torch"), self.code()
        return probe.ask(job, timeout=self.timeout, **code.for_the_probe, **request)

    @contextmanager
    def prepared(
        self,
        checkpoint: Checkpoint,
        source: Source,
        target: Platform,
        earlier_code: PathLike | None = None,
        is_original: bool = False,
    ) -> Iterator[Subject]:
        agent = Agent(checkpoint)
        require_whole(agent)
        code = self.code(earlier_code)
        if code.source_path:
            finder, needs = Finder(code.root), named_code(agent)
            folders = map(str, finder.import_folders(need.name for need in needs))
            found = tuple(registrations(finder, needs))
            code = replace(code, source_path=(*code.source_path, *folders), registrations=found)
        runnable = (each for each in code.registrations if each["source"])
        lines = [f"what registers {each['name']!r} ({each['place']})" for each in runnable]
        self.require_trust(agent.root, [agent], lines)
        probe = self._probe(target, agent.framework)
        with prepare(agent, source, target, probe, code, self.timeout, is_original) as subject:
            yield subject

    def code(self, earlier: PathLike | None = None) -> ProjectCode:
        """The user's code, as it is now or in an `earlier` folder or git revision."""
        code = ProjectCode.here(self._source, self._imports)
        if earlier is None:
            return code
        name = str(earlier)
        if (folder := Path(name).expanduser()).is_dir():
            return code.as_in(folder.resolve())
        if name not in self._revisions:
            scratch = tempfile.TemporaryDirectory(prefix="rlckpt-")
            folder = Path(self._scratch.enter_context(scratch))
            code.check_out(name, folder)
            self._revisions[name] = folder
        return code.as_in(self._revisions[name])

    def require_trust(
        self, root: Location, agents: Iterable[Agent], more: Iterable[str] = ()
    ) -> None:
        if self._trust is True:
            return
        stored = (line for agent in agents for line in code_to_trust(agent))
        code = list(dict.fromkeys([*stored, *more]))
        if not code or (root, *code) in self._trusted:
            return
        if not (callable(self._trust) and self._trust(root, code)):
            raise RlckptError(
                f"loading {root} would run its code: {'; '.join(some(code, 2))}",
                hint="if you trust its author, add --trust",
            )
        self._trusted.add((root, *code))

    def _probe(self, target: Platform, framework: str) -> Probe:
        interpreter = target.interpreter or environments.ensure(
            target.release, target.python, framework, target.libraries, self.progress
        )
        probe = self._probes.pop(interpreter, None) or Probe(interpreter)
        if len(self._probes) >= _OPEN_PROBES:
            self._probes.pop(next(iter(self._probes))).close()
        self._probes[interpreter] = probe
        return probe


def is_answers(path: PathLike) -> bool:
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
