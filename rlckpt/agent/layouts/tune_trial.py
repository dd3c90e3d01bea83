"""One trial in Tune's state (tune/experiment/trial.py), in the form of any release from 2.5 on."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from rlckpt.agent.layouts import tune_json
from rlckpt.agent.layouts.tune_logs import Result
from rlckpt.agent.layouts.tune_placeholders import objects_behind
from rlckpt.agent.layouts.tune_storage import LOCAL_FILESYSTEM, Place, Storage, require_storage
from rlckpt.agent.search_space import Path, path_named
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call, Pickle, attributes, calls, mapping
from rlckpt.formats.shapes import require_shape

TrialText = list[str]
"""A trial as the state file holds it: JSON of the trial and, from Ray 2.7 on, of its progress."""

TRIAL = "a trial of Tune's"

_FIELDS = {
    **dict.fromkeys(("trial_id", "trainable_name", "status"), str),
    **dict.fromkeys(("relative_logdir?", "restore_path?"), (str, None)),
    "config": dict,
}
_SAVED = ({"metrics": object, "checkpoint?": {"path": str}}, None)
_MANAGER = {
    "_top_persisted_checkpoints?": [{"priority": [object], "tracked_checkpoint": _SAVED}],
    "_latest_persisted_checkpoint?": _SAVED,
    "_checkpoint_results?": [_SAVED],
    "_latest_checkpoint_result?": _SAVED,
}
_PROGRESS = {"checkpoint_manager": (_MANAGER, None)}
_IN_HEX = (
    *("results", "best_result", "param_config", "extra_arg", "_resources"),
    *("placement_group_factory", "_default_placement_group_factory"),
)
_FOLDER = re.compile(r'"relative_logdir": ("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-f]{4})*")')
_UNRESOLVED = "_Trial__unresolved_config"
_MISSING_SCORES = "_checkpoints_missing_score_logged"


@dataclass(frozen=True)
class SavedCheckpoint:
    """A checkpoint as Tune keeps track of it."""

    path: str
    """Where it was when Tune saved it."""
    result: Result

    @property
    def place(self) -> str:
        """Within the experiment: the folder of a trial, and its own. PBT lends them about."""
        return _place(self.path)


class StoredTrial:
    def __init__(self, text: TrialText, *, whole: bool = True) -> None:
        """Unless it is read `whole`, it only tells its folder, status and checkpoints."""
        self.parts = [tune_json.decode(part, unpickling=whole) for part in text]
        require_shape(self.parts[0] if text else None, _FIELDS, TRIAL)
        self.progress["checkpoint_manager"] = tune_json.unpickled(self.manager)
        require_shape(self.progress, _PROGRESS, TRIAL)
        for key in self.fields.keys() & _IN_HEX if whole else ():
            self.fields[key] = tune_json.from_hex(self.fields[key])
        if whole and self.fields.get("storage"):
            require_storage(self.fields["storage"])

    def text(self) -> TrialText:
        in_hex = {key: tune_json.to_hex(self.fields[key]) for key in _IN_HEX if key in self.fields}
        return [*map(tune_json.encode, [self.fields | in_hex, *self.parts[1:]])]

    @property
    def fields(self) -> dict[str, Any]:
        return self.parts[0]

    @property
    def progress(self) -> dict[str, Any]:
        return self.parts[-1]

    @property
    def manager(self) -> Any:
        return self.progress.get("checkpoint_manager")

    @property
    def id(self) -> str:
        return str(self.fields["trial_id"])

    @property
    def trainable(self) -> str:
        return str(self.fields["trainable_name"])

    def rename_trainable(self, name: str) -> None:
        self.fields["trainable_name"] = name

    @property
    def folder(self) -> str | None:
        """None until it has started."""
        name = self.fields.get("relative_logdir")
        return name if isinstance(name, str) else None

    @property
    def is_finished(self) -> bool:
        return bool(self.fields["status"] == "TERMINATED")

    @property
    def last_result(self) -> Result:
        return Result(mapping(self.progress.get("last_result", self.fields.get("_last_result"))))

    @property
    def checkpoints(self) -> list[SavedCheckpoint]:
        """Those that it keeps, from the worst to the best."""
        manager = attributes(self.manager)
        heap = [attributes(each) for each in manager.get("_top_persisted_checkpoints", ())]
        heap.sort(key=lambda each: [*map(scalar, each["priority"])])
        kept = manager.get("_checkpoint_results") or [each["tracked_checkpoint"] for each in heap]
        return [*filter(None, map(_saved, kept))]

    @property
    def latest_checkpoint(self) -> SavedCheckpoint | None:
        """The one that it would go on from."""
        manager = attributes(self.manager)
        return _saved(
            manager.get("_latest_checkpoint_result", manager.get("_latest_persisted_checkpoint"))
        )

    @property
    def storages(self) -> list[Storage]:
        return [Storage(node) for node in [self.fields.get("storage")] if node]

    @property
    def starting_point(self) -> str | None:
        """The checkpoint that `tune.run(restore=...)` gave it, while it has none of its own."""
        return None if self.latest_checkpoint else self.fields.get("restore_path")

    # Its config

    @property
    def config(self) -> dict[Any, Any]:
        return mapping(self.fields["config"])

    @property
    def objects(self) -> dict[str, Any]:
        """What its placeholders stand for."""
        return objects_behind(self.fields.get(_UNRESOLVED), self.config)

    @property
    def chosen(self) -> dict[Path, Any]:
        """The settings that the search chose for it."""
        named = mapping(self.fields.get("evaluated_params"))
        return {path_named(name, self.config): value for name, value in named.items()}

    def store_config(self, config: Any, unresolved: Any) -> None:
        self.fields["config"], self.fields[_UNRESOLVED] = config, unresolved

    def store_chosen(self, chosen: dict[Path, Any]) -> None:
        self.fields["evaluated_params"] = {
            "/".join(map(str, path)): value for path, value in chosen.items()
        }

    # Its results

    @property
    def results(self) -> list[Result]:
        """The last, and those of its checkpoints, each once."""
        saved = filter(None, [*self.checkpoints, self.latest_checkpoint])
        found = [self.last_result, *(each.result for each in saved)]
        return [*{id(each.entries): each for each in found}.values()]

    @property
    def stop(self) -> dict[str, Any]:
        return mapping(self.fields.get("stopping_criterion"))

    @property
    def statistics(self) -> list[dict[str, Any]]:
        """By metric. They decide which trial is the best."""
        return [mapping(self.progress.get(key)) for key in ("metric_analysis", "metric_n_steps")]

    def forget_error_file(self) -> None:
        """Tune then reports the error by its text."""
        self.progress["pickled_error_filename"] = None

    # Its place

    def keep_checkpoints(self, kept: list[SavedCheckpoint], latest: SavedCheckpoint | None) -> None:
        """In the form of Ray 2.7 and later."""
        # `num_to_keep` spares the latest only if it is the very same object.
        nodes = {each.place: _result_node(each) for each in filter(None, [latest, *kept])}
        manager = attributes(self.manager)
        manager["_checkpoint_results"] = [nodes[each.place] for each in kept]
        manager["_latest_checkpoint_result"] = latest and nodes[latest.place]

    def detach(self) -> None:
        for checkpoint in self._checkpoint_fields():
            checkpoint["filesystem"] = None
        for storage in self.storages:
            storage.detach()
        if "_restore_checkpoint_result" in self.fields:
            self.fields["_restore_checkpoint_result"] = None
        if _MISSING_SCORES in attributes(self.manager):
            attributes(self.manager)[_MISSING_SCORES] = set()

    def attach(self, place: Place) -> None:
        for checkpoint in self._checkpoint_fields():
            key = "path" if "path" in checkpoint else "dir_or_data"
            checkpoint[key] = f"{place.path}/{_place(checkpoint[key])}"
            checkpoint.update({"filesystem": place.filesystem} if key == "path" else {})
        for storage in self.storages:
            storage.attach(place)
        if (start := self.starting_point) and self.storages:
            result = _result_node(SavedCheckpoint(start, Result({})))
            result.state["checkpoint"].state["filesystem"] = LOCAL_FILESYSTEM
            self.fields["_restore_checkpoint_result"] = result

    def _checkpoint_fields(self) -> list[dict[str, Any]]:
        found = map(attributes, calls(self.manager))
        return [each for each in found if "_uuid" in each or each.get("dir_or_data")]


def pickles_of(text: TrialText) -> list[Pickle]:
    fields = tune_json.decode(text[0], unpickling=False)
    in_hex = [tune_json.read_hex(fields[key]) for key in _IN_HEX if key in fields]
    return [*in_hex, *(pickle for part in text for pickle in tune_json.pickles_in(part))]


def folder_of(text: TrialText) -> str | None:
    """As `StoredTrial.folder`, without reading the rest."""
    found = _FOLDER.search(text[0]) if text and isinstance(text[0], str) else None
    return str(json.loads(found[1])) if found else None


def _place(path: str) -> str:
    return "/".join(path.replace("\\", "/").rstrip("/").split("/")[-2:])


def _result_node(saved: SavedCheckpoint) -> Call:
    identity = Call.instance("uuid.UUID", {"int": uuid5(NAMESPACE_URL, saved.place).int})
    checkpoint = {"path": saved.path, "filesystem": None, "_uuid": identity}
    return Call.instance(
        "ray.train._internal.session._TrainingResult",
        {
            "checkpoint": Call.instance("ray.train.Checkpoint", checkpoint),
            "metrics": saved.result.entries,
        },
    )


def _saved(node: Call | None) -> SavedCheckpoint | None:
    held = attributes(node)
    path = attributes(held.get("checkpoint")).get("path", held.get("dir_or_data"))
    return SavedCheckpoint(path, Result(mapping(held["metrics"]))) if type(path) is str else None
