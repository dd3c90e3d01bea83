"""`tuner.pkl`: a Tuner as it was made (tune/impl/tuner_internal.py). `tune.run` writes none.

Tune saves no other state of a scheduler, so ASHA and PBT begin anew whenever they are restored.
"""

from __future__ import annotations

from typing import Any

from rlckpt.agent.layouts.tune_storage import Place
from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import attributes, dig, mapping

_TRAINABLE = "__trainable_name"
_FOLDERS = (
    "_experiment_checkpoint_dir",
    "_legacy_experiment_checkpoint_dir",
    "_local_experiment_dir",
)


class StoredTuner:
    def __init__(self, state: Any) -> None:
        self.fields = mapping(state)
        self.tuning = attributes(self.fields.get("_tune_config"))
        self.running = attributes(self.fields.get("_run_config"))
        if not (self.tuning and self.running):
            raise FormatError("it is not the state of a Tuner")

    @property
    def trainable(self) -> str:
        return str(self.fields.get(_TRAINABLE) or "")

    def rename_trainable(self, name: str) -> None:
        self.fields[_TRAINABLE] = name

    @property
    def stop(self) -> dict[str, Any]:
        stop = self.running.get("stop")
        return stop if isinstance(stop, dict) else {}

    @property
    def searcher(self) -> Any:
        return self.tuning.get("search_alg")

    def store_searcher(self, searcher: Any) -> None:
        self.tuning["search_alg"] = searcher

    @property
    def mutations(self) -> list[dict[Any, Any]]:
        """What PBT changes, and the bounds within which PB2 does."""
        scheduler = self.tuning.get("scheduler")
        keys = ("_hyperparam_mutations", "_hyperparam_bounds", "_hyperparam_bounds_flat")
        schedulers = (scheduler, dig(scheduler, "_base_scheduler"))
        return [found for each in schedulers for key in keys if (found := dig(each, key))]

    def accept_any_space(self) -> None:
        """Tune refuses a `param_space` with other keys, and each release changes a config's."""
        self.fields["__flattened_param_space_keys"] = None

    def detach(self) -> None:
        # A restore is given its own.
        self.running.update(
            {"storage_filesystem": None} if "storage_filesystem" in self.running else {}
        )
        for key in _FOLDERS:
            self.fields.pop(key, None)

    def attach(self, place: Place) -> None:
        self.running["name"] = place.location.name
        self.running["storage_path"] = str(place.location.parent)
