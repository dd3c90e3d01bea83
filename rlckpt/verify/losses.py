"""What migrations told the user would not carry over, and what each such loss excuses."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rlckpt.formats.graph import dig
from rlckpt.releases import Release

# By the name of a loss: the part of the state, the answer or the ability that goes with it.
_PARTS = {
    "critic": "q_values",
    "optimizer": "optimizer",
    "optimizer-order": "optimizer",
    "filter-statistics": "filter",
    "frozen-filter": "filter",
    "replay-buffer": "replay",
    "recurrent-training": "training",
}
# Notes of these names say that Ray did not store how to build a connector pipeline on its own.
_NO_LONE_PIPELINES = ("pipeline-pieces", "connector-options")
_POLICY_FILE = re.compile(r"policies/(.+)/policy_state\.\w+")


class Loss(NamedTuple):
    name: str
    policy: str = ""
    """Empty if the record does not tie it to one policy."""

    @property
    def part(self) -> str | None:
        return _PARTS.get(self.name)


def findings_of(migrations: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    return (each for migration in migrations for each in migration.get("findings", ()))


def declared(migrations: list[dict[str, Any]]) -> dict[str, Any]:
    """What the load step has to know of them: the fields of the probe's `Declared`."""
    notes = (each.get("name") for each in findings_of(migrations) if each.get("kind") == "note")
    return {
        "fresh_critics": [loss.policy for loss in accepted(migrations) if loss.name == "critic"],
        "no_lone_pipelines": any(name in _NO_LONE_PIPELINES for name in notes),
    }


def gives_up_training(migrations: list[dict[str, Any]], release: Release) -> bool:
    """Such a loss is a fault of one release, so it does not follow the agent to the next."""
    to_this_release = (
        each
        for each in migrations
        if str(dig(each, "target", "ray")).startswith(f"{release.minor}.")
    )
    return any(loss.part == "training" for loss in accepted(to_this_release))


def accepted(migrations: Iterable[dict[str, Any]]) -> tuple[Loss, ...]:
    return tuple(
        Loss(
            str(finding.get("name")),
            file[1] if (file := _POLICY_FILE.fullmatch(str(place))) else "",
        )
        for finding in findings_of(migrations)
        if finding.get("accepted")
        for place in finding.get("places") or [""]
    )
