"""Faults in how some releases run any checkpoint, their own included. No edit mends them.

They concern only a migration that ends at such a release, never one that passes through it.
"""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.rules import Refuse, Step, Transform, loss, note


def _is_algorithm(checkpoint: Checkpoint) -> bool:
    return checkpoint.kind == "algorithm"


def _call_restore(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if _is_algorithm(checkpoint):
        yield note("after Algorithm.from_checkpoint(path), also call algorithm.restore(path)")


def _copy_weights(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if _is_algorithm(checkpoint):
        yield note(
            "after loading, call algorithm.workers.sync_weights"
            "(from_worker_or_learner_group=algorithm.learner_group)"
        )


def _cannot_train(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    keys = ("model.use_lstm", "_model_config_dict.use_lstm")
    if _is_algorithm(checkpoint) and any(c.get(key) for c in checkpoint.configs for key in keys):
        yield loss("the agent will act, but cannot train on", hint="migrate --to 2.10")


LEARNER_SKIPPED = Transform(
    "learner-skipped",
    _call_restore,
    why="this release's from_checkpoint skips the Learner, so training would start afresh",
).only(stack="hybrid", final=True)

ENV_RUNNERS_SKIPPED = Transform(
    "env-runners-skipped",
    _call_restore,
    why="this release's from_checkpoint leaves the env runners with untrained weights",
).only(stack="new", final=True)

ENV_RUNNERS_NEVER_LOADED = Transform(
    "env-runners-never-loaded",
    _copy_weights,
    why="this release loads the Learner, but leaves the env runners with untrained weights",
).only(stack="new", final=True)

RECURRENT_HYBRID_UNTRAINABLE = Transform(
    "recurrent-training",
    _cannot_train,
    why="this release drops a column when it cuts a recurrent batch into minibatches",
).only("PPO", stack="hybrid", final=True)

ENV_RUNNERS_UNLOADABLE = Refuse(
    "env-runner-checkpoint",
    "this release cannot load a checkpoint that holds no policies",
    why="it asks every env runner's state for policy ids, and only a RolloutWorker stores them",
    hint="migrate --to 2.10 or later",
    when=_is_algorithm,
).only(stack="new", final=True)

OLD_STACK_BC_UNLOADABLE = Refuse(
    "old-stack-bc",
    "this release cannot load BC on the old API stack",
    why="from_checkpoint ignores enable_rl_module_and_learner=False, and BC's default is True",
    hint="migrate --to 2.20, or --to 2.34 or later",
    when=_is_algorithm,
).only("BC", stack="old", final=True)
