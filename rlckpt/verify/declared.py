"""What the migrations in a checkpoint's record say that they changed, or could not carry over."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlckpt.agent.journal import SETTINGS
from rlckpt.agent.layouts.policies import policy_id_in
from rlckpt.errors import RlckptError
from rlckpt.findings import Edit
from rlckpt.formats.blob import FormatError
from rlckpt.formats.shapes import require_shape
from rlckpt.formats.values import MASK
from rlckpt.releases import Release
from rlckpt.rules import DEPRECATED
from rlckpt.store.record import RECORD
from rlckpt.store.storage import Location

Migration = Mapping[str, Any]
_EDIT = {"subject": str, "key": str, "old": (str, None), "new": (str, None)}
_OPTIONS = {"set?": dict, "strip?": [str], "add_policy?": {"*": {"from": str, "digest": str}}}
_FINDING = {"kind": str, "name": str, "places?": [str], "edits?": [_EDIT]}
_OF_FORMAT_1 = {"old?": (str, None), "new?": (str, None)}
_MIGRATION = {"options?": _OPTIONS, "findings?": [_FINDING | _OF_FORMAT_1]}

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
    "runner-network": "acting network",
    "recurrent-training": "training",
    "unplayed-agents": "training",
}
# What goes with a loss that is tied to one policy, which was added with other surroundings.
_SURROUNDINGS = {
    "connectors": ("filter", "actions", "distribution_inputs", "values", "q_values"),
    "normalize_actions": ("actions",),
    "clip_actions": ("actions",),
}
# Notes of these names say that Ray did not store how to build a connector pipeline on its own.
_NO_LONE_PIPELINES = {"pipeline-pieces", "connector-options"}
# Ray works out `total_train_batch_size` from these. Only the user may mean to change it.
_BATCH_SIZES = {"train_batch_size", "train_batch_size_per_learner", "_train_batch_size_per_learner"}
_IN_ANY_DICT = "*."
# The new stack keeps the default id for a single agent, so a policy that many share gets this one.
_UNKNOWN = "…"
_GONE = {None, str(DEPRECATED)}
_SETTING_IN_TEXT = re.compile(r"\w*[._][\w.]*\w")


def require_sound(history: list[Migration], root: Location) -> None:
    """Other commands read little of a record. A proof counts on all of it."""
    try:
        require_shape(history, [_MIGRATION], "a migration")
    except FormatError as error:
        hint = "restore it, or migrate the original again"
        raise RlckptError(f"{root / RECORD} is damaged: {error}", hint) from error


class Loss(NamedTuple):
    name: str
    policy: str = ""
    """Empty if the record does not tie it to one policy."""


@dataclass(frozen=True)
class Declared:
    settings: frozenset[str] = frozenset()
    """The dotted keys that were given another value."""
    moved_names: frozenset[str] = frozenset()
    """The former dotted names of classes and functions. A setting may hold one as text."""
    changes: frozenset[str] = frozenset()
    """The names of the findings that edited something."""
    notes: frozenset[str] = frozenset()
    losses: tuple[Loss, ...] = ()
    """Those that the user accepted."""

    @classmethod
    def by(cls, migrations: Iterable[Migration]) -> Declared:
        settings: set[str] = set()
        moved: set[str] = set()
        changes: set[str] = set()
        notes: set[str] = set()
        losses: list[Loss] = []
        for migration in migrations:
            if _BATCH_SIZES & migration.get("options", {}).get("set", {}).keys():
                settings.add("total_train_batch_size")
            for finding in migration.get("findings", ()):
                name = str(finding.get("name"))
                (notes if finding.get("kind") == "note" else changes).add(name)
                edits = _edits(finding)
                settings.update(_changed_settings(edits, finding.get("kind") == "tidy"))
                moved.update(str(edit.old).strip("'") for edit in edits if edit.subject == "names")
                if finding.get("accepted"):
                    files = finding.get("places") or [""]
                    losses += (Loss(name, policy_id_in(str(file))) for file in files)
        return cls(
            frozenset(settings),
            frozenset(moved),
            frozenset(changes),
            frozenset(notes),
            tuple(losses),
        )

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
        owners |= {of for name, of in self.losses if of and part in _SURROUNDINGS.get(name, ())}
        return bool(owners) if policy is None else not owners.isdisjoint({"", policy})

    def changes_setting(self, path: str, renamed: Mapping[str, str]) -> bool:
        """Whether this dotted key, or a dict above it, was given another value under any name."""
        top, *below = path.split(".")
        # A property such as `model_config` reads what is stored as `_model_config`.
        names = {top, f"_{top}"}
        names |= {former for former, later in renamed.items() if later in names}
        depths = range(len(below) + 1)
        keys = [".".join([name, *below[:depth]]) for name in names for depth in depths]
        keys += [f"{_IN_ANY_DICT}{part}" for part in below]
        return not self.settings.isdisjoint(keys)

    @property
    def lacking(self) -> dict[str, Any]:
        """What the files are known to lack: the fields of the probe's `Lacking`."""
        return {
            "fresh_critics": [loss.policy for loss in self.losses if loss.name == "critic"],
            "no_lone_pipelines": bool(self.notes & _NO_LONE_PIPELINES),
            "fresh_optimizers": "fresh-optimizer" in self.notes or Loss("optimizer") in self.losses,
        }


def _edits(finding: Mapping[str, Any]) -> list[Edit]:
    if "edits" not in finding:
        return _edits_of_format_1(finding)
    return [Edit(it["subject"], it["key"], it["old"], it["new"]) for it in finding["edits"]]


def _edits_of_format_1(finding: Mapping[str, Any]) -> list[Edit]:
    """It held no edits. A finding was named after its setting, and spelled out any others."""
    old, new = finding.get("old"), finding.get("new")
    if finding.get("kind") == "note" or (old is not None and old == new):
        return []
    keys = [str(finding.get("name")), *_SETTING_IN_TEXT.findall(str(finding.get("summary")))]
    # It did not say in which dict a key stands. A plain word could be in too many.
    keys += [f"{_IN_ANY_DICT}{key}" for key in keys if "_" in key and "." not in key]
    return [Edit(SETTINGS, key, old, new or _UNKNOWN) for key in keys]


def _changed_settings(edits: list[Edit], is_tidying: bool) -> Iterator[str]:
    """A value that left one key for a new one was only renamed, and has to read the same."""
    edits = [edit for edit in edits if edit.subject == SETTINGS]
    left = {edit.old for edit in edits if edit.new in _GONE}
    came = {edit.new for edit in edits if edit.old in _GONE}
    for edit in edits:
        if edit.new in _GONE:
            is_changed = edit.old not in _GONE and edit.old not in came
        elif edit.old in _GONE:  # Tidying adds a key with the value that it had in effect.
            is_changed = edit.new not in left and not is_tidying
        else:  # The record does not tell one secret from another.
            is_changed = edit.old != edit.new or MASK in str(edit.new)
        if is_changed:
            yield edit.key
