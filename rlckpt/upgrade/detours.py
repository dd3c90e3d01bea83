"""Hints that send the user to another release or API stack, tried before they are given.

A rule knows only its own release. The way that it points to may be blocked by another rule, whose
hint may point back.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding, Kind
from rlckpt.releases import minors
from rlckpt.upgrade.plan import Options, Plan, plan

_DETOUR = re.compile(r"--to (?P<to>\d+\.\d+|latest)|(?P<without>leave out )?--stack new")
_OR = re.compile(r"[,;] or ")


def with_tried_hints(planned: Plan, options: Options, reopen: Callable[[], Checkpoint]) -> Plan:
    """`reopen` gives the checkpoint as it is stored. It is called only for a blocked plan."""
    detours = _Detours(planned, options, reopen)
    findings = [detours.tried(each) if each.blocks else each for each in planned.findings]
    return replace(planned, findings=findings)


class _Detours:
    def __init__(self, planned: Plan, options: Options, reopen: Callable[[], Checkpoint]) -> None:
        self._planned, self._reopen = planned, reopen
        self._options = replace(options, to=options.to or planned.target.release.minor)
        self._obstacles: dict[tuple[str | None, str | None], list[Finding] | None] = {}

    def tried(self, finding: Finding) -> Finding:
        ways = _OR.split(finding.hint or "")
        open_ways = [way for way in ways if self._leads_on(way)]
        if open_ways == ways:
            return finding
        if not any(map(_DETOUR.search, open_ways)):
            open_ways.append(self._farthest())
        return replace(finding, hint="; or ".join(open_ways))

    def _leads_on(self, way: str) -> bool:
        if not (found := _DETOUR.search(way)):
            return True
        if found["to"]:
            return self._in_the_way(found["to"], self._options.stack) == []
        return self._in_the_way(self._options.to, None if found["without"] else "new") == []

    def _farthest(self) -> str:
        """The latest release before the target that it reaches on its own API stack."""
        source, target = self._planned.source.platform.release, self._planned.target.release
        between = [each.minor for each in minors() if source < each < target]
        between = [each for each in between if each not in (source.minor, target.minor)]
        while between:
            obstacles = self._in_the_way(minor := between.pop(), None)
            if obstacles == []:
                without = "leave out --stack new, and " * bool(self._options.stack)
                return f"{without}migrate --to {minor}, the last release that it reaches"
            # A change that blocks it blocks the way to every later release too.
            for each in obstacles or ():
                if each.release in between:
                    del between[between.index(each.release) :]
        return (
            f"stay on Ray {source.minor}, where rlckpt export PATH -o served.py gives its actions"
        )

    def _in_the_way(self, to: str | None, stack: str | None) -> list[Finding] | None:
        """The blockers that only send the user on again. None if there is no such plan."""
        if (to, stack) not in self._obstacles:
            try:
                findings = plan(self._reopen(), replace(self._options, to=to, stack=stack)).findings
            except RlckptError:
                self._obstacles[to, stack] = None
            else:
                blockers = (each for each in findings if each.kind is Kind.BLOCKER)
                self._obstacles[to, stack] = [each for each in blockers if _has_no_cure(each)]
        return self._obstacles[to, stack]


def _has_no_cure(blocker: Finding) -> bool:
    """Whether no option would lift it on this way."""
    return not re.search(r"--(replace|set|python|module)\b", blocker.hint or "")
