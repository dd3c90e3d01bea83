"""Faults that some releases have even with their own checkpoints.

These rules run after the last hop, also where there is none.
"""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import msgpack_files
from rlckpt.findings import Finding
from rlckpt.rules import EditExperiment, Migration, Refuse, Step, Transform, default_of

from .transforms import offline, runner_state
from .transforms.local_sampling import SAMPLE_LOCALLY
from .transforms.runner_gpus import ONE_GPU_PER_RUNNER


def _make_loadable(agent: Agent, step: Step) -> Iterator[Finding]:
    return msgpack_files.make_loadable(agent, default_of(step.new, "policy_mapping_fn"))


def _forget_initial_weights(agent: Agent, step: Step) -> None:
    agent.forget_initial_weights()


MIGRATION = Migration(
    Transform(
        "msgpack",
        _make_loadable,
        does="write pickle in place of msgpack",
        why="Ray cannot read an optimizer's state or a class back from msgpack",
    ).for_targets("2.4"),
    SAMPLE_LOCALLY,
    ONE_GPU_PER_RUNNER.for_targets("2.4", "2.40"),
    # `Algorithm.setup` reads it before any checkpoint is restored.
    Transform(
        "load_state_path",
        _forget_initial_weights,
        does="unset load_state_path",
        why="Ray fails where those first weights are gone, though the checkpoint's replace them",
    )
    .only(stack=("hybrid", "new"), kind="algorithm")
    .naming("RLModuleSpec"),
    # `Algorithm.get_checkpointable_components` lists the missing runner all the same.
    Transform(
        "create_local_env_runner",
        runner_state.keep_local_runner,
        does="set create_local_env_runner to True",
        why="without one, Ray 2.47 and 2.48 cannot save",
    )
    .only(stack="new", kind="algorithm")
    .for_targets("2.47", "2.48"),
    Transform(
        "steps-of-iteration",
        runner_state.add_steps_of_iteration,
        does="add an empty count of the last iteration's steps",
        why="with no local runner, Algorithm.restore_from_path looks it up",
        harmless=True,
    )
    .only(stack="new", kind="algorithm")
    .for_targets("2.49", "2.52"),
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
