"""Runs in Ray's environment: what a converted agent's learner does. `learning_child.py FOLDER...`

For each, it prints the rewards that the loss saw, the weights that moved, and the filters' counts.
"""

# ruff: noqa: E402 (the cluster has to be disabled before Ray is imported)

import json
import runpy
import sys
from collections import defaultdict
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "rlckpt/verify/probe/no_cluster.py"))[
    "disable_cluster"
]()

import numpy as np
import user_models  # noqa: F401 (it registers the models)
from ray.rllib.algorithms.algorithm import Algorithm


def weights(learner):
    modules = learner.module._rl_modules.items()
    return {f"{id}/{k}": np.array(x) for id, each in modules for k, x in each.get_state().items()}


def counts(algorithm):
    pieces = algorithm.env_runner._env_to_module.connectors
    filters = [x for piece in pieces for x in (getattr(piece, "_filters", None) or {}).values()]
    return [int(each.running_stats.n) for each in filters]


def watch(folder):
    algorithm = Algorithm.from_checkpoint(folder)
    learner, rewards = algorithm.learner_group._learner, defaultdict(float)
    before, counted, compute = weights(learner), counts(algorithm), learner.compute_loss_for_module

    def watched(*, module_id, batch, **others):
        rewards[module_id] = max(rewards[module_id], float(batch["rewards"].abs().max()))
        return compute(module_id=module_id, batch=batch, **others)

    learner.compute_loss_for_module = watched
    result = algorithm.train()
    moved = [name for name, x in weights(learner).items() if not np.array_equal(x, before[name])]
    return {
        "largest_reward": rewards,
        "largest_return": max(
            abs(result["env_runners"][f"episode_return_{x}"]) for x in ("min", "max")
        ),
        "moved": moved,
        "counts": [counted, counts(algorithm)],
    }


print(json.dumps([watch(folder) for folder in sys.argv[1:]], default=float))
