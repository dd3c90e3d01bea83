"""Runs in Ray's environment: runs printed programs, and writes down the actions that they give.

`printed_child.py JOBS RESULTS`. tests/programs.py describes a job. Each runs in a fork of its own.
"""

import json
import multiprocessing
import os
import sys
import traceback
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_AUTO_CONNECT="0")

import numpy as np
import ray.rllib
from probe import acting
from probe.acting_spaces import numbers, reseed
from probe.no_cluster import disable_cluster


def refuse(*args, **options):
    raise RuntimeError("a printed program started a cluster")


def observation(space, drawn):
    if space["kind"] == "Dict":
        return OrderedDict((key, observation(part, drawn[key])) for key, part in space["parts"])
    if space["kind"] == "Tuple":
        return tuple(observation(part, drawn[index]) for index, part in space["parts"])
    if space["item"]:
        return [observation(space["item"], each) for each in drawn]
    if space["kind"] == "Discrete":
        return np.int64(drawn[0])
    return np.array(drawn, space["dtype"] or "int64").reshape(space["shape"] or -1)


def play(job, names):
    episode = job["answers"]["policies"][job["policy"]]
    exec(job["reset"], names)
    for step, (drawn, reward) in enumerate(zip(episode["observations"], episode["rewards"])):
        reseed(step)
        names.update(obs=observation(job["space"], drawn), reward=reward)
        exec(job["step"], names)
        yield numbers(names["action"])


def run(job):
    """The actions of two episodes. The second shows what the first has left behind."""
    try:
        sys.path += job["search_path"]
        if job["builds_an_algorithm"]:
            disable_cluster()
        exec(job["program"], names := {"__name__": "__main__"})
        if job["step"]:
            return [*play(job, names), *play(job, names)]
        subject = next(names[name] for name in ("algo", "policy", "module") if name in names)
        answers = acting.answers(subject, job["answers"])
        return answers["policies"][job["policy"]]["answers"]["actions"] * 2
    except Exception:
        return traceback.format_exc()


ray.init = refuse
with suppress(ImportError):  # what each fork would otherwise spend a second on
    import torch

    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    import ray.rllib.algorithms.ppo
jobs = json.loads(Path(sys.argv[1]).read_text())
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    Path(sys.argv[2]).write_text(json.dumps(pool.map(run, jobs, chunksize=1)))
