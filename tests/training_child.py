"""Train agents of the kinds that are hard to prove: `training_child.py OUT NAME...`, under Ray."""

# ruff: noqa: E402 (the cluster has to be disabled before Ray is imported)

import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
runpy.run_path(str(ROOT / "rlckpt/verify/probe/no_cluster.py"))["disable_cluster"]()

import numpy as np
from gymnasium.spaces import Box, Discrete
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.multi_agent_env import make_multi_agent
from ray.rllib.policy.policy import Policy, PolicySpec


def small_ppo(**settings):
    config = PPOConfig().environment("CartPole-v1").framework("torch")
    batch = "minibatch_size" if hasattr(config, "num_epochs") else "sgd_minibatch_size"
    epochs = "num_epochs" if hasattr(config, "num_epochs") else "num_sgd_iter"
    runners = "num_env_runners" if "num_env_runners" in vars(config) else "num_rollout_workers"
    return config.update_from_dict(
        {"train_batch_size": 64, batch: 32, epochs: 1, runners: 0, **settings}
    )


def masked():
    """Ray's own example, whose module takes its batch apart."""
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.examples.envs.classes.action_mask_env import ActionMaskEnv
    from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule

    spaces = {"action_space": Discrete(100), "observation_space": Box(-1.0, 1.0, (5,))}
    spec = RLModuleSpec(ActionMaskingTorchRLModule, model_config={"fcnet_hiddens": [8]})
    return small_ppo().environment(ActionMaskEnv, env_config=spaces).rl_module(rl_module_spec=spec)


class Listing(Policy):
    def compute_actions(self, obs_batch, *args, **kwargs):
        return [int(observation[2] > 0) for observation in obs_batch], [], {}

    def learn_on_batch(self, samples):
        return {}

    def get_weights(self):
        return {}

    def set_weights(self, weights):
        pass


class Unseeded(Listing):
    def compute_actions(self, obs_batch, *args, **kwargs):
        return list(np.random.default_rng().integers(2, size=len(obs_batch))), [], {}


def league():
    """One learner, and three opponents that stay as they are."""
    config = small_ppo(model={"fcnet_hiddens": [8]})
    if hasattr(config, "api_stack"):
        config.api_stack(
            enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
        )
    kinds = {"main": None, "frozen": None, "listing": Listing, "unseeded": Unseeded}
    names = list(kinds)
    return config.environment(
        make_multi_agent("CartPole-v1"), env_config={"num_agents": 4}
    ).multi_agent(
        policies={name: PolicySpec(kind) for name, kind in kinds.items()},
        policy_mapping_fn=lambda agent, *args, **kwargs: names[agent],
        policies_to_train=["main"],
    )


def atari():
    """Needs ale-py and OpenCV."""
    model = {"dim": 20, "conv_filters": [[4, [4, 4], 4], [8, [5, 5], 1]]}
    config = small_ppo(model=model).api_stack(False, False)
    return config.environment("ale_py:ALE/Breakout-v5", env_config={"frameskip": 1})


class Moves(DefaultCallbacks):
    def on_episode_step(self, *, metrics_logger, **others):
        metrics_logger.log_value("moves", 1, reduce="sum")


def counting():
    return small_ppo().callbacks(Moves).rl_module(model_config={"fcnet_hiddens": [8]})


def two_networks():
    """Up to Ray 2.52 its env runner shares layers with the critic, and its learner does not."""
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec

    return small_ppo().rl_module(rl_module_spec=RLModuleSpec(model_config={"fcnet_hiddens": [8]}))


for name in sys.argv[2:]:
    algorithm = globals()[name]().build()
    for _ in range(3):
        algorithm.train()
    algorithm.save(str(Path(sys.argv[1], name)))
