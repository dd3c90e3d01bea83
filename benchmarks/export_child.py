"""Ray's side of `export.py`: `export_child.py JOB CHECKPOINT`. It prints its result as JSON."""

# ruff: noqa: E402 (the cluster has to be disabled before Ray is imported)

import json
import sys
import timeit

from probe.no_cluster import disable_cluster

disable_cluster()

import numpy as np
import torch

OBSERVATION = np.array([0.01, 0.02, 0.03, 0.04], np.float32)


def train(folder):
    from ray.rllib.algorithms.ppo import PPOConfig

    model = {"fcnet_hiddens": [32], "fcnet_activation": "linear", "vf_share_layers": True}
    algorithm = (
        PPOConfig()
        .environment("CartPole-v1")
        .framework("torch")
        .rollouts(num_rollout_workers=0, observation_filter="MeanStdFilter")
        .training(lr=3e-4, num_sgd_iter=6, vf_loss_coeff=0.01, model=model)
        .reporting(metrics_num_episodes_for_smoothing=20)
        .debugging(seed=1)
        .build()
    )
    while algorithm.train()["episode_reward_mean"] < 485:
        pass
    return algorithm.save(folder)


def returns(folder):
    """The mean return of 20 episodes as loaded, and what each of five more iterations reports."""
    from ray.rllib.algorithms.algorithm import Algorithm

    algorithm = Algorithm.from_checkpoint(folder)
    episodes = algorithm.env_runner.sample(num_episodes=20)
    loaded = float(np.mean([episode.get_return() for episode in episodes]))
    algorithm = Algorithm.from_checkpoint(folder)
    return [loaded, *(algorithm.train()["env_runners"]["episode_return_mean"] for _ in range(5))]


def policy(folder):
    """With `module`, the lightest way to act on each stack. Both leave the filter out."""
    from ray.rllib.policy.policy import Policy

    loaded = Policy.from_checkpoint(f"{folder}/policies/default_policy")
    return lambda: loaded.compute_single_action(OBSERVATION, explore=False)


def module(folder):
    from ray.rllib.core.rl_module.rl_module import RLModule

    loaded = RLModule.from_checkpoint(f"{folder}/learner_group/learner/rl_module/default_policy")
    torch.set_grad_enabled(False)

    def act():
        outputs = loaded.forward_inference({"obs": torch.from_numpy(OBSERVATION[None])})
        return outputs["action_dist_inputs"].argmax().item()

    return act


if __name__ == "__main__":
    torch.set_num_threads(1)
    job, folder, *calls = sys.argv[1:]
    result = globals()[job](folder)
    if calls:
        count = int(calls[0])
        result = min(timeit.repeat(result, number=count, repeat=5 if count > 1 else 1)) / count
    print(json.dumps(result))
