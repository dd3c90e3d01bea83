"""Which of a release's changes no rule accounts for."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from rlckpt.releases import Release, known
from rlckpt.rules import Refuse, Rule
from tools.facts.changes import Change, between

NEEDS_NO_RULE = {
    "class added": "no older checkpoint names it",
    "algorithm added": "no older checkpoint holds it",
    "algorithm gone": "every plan refuses it, and names the last release that runs it",
}

# The other classes of Ray's run clusters, trials and training jobs, and no agent stores them.
# Should one do so, the plan blocks it, as it does any name that the target lacks.
STORABLE = (
    "ray.rllib.*",
    "ray.cloudpickle.*",
    "ray.tune.sample.*",
    "ray.tune.search.sample.*",
    "ray.tune.*.PlacementGroupFactory",
)


def changes_in(release: Release) -> list[Change]:
    """What a minor release changed, counting from and to any patch."""
    after = [each for each in known() if each.minor == release.minor]
    earlier = [each for each in known() if each < after[0]]
    before = [each for each in earlier if each.minor == earlier[-1].minor]
    found = (change for old in before for new in after for change in between(old, new))
    return list(dict.fromkeys(found))


def unaccounted(changes: Iterable[Change], rules: Iterable[Rule]) -> list[Change]:
    rules = list(rules)
    return [change for change in changes if _needs_rule(change) and not _is_covered(change, rules)]


def _needs_rule(change: Change) -> bool:
    if change.kind == "class gone":
        return _matches(change.name, STORABLE)
    return change.kind not in NEEDS_NO_RULE


def _is_covered(change: Change, rules: list[Rule]) -> bool:
    covering = [rule for rule in rules if _covers(rule, change)]
    if change.kind == "class gone":
        return bool(covering)
    # A rule that is narrowed to some algorithms leaves the others open.
    reached = {name for rule in covering for name in rule.trigger.algorithms}
    is_general = any(not rule.trigger.algorithms for rule in covering)
    return is_general or (bool(change.algorithms) and reached >= set(change.algorithms))


def _covers(rule: Rule, change: Change) -> bool:
    if change.kind == "stack gone":
        refuses = isinstance(rule, Refuse) and change.name in rule.trigger.stacks
        return refuses or f"{change.name}-stack" in rule.covers
    return _matches(change.name, rule.covers)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern.replace(":", ".")) for pattern in patterns)
