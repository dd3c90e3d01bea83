"""docs/findings.md: each loss and blocker by name."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from rlckpt.findings import Kind
from rlckpt.releases import Release, minors
from rlckpt.rules import DropKey, Lose, Refuse, Rule
from rlckpt.upgrade.closing import FIT_TO_TARGET, OPENING
from rlckpt.upgrade.registry import mends, migration_to, standing_rules
from tools.reference.markdown import page, scope, sentence, table, targets
from tools.reference.yielded import ANY_SETTING, yielded

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

WORDS = Path(__file__).with_name("findings.toml")
_OF_RELEASES = "Changing Ray"
"""The section for what rules declare."""
_INTRODUCTION = """\
A **loss** is something that will not carry over. It stops a migration until you take its way
forward, or give `--accept NAME`. A **blocker** cannot be accepted. The report's own hint is fitted
to your checkpoint, and `--json` has each finding's `name`. An agent that is blocked can often
still be [exported](export.md)."""


class Entry(NamedTuple):
    name: str
    kind: Kind
    cause: str
    way_forward: str

    def cells(self) -> tuple[str, ...]:
        name = "a setting's name" if self.name == ANY_SETTING else f"`{self.name}`"
        return name, self.kind.value, self.cause, self.way_forward or "Accept it."


def findings_page() -> str:
    sections = _explained()
    _require_current({(each.kind, each.name) for entries in sections.values() for each in entries})
    sections[_OF_RELEASES] += _declared()
    blocks = ["# Losses and blockers", _INTRODUCTION]
    for title, entries in sections.items():
        entries.sort(key=lambda each: (each.name == ANY_SETTING, each.name.lstrip("_")))
        header = ("Name", "Kind", "Cause", "Way forward")
        blocks += [f"## {title}", table(header, (each.cells() for each in entries))]
    return page(*blocks)


def _explained() -> dict[str, list[Entry]]:
    return {
        title: [
            Entry(name, Kind(kind), cause, way_forward)
            for kind, entries in kinds.items()
            for name, (cause, way_forward) in entries.items()
        ]
        for title, kinds in tomllib.loads(WORDS.read_text(encoding="utf-8")).items()
    }


def _require_current(explained: set[tuple[Kind, str]]) -> None:
    found = yielded()
    faults = [f"explain the {kind.value} {name}" for kind, name in sorted(found - explained)]
    faults += [f"remove the {kind.value} {name}" for kind, name in sorted(explained - found)]
    if faults:
        raise LookupError(f"in tools/reference/{WORDS.name}, {'; '.join(faults)}")


def _declared() -> Iterator[Entry]:
    """A rule that several releases share is given once."""
    shared: dict[tuple[Entry, str], list[Release]] = defaultdict(list)
    for release in minors()[1:]:
        for rule in migration_to(release):
            for entry in _entries(rule):
                shared[entry, scope(rule.trigger)].append(release)
    for (entry, only), releases in shared.items():
        yield _placed(entry, _spans(releases), only)
    for rule in [*OPENING, *standing_rules(), *mends(), *FIT_TO_TARGET]:
        for entry in _entries(rule):
            yield _placed(entry, targets(rule.trigger), scope(rule.trigger))


def _entries(rule: Rule) -> Iterator[Entry]:
    if isinstance(rule, Refuse | Lose):
        kind = Kind.BLOCKER if isinstance(rule, Refuse) else Kind.LOSS
        cause = f"{sentence(rule.summary)} {sentence(rule.why)}"
        yield Entry(rule.name, kind, cause, sentence(rule.hint or ""))
    elif isinstance(rule, DropKey) and rule.neutral is not None and not rule.ignored_on_load:
        cause = f"Your value can no longer be honoured. {sentence(rule.why)}"
        way_forward = sentence(f"{rule.hint}, and accept") if rule.hint else ""
        yield from (Entry(key, Kind.LOSS, cause, way_forward) for key in rule.keys)


def _placed(entry: Entry, releases: str, only: str) -> Entry:
    where = "Any Ray" if releases == "any" else f"Ray {releases}"
    return entry._replace(cause=f"**{where}**{f' ({only})' if only else ''}: {entry.cause}")


def _spans(releases: list[Release]) -> str:
    runs = [[*run] for is_in, run in groupby(minors(), releases.__contains__) if is_in]
    return ", ".join(" to ".join(dict.fromkeys([run[0].minor, run[-1].minor])) for run in runs)
