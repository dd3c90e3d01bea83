"""Faults that some releases have even with their own checkpoints.

These rules run after the last hop, also where there is none.
"""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import msgpack_files
from rlckpt.findings import Finding
from rlckpt.rules import EditExperiment, Migration, Refuse, Step, Transform, default_of

from .transforms import counters, offline
from .transforms.parameter_numbers import WRAP_NUMBERS
from .transforms.runner_gpus import ONE_GPU_PER_RUNNER


def _make_loadable(agent: Agent, step: Step) -> Iterator[Finding]:
    return msgpack_files.make_loadable(agent, default_of(step.new, "policy_mapping_fn"))


MIGRATION = Migration(
    Transform(
        "msgpack",
        _make_loadable,
        does="write pickle in place of msgpack",
        why="Ray cannot read an optimizer's state or a class back from msgpack",
    ).for_targets("2.4"),
    ONE_GPU_PER_RUNNER.for_targets("2.4", "2.40"),
    WRAP_NUMBERS.for_targets("2.41", "2.55"),
    counters.DOUBLE_COUNT.for_targets("2.41"),
    Refuse(
        "offline-restore",
        "this release cannot restore an algorithm that learns offline",
        why="Ray 2.41 to 2.46 give it no environment runners, yet send weights to them",
        hint="migrate --to 2.47 or later",
        when=lambda agent: agent.config and agent.config.is_offline,
    )
    .only(stack="new")
    .for_targets("2.41", "2.46"),
    Transform(
        "offline-restore",
        offline.give_runner,
        does="give an agent that learns offline an idle environment runner",
        why="restoring sends the weights to the environment runners, and fails if there are none",
    )
    .only(stack="new")
    .for_targets("2.47"),
    EditExperiment(
        "placeholders",
        lambda experiment: setattr(experiment, "placeholder_hash", "sha256"),
        does="go on hashing placeholders with SHA-256",
        why="nothing in Tune's state says which hash it has",
    ).for_targets("2.54"),
)
