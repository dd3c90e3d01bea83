"""The way of one agent from its release to the target."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.guests import stray_part, take_guests
from rlckpt.errors import RlckptError, UnsupportedError
from rlckpt.findings import Finding, Kind
from rlckpt.releases import Release, resolve
from rlckpt.rules import Platform, Rule, Step, run
from rlckpt.store.storage import Location
from rlckpt.upgrade import closing, libraries, python
from rlckpt.upgrade.overrides import CPU, set_rules
from rlckpt.upgrade.port.binding import examining
from rlckpt.upgrade.registry import NEW_STACK_FORM, hops, mends, migration_to, standing_rules
from rlckpt.upgrade.seating import SEAT_MODULES
from rlckpt.upgrade.source import Source, identify

if TYPE_CHECKING:
    from rlckpt.upgrade.plan import Options


class Journey:
    """One agent on its way. It stops at a blocker, as later steps count on earlier ones."""

    def __init__(self, agent: Agent, step: Step, options: Options) -> None:
        self.agent, self.step, self.options = agent, step, options
        self.findings: list[Finding] = []
        self.is_stuck = False
        self._finishing: list[Rule] = []

    # The stages, in their order

    def open(self) -> None:
        self.run(closing.OPENING)
        self.level_guests()

    def cross_to_target(self) -> None:
        if _converts(self.agent, self.options, self.step.after):
            self._finishing.append(self.cross_to_new_stack())
        else:
            self.cross(self.step.before, self.step.after)

    def settle(self) -> None:
        """What the user asked for, and what the target's Python and libraries need."""
        binding = [examining(self.options.project)]
        code = python.steps(self.options.replace, self.options.replace_may_miss, binding)
        first = [SEAT_MODULES, *self.asked(), *standing_rules()]
        self.run([*first, *code, *self._finishing, *libraries.STEPS])

    def close(self) -> None:
        self.mend()
        self.run(closing.FIT_TO_TARGET)

    # Their parts

    def asked(self) -> list[Rule]:
        rules: list[Rule] = [*set_rules(self.options.settings)]
        if self.options.cpu:
            rules.append(CPU)
        return rules

    def run(
        self, rules: Iterable[Rule], step: Step | None = None, release: str | None = None
    ) -> None:
        if not self.is_stuck and (found := run(rules, self.agent, step or self.step, release)):
            self.findings += found
            self.is_stuck = has_blocker(found)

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
        if stray := stray_part(self.agent):
            folder, release = stray
            raise UnsupportedError(
                f"{self.agent.root} is from Ray {self.agent.stated_release}, "
                f"but its {folder} is from Ray {release}",
                hint="migrate both checkpoints to one release, and then copy that folder",
            )
        if not (guests := take_guests(self.agent)):
            return
        whole, sources = self.step, [identify(guest.agent.raw) for guest in guests]
        releases = [whole.before, *(each.platform.release for each in sources)]
        for guest, own in zip(guests, sources, strict=True):
            require_onward(guest.agent.root, own, whole.target)
            step = replace(whole, source=own.platform, algorithm=own.algorithm)
            alone = Journey(guest.agent, step, self.options)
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

    def cross_to_new_stack(self) -> Rule:
        """Convert on the way. Returns the rule that finishes the job, for the target's Python.

        Components are written in one form only, that of `NEW_STACK_FORM`. The config comes from
        the source if that is later. So the turn is at whichever of the two is later.
        """
        from rlckpt.upgrade.new_stack import Conversion

        options = self.options
        conversion = Conversion(options.settings, options.replace, options.modules)
        whole, form = self.step, resolve(NEW_STACK_FORM)
        turn = max(whole.before, form)
        self.run([conversion.read])
        self.cross(whole.before, turn)

        count = len(self.findings)
        self.run([conversion.write], replace(whole, before=turn, after=turn))
        earlier, written = self.findings[:count], self.findings[count:]
        self.findings = [
            *(conversion.still_true(earlier, written) if written else earlier),
            *written,
        ]

        # The new components catch up with a later source's config. That is no news.
        count = len(self.findings)
        self.cross(form, turn)
        self.findings[count:] = [each for each in self.findings[count:] if each.blocks]

        self.cross(turn, whole.after)
        self.step = replace(whole, before=min(whole.before, form))
        return conversion.finish


def require_onward(root: Location, source: Source, target: Platform) -> None:
    release = source.platform.release
    if target.release.version.release[:2] < release.version.release[:2]:
        raise UnsupportedError(
            f"{root} is from Ray {source.ray}, and cannot go back to {target.release}",
            hint=f"migrate --to {release.minor} or later",
        )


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


def has_blocker(findings: list[Finding]) -> bool:
    return Kind.BLOCKER in [finding.kind for finding in findings]
