"""`a3c_child.py FOLDER`: train A3C, which learns only from remote workers, and save it there."""

import shutil
import sys

import ray
from ray.rllib.algorithms.a3c import A3CConfig

ray.init(num_cpus=8, include_dashboard=False, object_store_memory=200_000_000)
config = A3CConfig().environment("CartPole-v1").framework("torch")
config.rollouts(num_rollout_workers=1, observation_filter="ConcurrentMeanStdFilter")
config.training(model={"fcnet_hiddens": [8]}).reporting(min_time_s_per_iteration=1)
algorithm = config.build()
while algorithm.train()["timesteps_total"] < 100:
    pass
shutil.copytree(algorithm.save(), sys.argv[1])
