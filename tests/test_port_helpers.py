"""The small functions that `port` puts in a script do their job under stock Ray."""

import runpy
import sys
from pathlib import Path

import pytest
from porting import left_to_do, port_files

from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))
from make_projects import run_scripts

SCRIPT = """
    import numpy as np
    from gymnasium.spaces import Box
    from ray.rllib.algorithms.callbacks import DefaultCallbacks
    from ray.rllib.algorithms.ppo import PPOConfig

    seen = set()

    def observe(agent_obs, **kwargs):
        return {agent: np.full(3, 7, np.float32) for agent in agent_obs}

    def evaluate(algorithm, workers):
        return {"mine": type(algorithm).__name__ + str(workers.num_remote_workers())}

    class Watch(DefaultCallbacks):
        def on_postprocess_trajectory(self, *, agent_id, original_batches, **kwargs):
            _, batch = original_batches[agent_id]
            seen.update(batch["obs"].ravel().tolist())

    config = (
        PPOConfig()
        .environment("CartPole-v1")
        .callbacks(Watch)
        .rollouts(num_rollout_workers=0, enable_connectors=False)
        .training(train_batch_size=128, sgd_minibatch_size=64, num_sgd_iter=1)
        .evaluation(evaluation_interval=1, custom_evaluation_function=evaluate)
        .multi_agent(
            policies={"default_policy": (None, Box(0, 9, (3,)), None, {})},
            observation_fn=observe,
        )
    )
    result = config.build().train()
    print(seen, "'mine': 'PPO0'" in str(result), result["episode_len_mean"] < 128)
"""


@pytest.mark.ray
def test_the_observation_and_evaluation_functions_are_still_called(tmp_path):
    _, report = port_files(tmp_path, {"train.py": SCRIPT}, "2.9")
    assert left_to_do(report) == []
    (output,) = run_scripts(ensure(resolve("2.61")), [[tmp_path, "train.py"]], tmp_path)
    assert output.splitlines()[-1] == "{7.0} True True", output


def test_a_uri_and_an_object_pass_unchanged(tmp_path, monkeypatch):
    script = """
        def resume(args):
            from ray import tune

            tune.Tuner.restore(args.folder, "PPO")
    """
    texts, _ = port_files(tmp_path, {"resume.py": script}, "2.5")
    assert "restore(absolute_unless_uri(args.folder), " in texts["resume.py"]
    absolute = runpy.run_path(str(tmp_path / "resume.py"))["absolute_unless_uri"]
    monkeypatch.chdir(tmp_path)
    kept = ["s3://bucket/run", "file:///run", object(), None, ""]
    assert [absolute(each) for each in kept] == kept
    assert absolute("run") == absolute(Path("run")) == str(tmp_path / "run")
