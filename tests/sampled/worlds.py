"""Environments that write down what Ray's own sampler did in them. For every release."""

import copy

import numpy as np
import ray
import tree
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.spaces.repeated import Repeated

USES_GYM = ray.__version__.startswith(("2.0.", "2.1.", "2.2."))
gym = __import__("gym" if USES_GYM else "gymnasium")
spaces = gym.spaces
AGENTS = ("left", "right")
LENGTH = 12
EPISODES = []


def box(*shape, high=2, dtype=np.float32):
    return spaces.Box(-high if dtype == np.float32 else 0, high, shape, dtype)


def draw(space, random):
    """In plain dicts, as most environments give them."""
    if isinstance(space, spaces.Dict):
        return {key: draw(part, random) for key, part in space.spaces.items()}
    if isinstance(space, Repeated):
        return [draw(space.child_space, random) for _ in range(random.randint(space.max_len + 1))]
    space.seed(int(random.randint(2**30)))
    return space.sample()


class World(gym.Env):
    def __init__(self, config, agent=None):
        self.observation_space = config.get("sees", box(4))
        self.action_space = config.get("does", box(2))
        self.agent = agent
        self.seed(0)

    def seed(self, seed):
        self.random = np.random.RandomState(seed)

    def show(self, reward):
        observation, info = draw(self.observation_space, self.random), {"tip": self.random.rand()}
        self.steps.append({"obs": copy.deepcopy(observation), "reward": reward, "info": info})
        return observation, info

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.seed(seed)
        self.steps = []
        return self.show(0.0)[0] if USES_GYM else self.show(0.0)

    def step(self, action):
        self.steps[-1]["action"] = np.hstack(tree.flatten(action)).tolist()
        reward = 3 * float(np.sin(sum(self.steps[-1]["action"]) + 6 * self.random.rand()))
        ended = len(self.steps) == LENGTH
        if ended:
            total = reward + sum(step["reward"] for step in self.steps)
            EPISODES.append({"agent": self.agent, "steps": list(self.steps), "return": total})
        observation, info = self.show(reward)
        return (observation, reward, ended, *[False] * (not USES_GYM), info)


class Pair(MultiAgentEnv):
    def __init__(self, config):
        self.worlds = {agent: World(config, agent) for agent in AGENTS}
        self.agents = self.possible_agents = list(AGENTS)
        self._agent_ids, one = set(AGENTS), World(config)
        self.observation_space = spaces.Dict(dict.fromkeys(AGENTS, one.observation_space))
        self.action_space = spaces.Dict(dict.fromkeys(AGENTS, one.action_space))
        self._obs_space_in_preferred_format = self._action_space_in_preferred_format = True
        super().__init__()

    def reset(self, *, seed=None, options=None):
        return _by_field([each.reset(seed=seed) for each in self.worlds.values()])

    def step(self, actions):
        fields = _by_field([self.worlds[agent].step(actions[agent]) for agent in AGENTS])
        for ended in fields[2:4]:
            ended["__all__"] = all(ended.values())
        return fields


def _by_field(results):
    return tuple(dict(zip(AGENTS, field)) for field in zip(*results))


def own_policy(agent, *args, **kwargs):
    return agent


def one_policy(agent, *args, **kwargs):
    return AGENTS[0]
