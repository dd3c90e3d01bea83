"""Runs in Ray's environment: `record.py MODULE NAME...` saves agents, and has Ray play them.

It writes each checkpoint `NAME`, and in `NAME.json` the greedy episodes of Ray's own sampler.
"""

# ruff: noqa: E402 (the cluster has to be disabled before Ray is imported)

import importlib
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

from probe.no_cluster import disable_cluster

disable_cluster()

import worlds
from probe.acting import local_runner
from probe.acting_spaces import RELEASE
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.utils.filter import RunningStat

SMALL = {"env": worlds.World, "rollout_fragment_length": 128, "train_batch_size": 128}


def build(settings, is_new):
    settings = {**SMALL, "disable_env_checking": True, **settings}
    if RELEASE < (2, 2):
        settings.pop("enable_connectors", None)
        return PPO(config={**settings, "framework": "torch", "num_workers": 0})
    config = PPO.get_default_config().framework("torch")
    config.multi_agent(**settings.pop("multiagent", {})).model.update(settings.pop("model", {}))
    vars(config).update(settings, **{"num_env_runners" if is_new else "num_rollout_workers": 0})
    return config.build()


def save(algorithm, folder):
    folder.mkdir()
    algorithm.save(str(folder))
    if RELEASE < (2, 1):
        shutil.copy(Path(algorithm.logdir, "params.pkl"), folder)


def sample(runner):
    if hasattr(runner, "policy_map"):
        for policy in runner.policy_map.values():
            policy.config["explore"] = False
        runner.sample()
    else:
        for module in getattr(runner.module, "_rl_modules", {"": runner.module}).values():
            module.eval()
        runner.sample(num_episodes=2, explore=False)


for name in sys.argv[2:]:
    agents = importlib.import_module(sys.argv[1]).AGENTS
    algorithm = build(agents[name], is_new=sys.argv[1] == "new_agents")
    runner = local_runner(algorithm)
    if name == "filters":
        sample(runner)
    save(algorithm, Path(name).resolve())
    worlds.EPISODES.clear()
    with mock.patch.object(RunningStat, "push"):  # freezes a filter
        sample(runner)
    Path(f"{name}.json").write_text(json.dumps(worlds.EPISODES[:4], default=lambda x: x.tolist()))
