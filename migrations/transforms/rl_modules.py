"""What several releases ask about an agent's networks and learners."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.agent.settings import Settings
from rlckpt.rules import Advise, Refuse, Rule


def uses(agent: Agent, key: str) -> bool:
    """Whether any model config has this option on."""
    return any(model.get(key) for model in agent.model_configs)


def is_stock(agent: Agent) -> bool:
    """Whether all the modules are Ray's own."""
    return agent.policies.all_from("ray.rllib.algorithms")


def refuse_tensorflow(*algorithms: str, last: str) -> Rule:
    return Refuse(
        "tensorflow-modules",
        "this release cannot run the agent's TensorFlow RLModules",
        why="it keeps TensorFlow for this algorithm on the old API stack only",
        hint=f"migrate --to {last}",
        when=lambda agent: agent.framework != "torch",
        covers=[f"ray.rllib.algorithms.{name.lower()}.tf.*" for name in algorithms],
    ).only(*algorithms, stack=("hybrid", "new"))


DQN_LEARNER_MISSING = Refuse(
    "dqn-learner",
    "this release cannot run DQN or SAC on the new API stack",
    why="its wheels leave out their torch learner, and their target networks were renamed since",
    hint="run rlckpt export -o weights.safetensors",
).only("DQN", "SAC", stack="new")


def advise_own_modules(name: str, advice: str, *, why: str) -> Rule:
    """A change that the code of the user's own RLModule may have to follow."""
    return Advise(name, advice, why=why, when=lambda agent: not is_stock(agent))


def has_refused_learner(config: Settings) -> bool:
    """Whether IMPALA's or APPO's `validate` objects to the learner's place in Ray 2.41 and 2.42."""
    return bool(config.get("num_learners") == (1 if config.get("num_gpus_per_learner") else 0))


def images(agent: Agent) -> list[tuple[int, ...]]:
    """The shape of each image that a policy observes."""
    spaces = filter(None, (policy.observation_space for policy in agent.policies))
    return [leaf.shape for space in spaces for leaf in space.leaves if len(leaf.shape) == 3]
