"""A checkpoint as the probe is given it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.secrets_in_errors import without_secrets
from rlckpt.rules import Platform
from rlckpt.store import staging
from rlckpt.store.storage import Location
from rlckpt.upgrade.source import Source
from rlckpt.verify import local
from rlckpt.verify.child import Probe, Reply
from rlckpt.verify.project_code import ProjectCode


@dataclass
class Subject:
    agent: Agent
    source: Source
    target: Platform
    probe: Probe
    code: ProjectCode
    timeout: float
    folder: Path
    """What Ray loads: `root`, or a scratch copy."""
    uses_gpu: bool = False
    notes: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)

    @property
    def root(self) -> Location:
        return self.agent.root

    def ask(self, job: str, **request: Any) -> Reply:
        reply = self.probe.ask(
            job,
            timeout=self.timeout,
            **{
                "path": str(self.folder),
                "algorithm": self.source.algorithm,
                "framework": self.agent.framework,
                "local": local.FORCED_SETTINGS,
                **self.code.for_the_probe,
                **request,
            },
        )
        policies = reply.get("answers", {}).get("policies", {}).values()
        for told in (reply, *(played["failure"] for played in policies if "failure" in played)):
            self._mask_secrets(told)
        self.notes += reply.get("stand_ins", [])
        self.needs += reply.get("needs", [])
        return reply

    def _mask_secrets(self, reply: Reply) -> None:
        """Errors of Ray's and of the environment quote settings."""
        configs = self.agent.configs
        for key in reply.keys() & {"error", "traceback", "not_run"}:
            reply[key] = reply[key] and without_secrets(reply[key], configs)
        for key in reply.keys() & {"problems", "notes", "stand_ins", "needs"}:
            reply[key] = [without_secrets(line, configs) for line in reply[key]]


@contextmanager
def prepare(
    agent: Agent,
    source: Source,
    target: Platform,
    probe: Probe,
    code: ProjectCode,
    timeout: float,
    is_original: bool,
) -> Iterator[Subject]:
    """The checkpoint where it lies, or else a scratch copy that one process can run."""
    with tempfile.TemporaryDirectory(dir=probe.scratch, ignore_cleanup_errors=True) as scratch:
        subject = Subject(agent, source, target, probe, code, timeout, Path(scratch))
        off_the_gpu = local.leave_gpus(agent, source)
        edits = off_the_gpu + local.leave_cluster(agent, source, target.release)
        if is_original:
            edits += local.leave_first_machine(agent, source)
        subject.uses_gpu = bool(off_the_gpu)
        if done := "; ".join(dict.fromkeys(edit.summary for edit in edits)):
            subject.notes.append(f"verified in one process, on a scratch copy: {done}")
        # The config of a single-file checkpoint may lie outside its folder.
        if isinstance(agent.root, Path) and not agent.single_file and not edits:
            subject.folder = agent.root
        else:
            staging.write_files(agent.raw, subject.folder)
        yield subject
