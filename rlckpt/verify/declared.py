"""What the migrations in a checkpoint's record say that they changed, or could not carry over."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlckpt.releases import Release

Migration = Mapping[str, Any]

# By the name of a loss: the part of the state, the answer or the ability that goes with it.
_PARTS = {
    "critic": "q_values",
    "optimizer": "optimizer",
    "optimizer-order": "optimizer",
    "filter-statistics": "filter",
    "frozen-filter": "filter",
    "replay-buffer": "replay",
    "lifetime-sums": "sum",
    "step-count": "steps",
    "greedy-actions": "defect",
    "recurrent-training": "training",
}
# Notes of these names say that Ray did not store how to build a connector pipeline on its own.
_NO_LONE_PIPELINES = {"pipeline-pieces", "connector-options"}
# Ray works out `total_train_batch_size` from these. Only the user may mean to change it.
_BATCH_SIZES = {"train_batch_size", "train_batch_size_per_learner", "_train_batch_size_per_learner"}
_POLICY_FILE = re.compile(r"policies/(.+)/policy_state\.\w+")
_SETTING_IN_TEXT = re.compile(r"\w*[._][\w.]*\w")


class Loss(NamedTuple):
    name: str
    policy: str = ""
    """Empty if the record does not tie it to one policy."""


@dataclass(frozen=True)
class Declared:
    settings: frozenset[str] = frozenset()
    """The dotted keys that were given another value."""
    changes: frozenset[str] = frozenset()
    """The names of the findings that edited something."""
    notes: frozenset[str] = frozenset()
    losses: tuple[Loss, ...] = ()
    """Those that the user accepted."""

    @classmethod
    def by(cls, migrations: Iterable[Migration]) -> Declared:
        settings: set[str] = set()
        changes: set[str] = set()
        notes: set[str] = set()
        losses: list[Loss] = []
        for migration in migrations:
            if _BATCH_SIZES & migration.get("options", {}).get("set", {}).keys():
                settings.add("total_train_batch_size")
            for finding in migration.get("findings", ()):
                name = str(finding.get("name"))
                (notes if finding.get("kind") == "note" else changes).add(name)
                settings.update(_changed_settings(finding))
                if finding.get("accepted"):
                    files = finding.get("places") or [""]
                    losses += (Loss(name, _policy_of(str(file))) for file in files)
        return cls(frozenset(settings), frozenset(changes), frozenset(notes), tuple(losses))

    @classmethod
    def for_release(cls, migrations: Iterable[Migration], release: Release) -> Declared:
        """A loss that is one release's fault does not follow the agent to the next."""
        prefix = f"{release.minor}."
        return cls.by(
            each for each in migrations if str(each.get("target", {}).get("ray")).startswith(prefix)
        )

    def gives_up(self, part: str, policy: str | None = None) -> bool:
        """Whether an accepted loss is of this part, and not of some other policy's alone."""
        owners = {loss.policy for loss in self.losses if _PARTS.get(loss.name) == part}
        return bool(owners) if policy is None else not owners.isdisjoint({"", policy})

    def changes_setting(self, path: str) -> bool:
        """Whether this dotted key, or a dict above it, was given another value."""
        return any(f"{path}.".startswith(f"{key}.") for key in self.settings)

    @property
    def lacking(self) -> dict[str, Any]:
        """What the files are known to lack: the fields of the probe's `Lacking`."""
        return {
            "fresh_critics": [loss.policy for loss in self.losses if loss.name == "critic"],
            "no_lone_pipelines": bool(self.notes & _NO_LONE_PIPELINES),
        }


def _policy_of(file: str) -> str:
    match = _POLICY_FILE.fullmatch(file)
    return match[1] if match else ""


def _changed_settings(finding: Mapping[str, Any]) -> list[str]:
    edits = finding["edits"] if "edits" in finding else _edits_of_format_1(finding)
    return [
        edit["key"]
        for edit in edits
        if edit["subject"] == "settings" and (edit["old"] is None or edit["old"] != edit["new"])
    ]


def _edits_of_format_1(finding: Mapping[str, Any]) -> list[dict[str, Any]]:
    """It held no edits. A finding was named after its setting, and spelled out any others."""
    if finding.get("kind") == "note":
        return []
    keys = [str(finding.get("name")), *_SETTING_IN_TEXT.findall(str(finding.get("summary")))]
    values = {"old": finding.get("old"), "new": finding.get("new")}
    return [{"subject": "settings", "key": key, **values} for key in keys]
