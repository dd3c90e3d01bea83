"""The way from the single file of Ray 1.13 and 2.0 to a folder that loads by itself."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import params, single_file
from rlckpt.findings import Finding
from rlckpt.rules import Step


def gather_config(agent: Agent, step: Step) -> Iterator[Finding]:
    return params.gather(agent, {key: step.old.default(key) for key in step.old.defaults})


def move_metadata(agent: Agent, step: Step) -> Iterator[Finding]:
    return single_file.move_metadata(agent, str(step.source.release))


def split(agent: Agent, step: Step) -> Iterator[Finding]:
    algorithm = step.new.path if step.algorithm in step.after.algorithms else None
    return single_file.split(agent, algorithm, str(step.source.release), step.source.release.commit)
