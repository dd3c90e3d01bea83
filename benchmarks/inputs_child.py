"""Under Ray 2.5: train an agent for one iteration, and save it to a folder named `KIND-SIZE`."""

# ruff: noqa: E402 (the cluster has to be disabled before Ray is imported)

import sys
from pathlib import Path

from probe.no_cluster import disable_cluster

disable_cluster()

import savers
from configure import Draft
from ray.rllib.policy.policy import PolicySpec
from recipes import PPO, RECIPES, recipe_named
from user_code import Noise

folder = Path(sys.argv[1])
kind, size = folder.name.split("-")[0], int(folder.name.split("-")[1])
layers = {"fcnet_hiddens": [size] * 4}
own = {"custom_model": "normed", "custom_model_config": {"width": size, "decay": 0.5}}
draft = Draft(
    {
        "ppo": PPO.but(model=layers),
        "a2c": RECIPES["a2c"].but(model=layers),
        "custom": recipe_named("ppo-normed").but(model=own, settings={"lr": 1e-9}),
        "league": PPO.but(env="Team", model={"fcnet_hiddens": [256, 256]}),
    }[kind]
)
if kind == "league":
    names = ["champion", *(f"rival_{number}" for number in range(1, size))]
    draft.multi_agent = {
        "policies": {name: PolicySpec(None, *Noise().make_spaces()) for name in names},
        "policy_mapping_fn": lambda agent_id, *args, **kwargs: (
            "champion" if agent_id == "scout_0" else "rival_1"
        ),
        "policies_to_train": ["champion"],
        "policy_map_capacity": size,
    }
agent = draft.build()
agent.train()
savers.algorithm(agent, folder)
