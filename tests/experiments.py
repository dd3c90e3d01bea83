"""The interrupted experiments in fixtures/experiments, and plain readers of Tune's files."""

import json
import tarfile

from conftest import FIXTURES

from rlckpt.agent.layouts import tune_json
from rlckpt.formats.pickle_reader import read_pickle


def unpacked(fixture, folder):
    """`unpacked("2.5.1-grid", tmp_path)` gives a copy of that experiment, free to damage."""
    with tarfile.open(FIXTURES / f"experiments/{fixture}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / fixture.partition("-")[2]


def state_file(experiment):
    return max(experiment.glob("experiment_state-*.json"))


def trials(experiment):
    """Each as one dict, with its pickles as graph values."""
    state = json.loads(state_file(experiment).read_bytes())
    found = [
        tune_json.decode(trial) | tune_json.decode(progress)
        for trial, progress in state["trial_data"]
    ]
    return sorted(found, key=lambda trial: trial["trial_id"])


def pickled(experiment, pattern):
    return read_pickle(max(experiment.glob(pattern)).read_bytes()).value


def trial_folder(experiment, number):
    (folder,) = experiment.glob(f"*_{number:05}_{number}_*")
    return folder
