"""The inputs of the benchmarks. Real Ray writes them, or has written what they are grown from.

Each function fills a folder, to a size. The input's name is `FUNCTION-SIZE`.
"""

import json
import os
import pickle
import random
import shutil
import subprocess
import tarfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.locate import find_all
from rlckpt.formats.arrays import Array, dtype_of
from rlckpt.formats.blob import Blob
from rlckpt.formats.graph import Call, dig
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.releases import resolve
from rlckpt.store.staging import write_files
from rlckpt.verify import probe
from rlckpt.verify.environments import ensure

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parent / "fixtures"
SMALL = FIXTURES / "2.5.1/ppo-lstm"
POLICY = "policies/default_policy/policy_state.pkl"
PYTHONPATH = f"{Path(probe.__file__).parents[1]}{os.pathsep}{FIXTURES}"
RESULTS = 30


def made(shelf, name):
    """The input of that name, which is made unless `shelf` has it."""
    maker, _, size = name.partition("-")
    if not (folder := shelf / name).exists():
        globals()[maker](folder, int(size))
    return folder


def _trained(folder, size):
    command = [ensure(resolve("2.5.1")), HERE / "inputs_child.py", folder]
    environment = {"HOME": str(folder.parent), "PYTHONPATH": PYTHONPATH}
    subprocess.run(command, env=environment, check=True, capture_output=True)


ppo = a2c = custom = league = _trained


def pair(folder, width):
    old = shutil.copytree(made(folder.parent, f"ppo-{width}"), folder / "old")
    rlckpt.migrate(old, to="2.61", output=folder / "new")


def archive(folder, width):
    original = made(folder.parent, f"ppo-{width}")
    shutil.make_archive(folder / "agent", "gztar", original.parent, original.name)


def _save(checkpoint, folder):
    folder.mkdir(parents=True)
    write_files(checkpoint, folder)
    return folder


def store(folder, count):
    """Checkpoints of mixed releases, no two with the same bytes."""
    originals = [Checkpoint(root) for root in find_all(FIXTURES)]
    random.Random(0).shuffle(originals)
    for number in range(count):
        checkpoint = originals[number % len(originals)]
        for config in checkpoint.configs:
            config["seed"] = number
        _save(checkpoint, folder / f"{number // 100}/{number}")


def weights(folder, gigabytes):
    checkpoint, size = Checkpoint(SMALL), int(gigabytes * (1 << 30)) // 64
    (noise := folder.with_name("noise")).write_bytes(os.urandom(size + 64))
    for number in range(64):
        array = Array("<f4", (size // 4,), Blob.of(noise).slice(number, size))
        checkpoint[POLICY]["weights"][f"large.{number}"] = array.node()
    _save(checkpoint, folder)


def policies(folder, count):
    checkpoint = Checkpoint(FIXTURES / "2.5.1/ppo-multi-agent")
    for name in [name for name in checkpoint.files if name.startswith("policies/guard/")]:
        for number in range(count):
            checkpoint.files[name.replace("guard", f"p{number}")] = checkpoint.sources[name]
    _save(checkpoint, folder)


def replay(folder, steps):
    """Each step is a dict of small arrays, as the SampleBatch of a transition is."""
    checkpoint = Checkpoint(FIXTURES / "2.40.0/ppo-filter")  # whose Ray reads numpy 2's arrays
    row = np.zeros(4, "f4")
    stored = [{"obs": row.copy(), "new_obs": row.copy(), "rewards": 1.0} for _ in range(steps)]
    buffer = read_pickle(pickle.dumps({"_storage": stored}, 5), fold=["_storage"])
    checkpoint["algorithm_state.pkl"]["local_replay_buffer"] = buffer.value
    _save(checkpoint, folder)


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


def early_replay(folder, steps):
    """Ray 2.0's own steps, again and again. Migrating has to edit each one."""

    def stored(checkpoint):
        buffer = Agent(checkpoint).replay_buffer.stored
        return dig(buffer, "replay_buffers", "default_policy", "_storage")

    steps_of_seed = stored(seed := Checkpoint.open(FIXTURES / "2.0.0/dqn-replay"))
    steps_of_seed[:] = [_copied(step) for step in islice(cycle(steps_of_seed), 2000)]
    checkpoint = Checkpoint(_save(seed, folder.with_name(f"{folder.name}-seed")))
    stored(checkpoint)[1000:] *= steps // 1000 - 1  # the second thousand, which is left unparsed
    _save(checkpoint, folder)


def experiment(top, trials):
    """Copies of a finished trial of real Tune's, each with a learning rate of its own."""
    with tarfile.open(FIXTURES / "experiments/2.9.0-grid.tar.xz") as packed:
        packed.extractall(seed := top.with_name(f"{top.name}-seed"), filter="data")
    original = seed / "grid"
    (state_file,) = original.glob("experiment_state-*.json")
    state = json.loads(state_file.read_bytes())
    texts, (first,) = state.pop("trial_data")[0], original.glob("*_00000_*")
    result = json.loads((first / "result.json").read_text().splitlines()[-1])
    log = "".join(
        json.dumps(result | {"training_iteration": n + 1, "episode_reward_mean": 20.0 + n}) + "\n"
        for n in range(RESULTS)
    )
    (log_file := top.with_name(f"{top.name}-log")).write_text(log)
    shutil.copytree(original, top, ignore=shutil.ignore_patterns("PPO_*"))
    with (top / state_file.name).open("w") as file:
        file.write(json.dumps(state)[:-1] + ', "trial_data": [')
        for number in range(trials):

            def own(text, number=number):
                # The second is the same in the paths that pickles hold.
                for old, new in (
                    ("_00000", f"_{number:05}"),
                    (b"_00000_".hex(), f"_{number:05}_".encode().hex()),
                ):
                    text = text.replace(old, new)
                return text.replace('"lr": 0.001', f'"lr": {(number + 1) / 1e6}')

            folder = top / own(first.name)
            rewritten = shutil.ignore_patterns("result.json", "params.json")
            shutil.copytree(first, folder, copy_function=os.link, ignore=rewritten)
            (folder / "params.json").write_text(own((first / "params.json").read_text()))
            os.link(log_file, folder / "result.json")
            file.write(", " * bool(number) + json.dumps([*map(own, texts)]))
        file.write("]}")


def sources(folder, count):
    """A twentieth are example scripts of Ray 2.9. The rest are modules of its dependencies."""
    packages = next(ensure(resolve("2.9.0")).parents[1].glob("lib/*/site-packages"))
    scripts = sorted((packages / "ray/rllib/examples").glob("[!_]*.py"))[: count // 20]
    others = [
        path
        for name in ("scipy", "pandas", "networkx", "skimage", "gymnasium")
        for path in sorted((packages / name).rglob("[!_]*.py"))
        if 1_000 < path.stat().st_size < 20_000
    ]
    for index, path in enumerate(
        [*scripts, *random.Random(0).sample(others, count - len(scripts))]
    ):
        (folder / f"part{index % 20}").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"part{index % 20}" / f"{path.stem}_{index}.py")
