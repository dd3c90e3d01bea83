"""Judge the stored keys that Ray ignores: a fault if it once read them, else the user's own."""

from __future__ import annotations

from packaging.version import Version

from rlckpt.formats.values import same
from rlckpt.releases import Release, minors
from rlckpt.rules import DEPRECATED
from rlckpt.rules.step import facts_of
from rlckpt.verify.child import Reply
from rlckpt.verify.probe.differences import some


def with_stale_keys(
    reply: Reply, algorithm: str | None, release: Release, origin: Version | None
) -> Reply:
    """`origin` wrote the agent that was migrated. A key that it ignored too has lost nothing."""
    places: dict[str, str] = {}
    for place, keys in reply.get("unread", {}).items():
        places = {**dict.fromkeys(keys, place), **places}
    stale = {
        key: last
        for key in places
        if (last := _last_reader(key, algorithm, release)) and not _is_before(last, origin)
    }
    problems = [
        f"{places[key]} holds {key}, which Ray ignores: {last.minor} last read it"
        for key, last in stale.items()
    ]
    others = ", ".join(some([key for key in places if key not in stale]))
    notes = [f"settings that Ray itself does not know: {others}"] if others else []
    return {
        **reply,
        "problems": reply.get("problems", []) + some(problems),
        "notes": reply.get("notes", []) + notes,
    }


def _is_before(release: Release, other: Version | None) -> bool:
    return other is not None and release.version.release[:2] < other.release[:2]


def _last_reader(key: str, algorithm: str | None, target: Release) -> Release | None:
    for release in reversed([each for each in minors() if each.minor != target.minor]):
        facts = facts_of(release, algorithm) if release < target else None
        if facts and key in facts.facts["defaults"] and not same(facts.default(key), DEPRECATED):
            return release
    return None
