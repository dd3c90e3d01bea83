"""Tune's state as Ray 2.5 and 2.6 save it, and how each part of it becomes what 2.7 saves."""

from __future__ import annotations

from typing import Any

from rlckpt.agent.layouts.tune_folders import checkpoint_number
from rlckpt.agent.layouts.tune_search import SEARCH, Spec
from rlckpt.agent.layouts.tune_state import TRIALS, StateFile
from rlckpt.agent.layouts.tune_storage import Storage
from rlckpt.agent.layouts.tune_trial import TRIAL, StoredTrial
from rlckpt.formats.graph import Call
from rlckpt.formats.shapes import require_shape

_PROGRESS = {
    "start_time": "start_time",
    "num_failures": "num_failures",
    "error_filename": "error_filename",
    "pickled_error_filename": "pickled_error_filename",
    "_last_result": "last_result",
    "last_update_time": "last_result_time",
    "metric_analysis": "metric_analysis",
    "n_steps": "_n_steps",
    "metric_n_steps": "metric_n_steps",
}
_TRIAL = {**dict.fromkeys(_PROGRESS, object), "checkpoint_config": Call, "sync_config": Call}
_GONE = (
    *("_orig_experiment_path", "_orig_experiment_dir_name", "experiment_dir_name"),
    *("_local_experiment_path", "_remote_experiment_path", "location", "runner", "last_debug"),
    *("saving_to", "restoring_from", "num_restore_failures", "best_result", "param_config"),
    *("checkpoint_manager", "_state_valid"),
)


def convert_trial(trial: StoredTrial) -> None:
    require_shape(trial.fields, _TRIAL, TRIAL)
    fields, kept, latest = trial.fields, trial.checkpoints, trial.latest_checkpoint
    progress: dict[str, Any] = {new: fields.pop(old) for old, new in _PROGRESS.items()}
    progress["checkpoint_manager"] = Call.instance(
        "ray.train._internal.checkpoint_manager._CheckpointManager",
        {"_checkpoint_config": fields.pop("checkpoint_config")},
    )
    for key in _GONE:
        fields.pop(key, None)
    # Folders were named by their iteration, and from now on are counted.
    numbers = [checkpoint_number(each.place) or 0 for each in filter(None, [*kept, latest])]
    following = max(numbers, default=-1) + 1
    fields["storage"] = Storage.new(fields.pop("sync_config"), trial.folder, following).node
    trial.parts.append(progress)
    trial.keep_checkpoints(kept, latest)


def convert_spec(spec: Spec) -> None:
    require_shape(spec.fields, {"sync_config": Call}, SEARCH)
    spec.fields["storage"] = Storage.new(spec.fields["sync_config"], None, 0).node


def convert_state(state: StateFile) -> None:
    state.trials_key = TRIALS
    state.controller.pop("_chdir_to_trial_dir", None)
