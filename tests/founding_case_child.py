"""Load a SAC checkpoint in stock Ray 2.9 by each route that its owner might take.

Runs in Ray's environment: `founding_case_child.py CHECKPOINT OBSERVATIONS_JSON REPORT`.
"""

import json
import sys
from pathlib import Path

from no_cluster import disable_cluster

disable_cluster()

import numpy as np  # noqa: E402
import user_code  # noqa: E402, F401 (registers the custom model)
from ray.rllib.algorithms.algorithm import Algorithm  # noqa: E402
from ray.rllib.algorithms.sac import SACConfig  # noqa: E402
from ray.rllib.policy.policy import Policy  # noqa: E402
from ray.rllib.utils.spaces.space_utils import unsquash_action  # noqa: E402

checkpoint, observations, report = sys.argv[1:]
observations = np.array(json.loads(observations), np.float32)


def use(algorithm):
    actions = [algorithm.compute_single_action(seen, explore=False) for seen in observations]
    iteration = algorithm.iteration
    weights = algorithm.get_policy().get_weights()
    weights = {name: array.copy() for name, array in weights.items()}
    result = algorithm.train()
    trained = algorithm.get_policy().get_weights()
    return {
        "actions": np.ravel(actions).tolist(),
        "iterations": [iteration, result["training_iteration"]],
        "learned": any((trained[name] != array).any() for name, array in weights.items()),
    }


def from_checkpoint():
    return use(Algorithm.from_checkpoint(checkpoint))


def build_and_restore():
    model = {"custom_model": "gated"}
    algorithm = (
        SACConfig()
        .environment("Pendulum-v1")
        .framework("torch")
        .exploration(explore=False)
        .reporting(min_time_s_per_iteration=0)
        .training(q_model_config=model, policy_model_config=model)
        .training(num_steps_sampled_before_learning_starts=0, train_batch_size=16)
        .build()
    )
    algorithm.restore(checkpoint)
    return use(algorithm)


def policy_alone():
    policy = Policy.from_checkpoint(checkpoint)["default_policy"]
    squashed = [policy.compute_single_action(seen, explore=False)[0] for seen in observations]
    actions = [unsquash_action(action, policy.action_space_struct) for action in squashed]
    return {"actions": np.ravel(actions).tolist()}


outcomes = {}
for route in (from_checkpoint, build_and_restore, policy_alone):
    try:
        outcomes[route.__name__] = route()
    except Exception as error:
        outcomes[route.__name__] = {"error": str(error)}
Path(report).write_text(json.dumps(outcomes))
