"""Faults in how some releases run any checkpoint, their own included. No edit mends them.

They concern only a migration that ends at such a release, never one that passes through it.
"""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.rules import Advise, Lose, Refuse

_CALL_RESTORE = "after Algorithm.from_checkpoint(path), also call algorithm.restore(path)"


def _is_recurrent(agent: Agent) -> bool:
    keys = ("model.use_lstm", "_model_config_dict.use_lstm")
    return any(config.get(key) for config in agent.configs for key in keys)


LEARNER_SKIPPED = Advise(
    "learner-skipped",
    _CALL_RESTORE,
    why="this release's from_checkpoint skips the Learner, so training would start afresh",
).only(stack="hybrid", kind="algorithm", final=True)

ENV_RUNNERS_SKIPPED = Advise(
    "env-runners-skipped",
    _CALL_RESTORE,
    why="this release's from_checkpoint leaves the env runners with untrained weights",
).only(stack="new", kind="algorithm", final=True)

ENV_RUNNERS_NEVER_LOADED = Advise(
    "env-runners-never-loaded",
    "after loading, call algorithm.workers.sync_weights"
    "(from_worker_or_learner_group=algorithm.learner_group)",
    why="this release loads the Learner, but leaves the env runners with untrained weights",
).only(stack="new", kind="algorithm", final=True)

RECURRENT_HYBRID_UNTRAINABLE = Lose(
    "recurrent-training",
    "the agent will act, but cannot train on",
    hint="migrate --to 2.10",
    when=_is_recurrent,
    why="this release drops a column when it cuts a recurrent batch into minibatches",
).only("PPO", stack="hybrid", kind="algorithm", final=True)

ENV_RUNNERS_UNLOADABLE = Refuse(
    "env-runner-checkpoint",
    "this release cannot load a checkpoint that holds no policies",
    why="it asks every env runner's state for policy ids, and only a RolloutWorker stores them",
    hint="migrate --to 2.10 or later",
).only(stack="new", kind="algorithm", final=True)

OLD_STACK_BC_UNLOADABLE = Refuse(
    "old-stack-bc",
    "this release cannot load BC on the old API stack",
    why="from_checkpoint ignores enable_rl_module_and_learner=False, and BC's default is True",
    hint="migrate --to 2.20, or --to 2.34 or later",
).only("BC", stack="old", kind="algorithm", final=True)
