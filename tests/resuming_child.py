"""Load each checkpoint in one process and train on: `resuming_child.py REPORT CHECKPOINT...`."""

# ruff: noqa: E402 (the cluster has to be disabled before Ray is imported)

import json
import sys
from pathlib import Path

from no_cluster import disable_cluster

disable_cluster()

import torch
from ray.rllib.algorithms.algorithm import Algorithm

SAMPLED = "num_env_steps_sampled_lifetime"
TRAINED = ("learners", "__all_modules__", "num_env_steps_trained_lifetime")


def adam_of(algorithm, is_new_stack):
    if is_new_stack:
        adam = algorithm.learner_group._learner.get_optimizer()
    else:
        adam = algorithm.get_policy()._optimizers[0]
    (group,) = adam.param_groups
    return {
        "has_moments": all(each in adam.state for each in group["params"]),
        "tensor_betas": any(map(torch.is_tensor, group["betas"])),
    }


def resume(checkpoint):
    algorithm = Algorithm.from_checkpoint(checkpoint)
    is_new_stack = getattr(algorithm.config, "enable_env_runner_and_connector_v2", False)
    seen = adam_of(algorithm, is_new_stack)
    if not is_new_stack:
        return {**seen, "steps": algorithm.train()["timesteps_total"]}
    metrics = algorithm.metrics
    trained_before = metrics.peek(TRAINED, default=0)
    algorithm.train()
    return seen | {
        "steps": metrics.peek(("env_runners", SAMPLED)),
        "runner_steps": algorithm.env_runner.get_state(components=[])[SAMPLED],
        "episodes": metrics.peek(("env_runners", "num_episodes_lifetime")),
        "trained": [trained_before, metrics.peek(TRAINED)],
        "moves": metrics.peek(("env_runners", "moves"), default=0),
        "lessons": metrics.peek("lessons", default=0),
    }


report, *checkpoints = sys.argv[1:]
Path(report).write_text(json.dumps([resume(each) for each in checkpoints], default=float))
