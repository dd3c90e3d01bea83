"""Run printed programs under real Ray, and compare their actions with a fixture's answers."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from conftest import FIXTURES

from rlckpt.agent.agent import Agent
from rlckpt.agent.pipeline import input_space


@dataclass
class Job:
    fixture: str
    """Whose recorded answers it has to give."""
    program: str
    """Defines `algo`, `policy` or `module`, unless its last line sets `action` for an `obs`."""
    policy: str = "default_policy"
    builds_an_algorithm: bool = False
    """Ray does that without a cluster only when it is patched."""
    search_path: list = field(default_factory=list)

    def described(self):
        *opening, last = self.program.splitlines()
        acts = last.startswith("action = ")
        return {
            **vars(self),
            "program": "\n".join(opening) if acts else self.program,
            "step": last * acts,
            "reset": "".join(line for line in opening if ".reset()" in line),
            "search_path": [*map(str, self.search_path)],
            "answers": json.loads((FIXTURES / f"{self.fixture}.answers.json").read_text()),
            "space": _described(self._raw_space()),
        }

    def _raw_space(self):
        agent = Agent.open(FIXTURES / self.fixture)
        if agent.pipelines and not agent.config.is_multi_agent:
            incoming = next(each for each in agent.pipelines if each.kind.name == "env_to_module")
            return input_space(incoming.component)
        return next(each for each in agent.policies if each.id == self.policy).observation_space


def _described(space):
    parts = [(key, _described(part)) for key, part in space.parts.items()]
    layout = {"shape": space.shape, "dtype": space.dtype}
    item = space.item and _described(space.item)
    return {"kind": space.kind, **layout, "parts": parts, "item": item}


def faults(interpreter, jobs, folder):
    """By the number and fixture of each job that fails or acts differently: how it does."""
    described = [job.described() for job in jobs]
    (folder / "jobs.json").write_text(json.dumps(described))
    probe = FIXTURES.parent / "rlckpt/verify"
    subprocess.run(
        [interpreter, Path(__file__).with_name("printed_child.py"), "jobs.json", "results.json"],
        env={**os.environ, "PYTHONPATH": str(probe), "HOME": str(folder), "OMP_NUM_THREADS": "1"},
        cwd=folder,
        check=True,
        timeout=600,
    )
    found = {}
    results = json.loads((folder / "results.json").read_text())
    for number, (job, given) in enumerate(zip(described, results, strict=True)):
        expected = job["answers"]["policies"][job["policy"]]["answers"]["actions"] * 2
        if np.shape(given) != np.shape(expected) or not np.allclose(given, expected, atol=1e-5):
            found[number, job["fixture"]] = given
            print(job["fixture"], given)
    return found
