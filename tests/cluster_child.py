"""Runs on a real cluster: `FUNCTION ARGUMENTS...`, for one of the functions here."""

import json
import shutil
import sys
from pathlib import Path

import ray
from configure import Draft
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from recipes import recipe_named
from remote_state import Witness, held

REMOTE = {
    "num_env_runners": 2,
    "num_cpus_per_env_runner": 1,
    "evaluation_interval": 1,
    "evaluation_duration": 1,
    "evaluation_num_env_runners": 1,
    "callbacks_class": Witness,
}


def write(name, folder, settings):
    """Have Tune train for three iterations. Keep the checkpoint, and what the agent then held."""
    recipe = recipe_named(name)
    learners = {"num_learners": 1} if recipe.stack == "new" else {}
    draft = Draft(recipe.but(settings=REMOTE | learners | json.loads(settings)))
    (trial,) = tune.run(
        draft.cls,
        config=draft.as_config(),
        stop={"training_iteration": 3},
        checkpoint_at_end=True,
        verbose=0,
    ).trials
    (checkpoint,) = (Path.home() / "ray_results").glob("*/*/checkpoint_0*")
    shutil.copytree(checkpoint, Path(folder, "checkpoint"))
    Path(folder, "held.json").write_text(trial.last_result["held"])


def resume(report, *checkpoints):
    """What each agent holds once it is loaded, and after one more iteration."""
    seen = []
    for checkpoint in checkpoints:
        algorithm = Algorithm.from_checkpoint(checkpoint)
        loaded = held(algorithm)
        evaluation = algorithm.train()["evaluation"]
        steps = evaluation["env_runners"].get("num_env_steps_sampled")
        evaluated = {"evaluated": int(steps or evaluation["num_env_steps_sampled_this_iter"])}
        seen.append({"loaded": loaded, "trained": held(algorithm) | evaluated})
        algorithm.stop()
    Path(report).write_text(json.dumps(seen))


def carry_on(report, checkpoint):
    """The same for an agent with a model of the user's, and no evaluation."""
    import user_models  # noqa: F401 (it registers the models)

    algorithm = Algorithm.from_checkpoint(checkpoint)
    loaded = held(algorithm)
    algorithm.train()
    Path(report).write_text(json.dumps([loaded, held(algorithm)]))
    algorithm.stop()


if __name__ == "__main__":
    ray.init(num_cpus=5, include_dashboard=False, object_store_memory=200_000_000)
    {"write": write, "resume": resume, "carry_on": carry_on}[sys.argv[1]](*sys.argv[2:])
