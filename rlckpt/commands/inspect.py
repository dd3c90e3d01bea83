"""What a checkpoint is, what it needs, and what another Ray will do to it."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from rlckpt.checkpoint import agent
from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.record import read_history
from rlckpt.commands.settings import Setting, changed_settings
from rlckpt.findings import Finding
from rlckpt.formats.graph import dig
from rlckpt.rules import Platform
from rlckpt.upgrade.needs import Need, needs
from rlckpt.upgrade.plan import Options, plan, require_whole
from rlckpt.upgrade.python import stored_code
from rlckpt.upgrade.source import identify, stored_algorithm_name


@dataclass(frozen=True)
class PolicySummary:
    id: str
    class_name: str | None
    observation_space: str | None
    action_space: str | None
    parameters: int


@dataclass(frozen=True)
class CarriedCode:
    """A function or class of the user's that the checkpoint holds by value."""

    kind: str
    name: str
    place: str
    source: str | None
    """Recovered from its bytecode, where that can be done."""


@dataclass(frozen=True)
class InspectReport:
    path: Path
    kind: str
    """`algorithm`, `policy` or `module`."""
    size: int
    ray: str
    ray_basis: str
    python: str | None
    python_basis: str
    migrated_from: str | None
    """The Ray that first saved it, if rlckpt has migrated it since."""
    algorithm: str | None
    algorithm_class: str | None
    framework: str
    stack: str
    iteration: int | None
    env_steps: int | None
    policies: list[PolicySummary]
    needs: list[Need]
    code: list[CarriedCode]
    settings: list[Setting]
    """Those that differ from the defaults of the Ray that saved it."""
    missing: list[str]
    target: Platform | None = None
    findings: list[Finding] | None = None

    @property
    def blocked(self) -> bool:
        return bool(self.missing) or any(finding.blocks for finding in self.findings or ())


def inspect(
    path: str | os.PathLike[str] = ".",
    *,
    to: str | None = None,
    python: str | None = None,
    from_release: str | None = None,
    show_secrets: bool = False,
) -> InspectReport:
    """Describe a checkpoint without running any of it. With a target, plan its migration too."""
    checkpoint = Checkpoint.open(path)
    source = identify(checkpoint, from_release)
    missing = agent.missing_files(checkpoint)
    if missing and not checkpoint.configs and not agent.policies(checkpoint):
        require_whole(checkpoint)
    report = InspectReport(
        path=checkpoint.root,
        kind=checkpoint.kind,
        size=sum(blob.size for blob in checkpoint.sources.values()),
        ray=source.ray,
        ray_basis=source.ray_basis,
        python=source.python and "{}.{}".format(*source.python),
        python_basis=source.python_basis,
        migrated_from=dig(read_history(checkpoint.root), 0, "source", "ray"),
        algorithm=source.algorithm,
        algorithm_class=stored_algorithm_name(checkpoint),
        framework=agent.framework(checkpoint),
        stack=agent.stack(checkpoint),
        iteration=agent.iteration(checkpoint),
        env_steps=agent.env_steps(checkpoint),
        policies=[_summary(policy) for policy in agent.policies(checkpoint)],
        needs=needs(checkpoint),
        code=[
            CarriedCode(each.kind, each.name, each.place, each.source())
            for each in stored_code(checkpoint)
        ],
        settings=changed_settings(checkpoint, source, show_secrets),
        missing=missing,
    )
    if to is None and python is None:
        return report
    planned = plan(checkpoint, Options(to, python), source)
    return replace(report, target=planned.target, findings=planned.findings)


def _summary(policy: agent.Policy) -> PolicySummary:
    spaces = (policy.observation_space, policy.action_space)
    observations, actions = (str(space) if space else None for space in spaces)
    parameters = sum(array.size for array in policy.weights.values())
    return PolicySummary(policy.id, policy.class_name, observations, actions, parameters)
