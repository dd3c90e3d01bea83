"""Where Tune's state says that its experiment is (train/_internal/storage.py).

Tune corrects only some of these when it restores. Left as they were, samples that have not started
would be written to the original, and `num_to_keep` would delete the original's checkpoints.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from rlckpt.formats.graph import Call, Global, attributes, dig
from rlckpt.formats.shapes import require_shape
from rlckpt.formats.values import show
from rlckpt.store.storage import Location

LOCAL_FILESYSTEM = Call(Global("pyarrow.fs", "LocalFileSystem"))
_MODULE = "ray.train._internal.storage"
_LOCAL_CACHE = "storage_local_path"
_CONTEXT = {"current_checkpoint_index": int, "sync_config": Call}


@dataclass(frozen=True)
class Place:
    """An experiment's folder, as pyarrow names it."""

    location: Location
    stored: Any = None
    """The filesystem that the experiment was saved with."""
    stored_parent: str = ""

    @property
    def path(self) -> str:
        where = self.location
        return where.as_posix() if isinstance(where, Path) else where.url.partition("://")[2]

    @property
    def parent(self) -> str:
        return self.path.rpartition("/")[0] or "/"

    @property
    def uri(self) -> str:
        """What Tune is given. Only from 15 on does pyarrow take an endpoint from a variable."""
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if not (endpoint and str(self.location).startswith("s3://")):
            return str(self.location)
        scheme, _, host = endpoint.rstrip("/").rpartition("://")
        query = urlencode({"endpoint_override": host, "scheme": scheme or "https"})
        return f"{self.location}?{query}"

    @property
    def uri_above(self) -> str:
        return Place(self.location.parent).uri

    @cached_property
    def filesystem(self) -> Any:
        """Made by public names alone: how a filesystem pickles itself differs between pyarrows."""
        if isinstance(self.location, Path):
            return LOCAL_FILESYSTEM
        if self._stored_one_serves(str(self.location).partition(":")[0]):
            return self.stored
        opened = Call(Global(_MODULE, "get_fs_and_path"), (self.uri,))
        return Call(Global("operator", "getitem"), (opened, 0))

    def _stored_one_serves(self, scheme: str) -> bool:
        """It may hold the user's endpoint and options, or else the region of its own bucket."""
        kind = show(getattr(self.stored, "func", None))
        if "PyFileSystem" in kind:
            return True
        same_bucket = self.stored_parent.partition("/")[0] == self.path.partition("/")[0]
        reaches = same_bucket or dig(getattr(self.stored, "args", ()), 0, "endpoint_override")
        return bool(reaches) and ("S3" if scheme == "s3" else "Gcs") in kind


def require_storage(node: Any) -> None:
    require_shape(node, _CONTEXT, "a storage context of Tune's")


class Storage:
    """A StorageContext. While it is being migrated, it has no filesystem."""

    def __init__(self, node: Call) -> None:
        require_storage(node)
        self.node, self._fields = node, attributes(node)

    @classmethod
    def new(cls, sync_config: Any, trial_folder: str | None, next_checkpoint: int) -> Storage:
        """As Ray 2.7 makes one."""
        fields = {
            "custom_fs_provided": False,
            _LOCAL_CACHE: None,
            "storage_path": None,
            "trial_dir_name": trial_folder,
            "current_checkpoint_index": next_checkpoint,
            "sync_config": sync_config,
        }
        storage = cls(Call.instance(f"{_MODULE}.StorageContext", fields))
        storage.add_syncer()
        return storage

    @property
    def experiment_path(self) -> str:
        return f"{self._fields.get('storage_fs_path')}/{self._fields.get('experiment_dir_name')}"

    def moved_to(self, location: Location) -> Place:
        parent = str(self._fields.get("storage_fs_path", ""))
        return Place(location, self._fields.get("storage_filesystem"), parent)

    @property
    def is_tied_to_its_pyarrow(self) -> bool:
        """Up to pyarrow 15, a local filesystem is pickled by a method that is gone since."""
        made_by = show(getattr(self._fields.get("storage_filesystem"), "func", None))
        return "LocalFileSystem" in made_by and "_reconstruct" in made_by

    def add_syncer(self) -> None:
        options = attributes(self._fields["sync_config"])
        fields = {
            "sync_period": options.get("sync_period", 300),
            "sync_timeout": options.get("sync_timeout", 1800),
            "last_sync_up_time": float("-inf"),
            "last_sync_down_time": float("-inf"),
            "_sync_process": None,
            "_current_cmd": None,
        }
        self._fields["syncer"] = Call.instance(f"{_MODULE}._FilesystemSyncer", fields)

    def count_from_last_checkpoint(self) -> None:
        self._fields["current_checkpoint_index"] -= 1

    def stage_in_session(self, started: str) -> None:
        self._fields.pop(_LOCAL_CACHE, None)
        self._fields.pop("storage_path", None)
        self._fields["_timestamp"] = started
        self.add_syncer()

    def skip_to(self, number: int) -> None:
        """Let it write over no checkpoint below this number."""
        index = "current_checkpoint_index"
        self._fields[index] = max(self._fields[index], number)

    def detach(self) -> None:
        if self._fields.get("syncer"):
            self.add_syncer()
        if _LOCAL_CACHE in self._fields:
            self._fields[_LOCAL_CACHE] = None
        self._fields["storage_filesystem"] = None

    def attach(self, place: Place) -> None:
        fields = self._fields
        fields["storage_filesystem"] = place.filesystem
        fields["storage_fs_path"] = place.parent
        fields["experiment_dir_name"] = place.location.name
        attributes(fields.get("syncer"))["storage_filesystem"] = place.filesystem
        if "storage_path" in fields:
            fields["storage_path"] = str(place.location.parent)
        if _LOCAL_CACHE in fields:
            # A trial has to log where the Tune that resumes it will look, on whichever machine.
            fields[_LOCAL_CACHE] = Call(Global(_MODULE, "_get_defaults_results_dir"))
