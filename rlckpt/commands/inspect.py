"""What a checkpoint is, what it needs, and what another Ray will do to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.validation import missing_files, require_whole
from rlckpt.agent.policy import Policy
from rlckpt.agent.secrets_in_code import display_source
from rlckpt.findings import Finding
from rlckpt.rules import Platform
from rlckpt.store.record import history_of
from rlckpt.store.storage import Location, PathLike
from rlckpt.upgrade.detours import with_tried_hints
from rlckpt.upgrade.needs import Need, needs
from rlckpt.upgrade.plan import Options, plan
from rlckpt.upgrade.port.binding import UsersProject
from rlckpt.upgrade.python import stored_code
from rlckpt.upgrade.python.stored import Names
from rlckpt.upgrade.settings import Setting, batch_size, changed_settings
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
    path: Location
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
    batch_size: str | None
    """The steps in one update, whichever settings decide that."""
    policies: list[PolicySummary]
    needs: list[Need]
    code: list[CarriedCode]
    settings: list[Setting]
    """Those that differ from the defaults of the Ray that saved it."""
    missing: list[str]
    target: Platform | None = None
    findings: list[Finding] | None = None
    script: str | None = None
    """The config as the builder calls of the target, if asked for."""

    @property
    def blocked(self) -> bool:
        return bool(self.missing) or any(finding.blocks for finding in self.findings or ())


def inspect(
    path: PathLike = ".",
    *,
    to: str | None = None,
    python: str | None = None,
    from_release: str | None = None,
    source: str | Path | None = None,
    show_secrets: bool = False,
    code: bool = False,
) -> InspectReport:
    """Describe a checkpoint without running any of it. With a target, plan its migration too."""
    agent = Agent.open(path)
    project, origin = UsersProject(source), identify(agent.raw, from_release)
    missing = missing_files(agent)
    if not missing or not (agent.configs or agent.policies):
        require_whole(agent)
    if origin.release is None and agent.config:
        # The only config in so old a checkpoint may be the defaults that a stored class refers to.
        agent.config.update(agent.params)
    report = InspectReport(
        path=agent.root,
        kind=agent.kind,
        size=sum(blob.size for blob in agent.raw.sources.values()),
        ray=origin.ray,
        ray_basis=origin.ray_basis,
        python=origin.python and "{}.{}".format(*origin.python),
        python_basis=origin.python_basis,
        migrated_from=Entries(next(iter(history_of(agent.raw)), None)).at("source", "ray"),
        algorithm=origin.algorithm,
        algorithm_class=stored_algorithm_name(agent),
        framework=agent.framework,
        stack=agent.stack,
        iteration=agent.iteration,
        env_steps=agent.env_steps,
        batch_size=batch_size(agent),
        policies=[_summary(policy) for policy in agent.policies],
        needs=needs(agent),
        code=_carried(agent, show_secrets),
        settings=changed_settings(agent, origin.nearest, origin.algorithm, show_secrets),
        missing=missing,
    )
    if to is None and python is None and not code:
        return report
    options = Options(to or (None if python else origin.ray), python, from_release, project=project)
    planned = plan(agent.raw, options, origin)
    planned = with_tried_hints(planned, options, lambda: Agent.open(agent.root).raw)
    report = replace(report, target=planned.target, findings=planned.findings)
    if code and not planned.stuck:
        from rlckpt.printed.script import builder_script

        report = replace(report, script=builder_script(agent, planned, show_secrets))
    return report


def _carried(agent: Agent, show_secrets: bool) -> list[CarriedCode]:
    names, found = Names(agent), []
    for code in stored_code(agent):
        source = code.source() if show_secrets else display_source(code, names.setting(code))
        found.append(CarriedCode(code.kind, code.name, code.place, source))
    return found


def _summary(policy: Policy) -> PolicySummary:
    spaces = (policy.observation_space, policy.action_space)
    observations, actions = (str(space) if space else None for space in spaces)
    parameters = sum(array.size for array in policy.weights.values())
    return PolicySummary(policy.id, policy.class_name, observations, actions, parameters)
