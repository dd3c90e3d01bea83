"""What would do each job without rlckpt: `python peers.py FUNCTION ARGUMENT...`.

Each imports only what it needs, as its whole process is timed. Most run under Ray.
"""

import pickle
import sys
from pathlib import Path


def _without_cluster():
    from probe.no_cluster import disable_cluster

    disable_cluster()


def _pickles(folder):
    return sorted(Path(folder).rglob("*_state.pkl"))


def unpickle(folder):
    for file in _pickles(folder):
        pickle.loads(file.read_bytes())


def repickle(folder, out):
    """The least that a script does which edits checkpoints by hand. It makes no edit."""
    import os
    import shutil

    from ray import cloudpickle

    shutil.copytree(folder, out, ignore=shutil.ignore_patterns("*_state.pkl"))
    for file in _pickles(folder):
        with file.open("rb") as old, (out / file.relative_to(folder)).open("wb") as new:
            cloudpickle.dump(pickle.load(old), new)
    os.sync()


def to_msgpack(folder, out):
    _without_cluster()
    from ray.rllib.utils.checkpoints import convert_to_msgpack_checkpoint

    Path(out).mkdir()
    convert_to_msgpack_checkpoint(folder, out)


def analyse(folder):
    from ray import tune

    assert tune.ExperimentAnalysis(folder).get_best_trial("episode_reward_mean", "max")


def download(url, out):
    import s3fs

    s3fs.S3FileSystem().get(url, out, recursive=True)


def act(folder):
    """What `verify` asks of the original's Ray."""
    _without_cluster()
    from probe import acting
    from ray.rllib.algorithms.algorithm import Algorithm

    acting.answers(Algorithm.from_checkpoint(folder))


def prove(folder):
    """What `verify` asks of the target's Ray, on the old stack."""
    act(folder)
    from ray.rllib.algorithms.algorithm import Algorithm
    from ray.rllib.policy.policy import Policy

    algorithm = Algorithm.from_checkpoint(folder)
    algorithm.get_default_config().update_from_dict(algorithm.config.to_dict()).validate()
    type(algorithm)(config=algorithm.config.copy(copy_frozen=False)).restore(folder)
    Policy.from_checkpoint(folder)
    Algorithm.from_checkpoint(folder).train()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
