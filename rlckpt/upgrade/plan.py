"""The one plan that inspect, check and migrate all show."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.validation import require_whole
from rlckpt.errors import RlckptError
from rlckpt.findings import ALTERING, Finding, Kind
from rlckpt.rules import Platform, Step, note
from rlckpt.store.storage import Location
from rlckpt.upgrade.edits import Edits
from rlckpt.upgrade.journey import Journey, has_blocker, require_onward
from rlckpt.upgrade.methods import MethodBehaviour, changed_methods
from rlckpt.upgrade.overrides import require_trainable
from rlckpt.upgrade.port.binding import UsersProject
from rlckpt.upgrade.source import Source, identify
from rlckpt.upgrade.target import has_ray, resolve_target

if TYPE_CHECKING:
    from rlckpt.upgrade.new_stack.own_module import OwnModules


@dataclass(frozen=True)
class Options:
    to: str | None = None
    python: str | None = None
    from_release: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    cpu: bool = False
    replace: Mapping[str, str] = field(default_factory=dict)
    accept: Collection[str] = ()
    stack: str | None = None
    modules: OwnModules | None = None
    replace_may_miss: bool = False
    """Whether a `replace` may match nothing, as in one of the many parts of an experiment."""
    edits: Edits = field(default_factory=Edits)
    project: UsersProject = field(default_factory=UsersProject, compare=False)

    @property
    def stays(self) -> bool:
        """An edit needs no target. With none to be found, it keeps the checkpoint's release."""
        return bool(self.edits) and self.to is None and not has_ray(self.python)


@dataclass(frozen=True)
class Plan:
    source: Source
    target: Platform
    findings: list[Finding]

    @property
    def blocked(self) -> bool:
        return any(finding.blocks for finding in self.findings)

    @property
    def stuck(self) -> bool:
        """Whether it stopped short of the target, as a loss does not make it."""
        return has_blocker(self.findings)

    @property
    def edits(self) -> bool:
        return any(finding.kind in ALTERING for finding in self.findings)


def plan(checkpoint: Checkpoint | Agent, options: Options, source: Source | None = None) -> Plan:
    """Migrate `checkpoint` in memory, and say what that took. Nothing is written."""
    agent = checkpoint if isinstance(checkpoint, Agent) else Agent(checkpoint)
    require_whole(agent)
    source = source or identify(agent.raw, options.from_release)
    start = source.platform
    target = target_of(agent.root, source, options)
    behaviour = MethodBehaviour(agent, start)

    step = Step(start.release, target.release, start, target, source.algorithm)
    journey = _journey(agent, step, options)
    journey.open()
    journey.cross_to_target()
    journey.settle()
    journey.close()

    findings = [each for each in journey.findings if not _is_mended(each, options.settings)]
    if not journey.is_stuck:
        _require_still_whole(agent)
        require_trainable(agent, options.settings)
        if agent.kind == "algorithm":
            findings += changed_methods(behaviour, MethodBehaviour(agent, target))
        findings += _idle_accepts(findings, options.accept)
    return Plan(source, target, [judged(finding, options.accept) for finding in findings])


def _journey(agent: Agent, step: Step, options: Options) -> Journey:
    if not options.edits:
        return Journey(agent, step, options)
    from rlckpt.upgrade.editing.journeys import EditedJourney

    return EditedJourney(agent, step, options)


def target_of(root: Location, source: Source, options: Options) -> Platform:
    to = str(source.platform.release) if options.stays else options.to
    target = resolve_target(source.platform, to, options.python)
    require_onward(root, source, target)
    return target


def _require_still_whole(agent: Agent) -> None:
    try:
        require_whole(agent, as_stored=False)
    except RlckptError as error:
        hint = "this is a fault of rlckpt's; please report it"
        raise RlckptError(f"rlckpt would write a broken checkpoint: {error}", hint) from error


def _is_mended(finding: Finding, settings: Mapping[str, Any]) -> bool:
    """A release's rules come before `--set`, so they do not see that their hint was followed."""
    name = finding.name
    is_followed = name in settings and (finding.hint or "").endswith(
        f"--set {name}={settings[name]}"
    )
    return is_followed and finding.kind is Kind.LOSS and not finding.edits


def _idle_accepts(findings: list[Finding], accepted: Collection[str]) -> Iterator[Finding]:
    losses = {finding.name for finding in findings if finding.kind is Kind.LOSS}
    for name in sorted(set(accepted) - losses):
        yield note(f"--accept {name} changes nothing", name="accept", why="no loss has that name")


def judged(finding: Finding, accepted: Collection[str]) -> Finding:
    is_accepted = finding.name in accepted and finding.kind is Kind.LOSS
    return replace(finding, accepted=True) if is_accepted else finding
