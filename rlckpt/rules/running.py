"""Apply rules to an agent, and turn the edits that they make into findings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.journal import change
from rlckpt.errors import RlckptError
from rlckpt.findings import ALTERING, Edit, Finding, Kind, shared_finding
from rlckpt.formats.blob import FormatError
from rlckpt.rules.rule import Migration, Rule
from rlckpt.rules.step import Step

_Claim = tuple[Finding, list[tuple[str, Edit]]]


def run(
    rules: Iterable[Rule], agent: Agent, step: Step, release: str | None = None
) -> list[Finding]:
    """Apply rules in order. `release` is the one that they are the changes of."""
    migration = rules if isinstance(rules, Migration) else Migration(*rules)
    checkpoint, found = agent.raw, []
    checkpoint.close()
    checkpoint.journal.edits.clear()
    for rule in migration.admitted(step, agent.stack, agent.kind):
        if rule.trigger.name and not checkpoint.mentions(rule.trigger.name):
            continue
        try:
            claims = _claims(rule, agent, step)
        except FormatError as error:
            hint = "copy it again from where it was saved"
            raise RlckptError(f"{agent.root} is damaged: {error}", hint) from error
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise RlckptError(
                f"rlckpt failed on {agent.root}, at {rule.name} ({type(error).__name__}: {error})",
                hint="please report it, with what RLCKPT_DEBUG=1 prints; "
                f"if a Ray other than {step.source.release.minor} saved it, name that with --from",
            ) from error
        if claims:
            found += _merged(claims, rule, release)
        checkpoint.close()
    return found


def _claims(rule: Rule, agent: Agent, step: Step) -> list[_Claim]:
    """Each finding with its edits. A change that edited nothing and names no file is none."""
    journal, claims = agent.raw.journal, []
    for finding in rule.apply(agent, step):
        if journal.edits and finding.kind in ALTERING:
            claims.append((finding, journal.edits))
            journal.edits = []
        elif finding.places or finding.kind not in (Kind.CHANGE, Kind.TIDY):
            claims.append((finding, []))
    if journal.edits:
        claims.append((change(rule.describe()), journal.edits))
        journal.edits = []
    return claims


def _merged(claims: list[_Claim], rule: Rule, release: str | None) -> list[Finding]:
    """The same finding in many files becomes one."""
    merged: dict[tuple[Any, ...], tuple[dict[str, None], dict[int, Edit]]] = {}
    for each, made in claims:
        old, new = each.old, each.new
        if old is new is None and made and _is_one_value(made):
            old, new = made[0][1].old, made[-1][1].new
        key = each.kind, each.summary, each.name, each.why, old, new, each.hint, each.optional
        places, edits = merged.get(key) or merged.setdefault(key, ({}, {}))
        for place in each.places:
            places[place] = None
        for place, edit in made:
            places[place], edits[id(edit)] = None, edit
    return [
        shared_finding(
            *(kind, summary, name or rule.name, why or rule.why, tuple(places), old, new, hint),
            release=release,
            edits=tuple(edits.values()),
            optional=optional,
        )
        for (kind, summary, name, why, old, new, hint, optional), (places, edits) in merged.items()
    ]


def _is_one_value(made: list[tuple[str, Edit]]) -> bool:
    """Whether the same edit was made throughout, or one value went to another key."""
    first, last = made[0][1], made[-1][1]
    is_move = len(made) == 2 and first.old is not None and first.old == last.new
    return is_move or all(edit is first for _, edit in made)
