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


HYBRID = """
    import numpy as np
    from gymnasium.spaces import Box, Discrete
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env import MultiAgentEnv

    class Pair(MultiAgentEnv):
        def __init__(self, config):
            super().__init__()
            self.num_agents, self._agent_ids = 2, {"a", "b"}
            self.observation_space, self.action_space = Discrete(3), Box(10, 12, (1,))

        def reset(self, *, seed=None, options=None):
            return {"a": 0, "b": 1}, {}

        def step(self, actions):
            ends = {"__all__": True}
            return {"a": 2, "b": 2}, {"a": 1.0, "b": 0.0}, ends, {"__all__": False}, {}

    pair = (
        PPOConfig()
        .environment(Pair)
        .rollouts(num_rollout_workers=0)
        .training(train_batch_size=8, sgd_minibatch_size=8, num_sgd_iter=1)
        .multi_agent(policies={"both"}, policy_mapping_fn=lambda *args, **keywords: "both")
        .build()
    )
    earned = pair.train()["episode_reward_mean"]
    action = pair.compute_single_action(1, policy_id="both", explore=False)
    raw = pair.get_policy("both").compute_single_action(np.eye(3)[1], explore=False)[0]

    lake = (
        PPOConfig()
        .environment("FrozenLake-v1")
        .rollouts(num_rollout_workers=0)
        .training(model={"use_lstm": True, "lstm_cell_size": 4})
        .build()
    )
    policy = lake.get_policy()
    start = policy.get_initial_state()
    _, state, first = lake.compute_single_action(5, start, explore=False)
    _, _, second = lake.compute_single_action(5, state, explore=False)
    _, _, alone = policy.compute_single_action(np.eye(16)[5], state, explore=False)
    logits = [each["action_dist_inputs"] for each in (first, second, alone)]
    is_unsquashed = np.allclose(action, 11 + raw.clip(-1, 1))
    print(earned, is_unsquashed, np.allclose(*logits[:2]), np.allclose(*logits[1:]))
"""
ON_GYM = """
    import gym
    from ray.rllib.algorithms.ppo import PPO

    class Short(gym.Wrapper):
        def __init__(self, config):
            super().__init__(gym.make("CartPole-v1"))

        def reset(self):
            self.left = 3
            return self.env.reset()

        def step(self, action):
            seen, reward, done, info = self.env.step(action)
            self.left -= 1
            return seen, 2 * reward, done or not self.left, info

    config = {"num_workers": 0, "framework": "torch", "train_batch_size": 200, "num_sgd_iter": 1}
    algorithm, env = PPO(config=config, env=Short), Short({})
    seen, done, total = env.reset(), False, 0
    while not done:
        seen, reward, done, _ = env.step(algorithm.compute_single_action(seen))
        total += reward
    print(total, algorithm.train()["episode_reward_mean"])
"""
LOGGING = """
    import os
    import tempfile
    from ray.rllib.algorithms.ppo import PPO, PPOConfig
    from ray.tune.logger import CSVLogger, Logger, UnifiedLogger

    heard = []

    class Listener(Logger):
        def on_result(self, result):
            heard.append(result["training_iteration"])

        def close(self):
            heard.append("closed")

    def creator(loggers):
        return lambda config: UnifiedLogger(config, tempfile.mkdtemp(), loggers=loggers)

    config = PPOConfig().environment("CartPole-v1").rollouts(num_rollout_workers=0)
    config.training(train_batch_size=64, sgd_minibatch_size=64, num_sgd_iter=1)
    usual = config.build(
        logger_creator=creator(None),
    )
    written = []
    for algo in (usual, PPO(config, logger_creator=creator([Listener, CSVLogger]))):
        algo.train()
        algo.save(tempfile.mkdtemp())
        algo.stop()
        written.append(sorted(name.split(".")[0] for name in os.listdir(algo.logdir)))
    print(*written[0], "|", *written[1], "|", *heard)
"""


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    """What each script prints once it is ported, all from one start of Ray."""
    scripts, commands = {"2.9": SCRIPT, "2.7": HYBRID, "2.0": ON_GYM, "2.10": LOGGING}, []
    for release, script in scripts.items():
        folder = tmp_path_factory.mktemp("script")
        _, report = port_files(folder, {"train.py": script}, release)
        assert left_to_do(report) == []
        commands.append([folder, "train.py"])
    outputs = run_scripts(ensure(resolve("2.61")), commands, folder)
    return dict(zip(scripts.values(), outputs, strict=True))


@pytest.mark.ray
@pytest.mark.parametrize(
    ("script", "last_line"),
    [
        (SCRIPT, "{7.0} True True"),
        (HYBRID, "1.0 True False True"),
        (ON_GYM, "6.0 6.0"),
        (LOGGING, "events params params progress result | progress | 1 closed"),
    ],
    ids=[
        "observation and evaluation functions",
        "the hybrid stack",
        "an environment of gym's",
        "loggers",
    ],
)
def test_the_ported_script_runs(printed, script, last_line):
    assert printed[script].splitlines()[-1] == last_line, printed[script]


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
