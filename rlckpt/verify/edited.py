"""The original as it would read after the edits that the user asked for. All else must match."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rlckpt.agent.layouts.roster import OVERRIDES, POLICIES, SEATS
from rlckpt.agent.settings import DEFAULT_POLICY
from rlckpt.verify.child import Reply
from rlckpt.verify.state_differences import Examination

_SHARED_POLICY = "shared_policy"
_SECTIONS = {"optimizer": "optimizer/", "replay-buffer": "replay/"}


@dataclass
class Edited:
    """What one migration's record says."""

    names: dict[str, str | None] = field(default_factory=dict)
    """By a policy's id, its new one, or None if it was dropped."""
    added: set[str] = field(default_factory=set)
    heirs: dict[str, str] = field(default_factory=dict)
    """Who plays in the place of a dropped policy."""
    has_new_mapping: bool = False
    stripped: list[str] = field(default_factory=list)

    @classmethod
    def by(cls, migration: Mapping[str, Any]) -> Edited:
        edited = cls(stripped=migration.get("options", {}).get("strip", []))
        findings = migration.get("findings", ())
        for edit in (edit for finding in findings for edit in finding.get("edits", ())):
            edited._note(edit["subject"], edit["old"], edit["new"])
        if any(f.get("name") == "shared-policy" and f.get("kind") != "note" for f in findings):
            edited._share()
        return edited

    def _share(self) -> None:
        """A conversion renames the one policy that is left, whatever its id was at first."""
        kept = {old: new and _SHARED_POLICY for old, new in self.names.items()}
        self.names = {DEFAULT_POLICY: _SHARED_POLICY, **kept}
        self.heirs = dict.fromkeys(self.heirs, _SHARED_POLICY)

    def _note(self, subject: str, old: str | None, new: str) -> None:
        if subject == POLICIES and old is None:
            self.added.add(new)
        elif subject == POLICIES and old is not None:
            self.names[old] = new
        elif subject == SEATS and old is None:
            self.has_new_mapping = True
        elif subject == SEATS and old is not None:
            self.heirs[old] = new

    @property
    def plays_otherwise(self) -> bool:
        return bool(self.added or self.has_new_mapping or None in self.names.values())

    def applied_to(self, original: Examination) -> Examination:
        """An added policy is left out, like the one whose place it took."""
        if "answers" not in original or self == Edited():
            return original
        answers, later = original["answers"], self._later_ids(original["answers"]["policies"])
        seats = {**{old: new for old, new in self.names.items() if new}, **self.heirs}
        agents = [
            [agent, [seats.get(each, each) for each in chosen]]
            for agent, chosen in answers["agents"]
        ]
        policies = _by_later_ids(answers["policies"], later)
        edited = {**original, "answers": {**answers, "policies": policies, "agents": agents}}
        return edited | self._state_of(original, later) if "state" in original else edited

    def with_later_ids(self, played: Reply) -> Reply:
        """The original's episodes. Returns go by policy, and actions by `agent/policy`."""

        def seat(name: str) -> str:
            agent, _, policy = name.rpartition("/")
            return f"{agent}/{self.names.get(policy, policy)}"

        episodes = [
            {
                **each,
                "returns": _by_later_ids(each["returns"], self.names),
                "actions": [{seat(key): step[key] for key in step} for step in each["actions"]],
            }
            for each in played.get("episodes", ())
        ]
        return {**played, "episodes": episodes} if episodes else played

    def _later_ids(self, ids: Iterable[str]) -> dict[str, str | None]:
        later = {old: self.names.get(old, old) for old in (*ids, *self.names)}
        return {old: None if new in self.added else new for old, new in later.items()}

    def _state_of(self, original: Examination, later: Mapping[str, str | None]) -> Examination:
        gone = [_SECTIONS[part] for part in self.stripped if part in _SECTIONS]
        if not any(later.values()):  # A lone module's filter has been replaced with it.
            gone.append("filter/")
        names = {name: _later_name(name, later) for name in original["state"]}
        settings = _by_later_ids(original["settings"], later)
        if "" in settings:
            settings[""] = self._settings_of(settings[""], later)
        return {
            "state": {
                new: original["state"][old]
                for old, new in names.items()
                if new and not new.startswith(tuple(gone))
            },
            "moments": {} if "optimizer" in self.stripped else original["moments"],
            "settings": settings,
            "orders": _by_later_ids(original["orders"], later),
        }

    def _settings_of(self, settings: dict[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
        settings = dict(settings)
        if isinstance(trained := settings.get("policies_to_train"), list):
            ids = (later.get(each, each) for each in trained)
            settings["policies_to_train"] = sorted(filter(None, ids))
        if isinstance(overrides := settings.get(OVERRIDES), dict):
            settings[OVERRIDES] = _by_later_ids(overrides, later)
        return settings


def _added_by(edits: list[Edited]) -> set[str]:
    """By the ids that they have in the end."""
    added: set[str] = set()
    for each in edits:
        added = {new for old in added if (new := each.names.get(old, old))} | each.added
    return added


def comparable(original: Examination, migrated: Examination, edits: list[Edited]) -> Examination:
    """The migrated agent without what the original cannot judge: added policies, a new mapping."""
    seen = Edited(added=_added_by(edits)).applied_to(migrated)
    if any(each.has_new_mapping for each in edits):
        # It may choose any policy that there is, for each agent that the former one knew.
        ids, asked = migrated["answers"]["policies"].keys(), migrated["answers"]["agents"]
        agents = [
            [agent, before if ids >= {*after} or before[0].startswith("raises ") else ["none"]]
            for (agent, before), (_, after) in zip(original["answers"]["agents"], asked)  # noqa: B905
        ]
        seen = {**seen, "answers": {**seen["answers"], "agents": agents}}
    return seen


def _by_later_ids(parts: Mapping[str, Any], later: Mapping[str, str | None]) -> dict[str, Any]:
    ids = {old: later.get(old, old) for old in parts}
    return {new: parts[old] for old, new in ids.items() if new is not None}


def _later_name(name: str, later: Mapping[str, str | None]) -> str | None:
    """Of a piece of state. An id follows the section, `learners`, or a metric that is by module."""
    parts = name.split("/")
    if parts[0] == "optimizer" and parts[1] not in later:  # The learner's: ID_ROLE.
        owner = max((old for old in later if parts[1].startswith(f"{old}_")), key=len, default="")
        new = later.get(owner, owner)
        return None if new is None else f"optimizer/{new}{name.removeprefix(f'optimizer/{owner}')}"
    for at, before in enumerate(parts[:-1], start=1):
        if parts[at] in later and (at == 1 or before == "learners" or "module" in before):
            new = later[parts[at]]
            return new and "/".join([*parts[:at], new, *parts[at + 1 :]])
    return name
