"""Runs in Ray's environment: plays seeded episodes by the lines that `export -o served.py` prints.

`episodes_child.py JOBS` prints the returns. Nothing of Ray is patched, and no cluster may start.
"""

import json
import sys
import traceback
from collections import defaultdict

import gymnasium
import ray
import user_models


def refuse(*args, **options):
    raise RuntimeError("a script started a cluster")


class Solo:
    """Any environment, as one with an agent's id on everything."""

    def __init__(self, env):
        self.env = env
        self.observation_space = {"agent": env.observation_space}

    def reset(self, seed):
        return {"agent": self.env.reset(seed=seed)[0]}, {}

    def step(self, actions):
        seen, reward, terminated, truncated, _ = self.env.step(actions["agent"])
        return {"agent": seen}, {"agent": reward}, {"__all__": terminated or truncated}, {}, {}


def seated(lines, space):
    """The printed lines, up to the one that acts."""
    names = {"observation_space": space}
    exec("\n".join(lines[:-1]), names)
    return names


def play(job):
    kind = getattr(user_models, job["env"], None)
    env = kind() if kind else gymnasium.make(job["env"])
    env = env if hasattr(env, "members") else Solo(env)
    scripts = job["scripts"]
    shared = scripts.get("default_policy") or scripts.get("shared_policy")
    lines = dict.fromkeys(env.observation_space, shared) if shared else scripts
    seats = {name: seated(lines[name], env.observation_space[name]) for name in lines}
    for seed in range(job["episodes"]):
        for names in seats.values():
            names["agent"].reset()
        seen, total, paid, ended = env.reset(seed=seed)[0], 0.0, defaultdict(float), False
        while not ended:
            acting = [name for name in seen if name in seats]
            for name in acting:
                seats[name].update(obs=seen[name], reward=paid.pop(name, 0.0))
                exec(lines[name][-1], seats[name])
            seen, rewards, terminated, *_ = env.step({x: seats[x]["action"] for x in acting})
            for name, reward in rewards.items():
                paid[name] += reward
            total, ended = total + sum(rewards.values()), terminated["__all__"]
        yield float(total)


def returns(job):
    try:
        return list(play(job))
    except Exception:
        return traceback.format_exc()


ray.init = refuse
print(json.dumps({name: returns(job) for name, job in json.loads(sys.argv[1]).items()}))
