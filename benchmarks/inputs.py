"""The inputs of the benchmarks, grown from checkpoints that real Ray wrote."""

import os
import pickle
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.locate import find_all
from rlckpt.formats.arrays import Array, dtype_of
from rlckpt.formats.blob import Blob
from rlckpt.formats.graph import Call, dig
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.store.staging import write_files

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL = FIXTURES / "2.5.1/ppo-lstm"
POLICY = "policies/default_policy/policy_state.pkl"


def _save(checkpoint, folder):
    folder.mkdir(parents=True)
    write_files(checkpoint, folder)
    return folder


def store(folder, count):
    """Checkpoints of mixed releases, no two with the same bytes."""
    originals = [Checkpoint(root) for root in find_all(FIXTURES)]
    for number in range(count):
        checkpoint = originals[number % len(originals)]
        for config in checkpoint.configs:
            config["seed"] = number
        _save(checkpoint, folder / f"{number // 100}/{number}")
    return folder


def large_weights(folder, gigabytes):
    checkpoint, size = Checkpoint(SMALL), int(gigabytes * (1 << 30)) // 64
    (noise := folder.with_name("noise")).write_bytes(os.urandom(size + 64))
    for number in range(64):
        array = Array("<f4", (size // 4,), Blob.of(noise).slice(number, size))
        checkpoint[POLICY]["weights"][f"large.{number}"] = array.node()
    return _save(checkpoint, folder)


def many_policies(folder, count):
    checkpoint = Checkpoint(FIXTURES / "2.5.1/ppo-multi-agent")
    for name in [name for name in checkpoint.files if name.startswith("policies/guard/")]:
        for number in range(count):
            checkpoint.files[name.replace("guard", f"p{number}")] = checkpoint.sources[name]
    return _save(checkpoint, folder)


def replay_buffer(folder, steps):
    """Each step is a dict of small arrays, as the SampleBatch of a transition is."""
    checkpoint = Checkpoint(SMALL)
    row = np.zeros(4, "f4")
    stored = [{"obs": row.copy(), "new_obs": row.copy(), "rewards": 1.0} for _ in range(steps)]
    buffer = read_pickle(pickle.dumps({"_storage": stored}, 5), fold=["_storage"])
    checkpoint["algorithm_state.pkl"]["local_replay_buffer"] = buffer.value
    return _save(checkpoint, folder)


def _copied(value):
    """It shares only what real steps share: names, dtypes and single bytes."""
    if type(value) is Call and not dtype_of(value):
        parts = ("args", "state", "entries")
        return replace(value, **{part: _copied(getattr(value, part)) for part in parts})
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (tuple, list, set):
        return type(value)(map(_copied, value))
    return bytes(list(value)) if type(value) is bytes and len(value) > 1 else value


def early_replay_buffer(folder, steps):
    """Ray 2.0's own steps, again and again. Migrating has to edit each one."""

    def stored(checkpoint):
        buffer = Agent(checkpoint).replay_buffer.stored
        return dig(buffer, "replay_buffers", "default_policy", "_storage")

    steps_of_seed = stored(seed := Checkpoint.open(FIXTURES / "2.0.0/dqn-replay"))
    steps_of_seed[:] = [_copied(step) for step in islice(cycle(steps_of_seed), 2000)]
    checkpoint = Checkpoint(_save(seed, folder.with_name(f"{folder.name}-seed")))
    stored(checkpoint)[1000:] *= steps // 1000 - 1  # the second thousand, which is left unparsed
    return _save(checkpoint, folder)
