"""Ray's side of `models.py`: `models_child.py JOB ARGUMENT...`. It prints a result for each."""

# ruff: noqa: E402 (the cluster has to be disabled before Ray is imported)

import json
import os
import sys
import time
import timeit

from probe.no_cluster import disable_cluster

disable_cluster()

import numpy as np
import torch
import user_models

BEFORE, AFTER, BATCH = 3, 8, 600


def speed(folder):
    """The policy's step alone, on a batch that its connectors have already prepared."""
    from ray.rllib.policy.policy import Policy
    from ray.rllib.policy.sample_batch import SampleBatch

    policy = Policy.from_checkpoint(f"{folder}/policies/default_policy")
    columns = dict(policy._get_dummy_batch_from_view_requirements(1))

    def act():
        return policy.compute_actions_from_input_dict(SampleBatch(columns), explore=False)

    return min(timeit.repeat(act, timer=time.process_time, number=100, repeat=5)) / 100


def begin(seed):
    from ray.rllib.algorithms.ppo import PPOConfig

    model = {"custom_model": "masked", "fcnet_hiddens": [32]}
    algorithm = (
        PPOConfig()
        .environment(user_models.Doors, disable_env_checking=True)
        .framework("torch")
        .rollouts(num_rollout_workers=0)
        .training(lr=1e-3, gamma=0.5, train_batch_size=BATCH, num_sgd_iter=6, model=model)
        .reporting(metrics_num_episodes_for_smoothing=BATCH // user_models.EPISODE_LENGTH)
        .debugging(seed=int(seed))
        .build()
    )
    for _ in range(BEFORE):
        algorithm.train()
    saved = algorithm.save(os.path.abspath(f"old-{seed}"))
    return saved, [algorithm.train()["episode_reward_mean"] for _ in range(AFTER)]


def resume(folder):
    from ray.rllib.algorithms.algorithm import Algorithm

    algorithm = Algorithm.from_checkpoint(folder)
    return [algorithm.train()["env_runners"]["episode_return_mean"] for _ in range(AFTER)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    job, *arguments = sys.argv[1:]
    print(json.dumps(list(map(globals()[job], arguments)), default=np.generic.item))
