"""Classes that real Ray stores by value give way to those of a later one."""

import subprocess

import pytest
from conftest import FIXTURES

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.code_objects import is_code
from rlckpt.formats.graph import walk
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps
from rlckpt.releases import resolve
from rlckpt.rules import Platform, Step, run
from rlckpt.upgrade import python
from rlckpt.verify.environments import ensure

pytestmark = pytest.mark.ray

SAVE = """
import gymnasium, pathlib, sys, ray
from ray import tune
from ray.rllib.algorithms.callbacks import DefaultCallbacks, make_multi_callbacks
from ray.rllib.algorithms.dqn.dqn_torch_policy import DQNTorchPolicy
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.env.multi_agent_env import make_multi_agent
from ray.train._internal.worker_group import create_executable_class

config = PPOConfig().environment("CartPole-v1").multi_agent(policies_to_train=["b", "a"])
stock = {
    "tuned": ray.remote(tune.with_resources(PPO, {"cpu": 1})).__ray_metadata__.modified_class,
    "executable": create_executable_class(DefaultCallbacks),
    "env": make_multi_agent("CartPole-v1"),
    "callbacks": make_multi_callbacks([DefaultCallbacks]),
    "policy": DQNTorchPolicy,
    "to_train": config.get_multi_agent_setup(env=gymnasium.make("CartPole-v1"))[1],
}
own = DQNTorchPolicy.with_updates(loss_fn=lambda *arguments: 0)
pathlib.Path(sys.argv[1]).write_bytes(ray.cloudpickle.dumps({"stock": stock, "own": own}))
"""
LOAD = """
import pickle, sys
from ray.rllib.algorithms.dqn.dqn_torch_policy import DQNTorchPolicy
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.callbacks.callbacks import RLlibCallback

stock = pickle.load(sys.stdin.buffer)
assert stock["tuned"] is PPO
assert stock["executable"] is RLlibCallback
assert set(stock["env"]({"num_agents": 2}).reset()[0]) == {0, 1}
assert [type(each) for each in stock["callbacks"]()._callback_list] == [RLlibCallback]
assert stock["policy"] is DQNTorchPolicy
assert stock["to_train"] == ["a", "b"]
"""


def test_stock_classes_become_the_targets_and_the_users_own_policy_blocks(tmp_path):
    old, new, version = resolve("2.5.1"), resolve("2.61.0"), (3, 11)
    saved = tmp_path / "saved.pkl"
    subprocess.run([ensure(old, version), "-c", SAVE, saved], check=True, timeout=120)
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/dqn")
    checkpoint["extra.pkl"] = read_pickle(saved.read_bytes()).value
    step = Step(old, new, Platform(old, version), Platform(new, version), None)

    (blocker,) = [each for each in run(python.steps({}), Agent(checkpoint), step) if each.blocks]

    assert "DQNTorchPolicy" in blocker.summary
    assert "--replace DQNTorchPolicy=" in blocker.hint
    stock = checkpoint["extra.pkl"]["stock"]
    assert not any(map(is_code, walk(stock)))
    subprocess.run([ensure(new, version), "-c", LOAD], input=dumps(stock), check=True, timeout=120)
