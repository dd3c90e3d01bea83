"""The one plan that inspect, check and migrate all show."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.guests import take_guests
from rlckpt.agent.layouts.validation import require_whole
from rlckpt.errors import RlckptError, UnsupportedError
from rlckpt.findings import ALTERING, Finding, Kind
from rlckpt.releases import Release, resolve
from rlckpt.rules import Platform, Rule, Step, note, run
from rlckpt.store.storage import Location
from rlckpt.upgrade import closing, libraries, python
from rlckpt.upgrade.methods import MethodBehaviour, changed_methods
from rlckpt.upgrade.overrides import CPU, set_rules
from rlckpt.upgrade.registry import NEW_STACK_FORM, hops, mends, migration_to, standing_rules
from rlckpt.upgrade.source import Source, identify
from rlckpt.upgrade.target import resolve_target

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
        return _stuck(self.findings)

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

    journey = _Journey(agent, Step(start.release, target.release, start, target, source.algorithm))
    journey.run(closing.OPENING)
    journey.level_guests()
    finishing = []
    if _converts(agent, options, target.release):
        finishing.append(journey.cross_to_new_stack(options))
    else:
        journey.cross(journey.step.before, target.release)
    asked: list[Rule] = [*set_rules(options.settings)]
    if options.cpu:
        asked.append(CPU)
    journey.run(
        [
            *asked,
            *standing_rules(),
            *python.steps(options.replace, options.replace_may_miss),
            *finishing,
            *libraries.STEPS,
        ]
    )
    journey.mend()
    journey.run(closing.FIT_TO_TARGET)

    findings = journey.findings
    if not journey.is_stuck:
        _require_still_whole(agent)
        if agent.kind == "algorithm":
            findings += changed_methods(behaviour, MethodBehaviour(agent, target))
        findings += _idle_accepts(findings, options.accept)
    return Plan(source, target, [judged(finding, options.accept) for finding in findings])


class _Journey:
    """One agent on its way. It stops at a blocker, as later steps count on earlier ones."""

    def __init__(self, agent: Agent, step: Step) -> None:
        self.agent, self.step = agent, step
        self.findings: list[Finding] = []
        self.is_stuck = False

    def run(
        self, rules: Iterable[Rule], step: Step | None = None, release: str | None = None
    ) -> None:
        if not self.is_stuck and (found := run(rules, self.agent, step or self.step, release)):
            self.findings += found
            self.is_stuck = _stuck(found)

    def cross(self, first: Release, last: Release) -> None:
        whole = self.step
        for before, after in hops(first, last):
            hop = Step(before, after, whole.source, whole.target, whole.algorithm)
            self.run(migration_to(after), hop, after.minor)

    def mend(self) -> None:
        count = len(self.findings)
        self.run(mends())
        if not self.step.changes_ray:
            self.findings[count:] = [replace(each, optional=True) for each in self.findings[count:]]

    def level_guests(self) -> None:
        """Bring parts from several releases to the newest of those, each from its own."""
        if not (guests := take_guests(self.agent)):
            return
        whole, sources = self.step, [identify(guest.agent.raw) for guest in guests]
        releases = [whole.before, *(each.platform.release for each in sources)]
        for guest, own in zip(guests, sources, strict=True):
            _require_onward(guest.agent.root, own, whole.target)
            alone = _Journey(
                guest.agent, replace(whole, source=own.platform, algorithm=own.algorithm)
            )
            alone.cross(own.platform.release, max(releases))
            for each in alone.findings:
                places = tuple(guest.folder + place for place in each.places)
                self.findings.append(replace(each, places=places))
            self.is_stuck |= alone.is_stuck
        self.cross(whole.before, max(releases))
        for guest in guests:
            guest.put_back()
        # Stored code and library objects are still as old as the oldest part.
        oldest = replace(whole.source, release=min(releases))
        self.step = replace(whole, before=max(releases), source=oldest)

    def cross_to_new_stack(self, options: Options) -> Rule:
        """Convert on the way. Returns the rule that finishes the job, for the target's Python.

        Components are written in one form only, that of `NEW_STACK_FORM`. The config comes from
        the source if that is later. So the turn is at whichever of the two is later.
        """
        from rlckpt.upgrade.new_stack import Conversion

        conversion = Conversion(options.settings, options.replace, options.modules)
        whole, form = self.step, resolve(NEW_STACK_FORM)
        turn = max(whole.before, form)
        self.run([conversion.read])
        self.cross(whole.before, turn)

        count = len(self.findings)
        self.run([conversion.write], replace(whole, before=turn, after=turn))
        earlier, written = self.findings[:count], self.findings[count:]
        undone = conversion.undone(written) if written else set()
        self.findings = [f for f in earlier if f.kind is not Kind.NOTE or f.name not in undone]
        self.findings += written

        # The new components catch up with a later source's config. That is no news.
        count = len(self.findings)
        self.cross(form, turn)
        self.findings[count:] = [each for each in self.findings[count:] if each.blocks]

        self.cross(turn, whole.after)
        self.step = replace(whole, before=min(whole.before, form))
        return conversion.finish


def target_of(root: Location, source: Source, options: Options) -> Platform:
    target = resolve_target(source.platform, options.to, options.python)
    _require_onward(root, source, target)
    return target


def _require_onward(root: Location, source: Source, target: Platform) -> None:
    release = source.platform.release
    if target.release.version.release[:2] < release.version.release[:2]:
        raise UnsupportedError(
            f"{root} is from Ray {source.ray}, and cannot go back to {target.release}",
            hint=f"migrate --to {release.minor} or later",
        )


def _require_still_whole(agent: Agent) -> None:
    try:
        require_whole(agent, as_stored=False)
    except RlckptError as error:
        hint = "this is a fault of rlckpt's; please report it"
        raise RlckptError(f"rlckpt would write a broken checkpoint: {error}", hint) from error


def _idle_accepts(findings: list[Finding], accepted: Collection[str]) -> Iterator[Finding]:
    losses = {finding.name for finding in findings if finding.kind is Kind.LOSS}
    for name in sorted(set(accepted) - losses):
        yield note(f"--accept {name} changes nothing", name="accept", why="no loss has that name")


def _converts(agent: Agent, options: Options, target: Release) -> bool:
    if options.stack not in (None, "new"):
        raise RlckptError(f"there is no way to the stack {options.stack}", hint="--stack new")
    if options.stack is None or agent.stack == "new":
        return False
    if target < resolve(NEW_STACK_FORM):
        raise RlckptError(
            f"--stack new needs Ray {NEW_STACK_FORM} or later, not {target}", hint="--to latest"
        )
    return True


def _stuck(findings: list[Finding]) -> bool:
    return Kind.BLOCKER in [finding.kind for finding in findings]


def judged(finding: Finding, accepted: Collection[str]) -> Finding:
    is_accepted = finding.name in accepted and finding.kind is Kind.LOSS
    return replace(finding, accepted=True) if is_accepted else finding
