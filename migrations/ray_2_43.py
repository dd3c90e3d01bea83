"""Ray 2.43: narrower default convolutions, and a test of the replay buffer that classes fail."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.spaces import Space
from rlckpt.findings import Finding
from rlckpt.formats.graph import mapping
from rlckpt.rules import (
    EditData,
    Harmless,
    KeepDefault,
    Migration,
    Step,
    Transform,
    blocker,
    change,
)

from . import _buffer_type, _counters, _new_stack, _pipelines

_CHANNELS_FOR_64 = (32, 64, 128, 256)
_OLD_STACK_MODELS = ("model", "policy_model_config", "q_model_config")


def _keep_convolutions(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    shapes = [
        shape for each in agent.policies(checkpoint) for shape in _images(each.observation_space)
    ]
    affected = [(64, 64) in (shape[:2], shape[1:]) for shape in shapes]
    if not any(affected) or step.algorithm == "DreamerV3":
        return
    models = list(_models(checkpoint))
    # Ray's model writes its choice into the policy's copy, so the main one tells who chose.
    if not models or models[0][1].get("conv_filters"):
        return
    if not all(affected):
        yield blocker(
            "64x64 images and images of another size share the default conv_filters",
            hint="migrate --to 2.42, the last release with that default",
        )
        return
    for file, model in models:
        if not model.get("conv_filters"):
            model["conv_filters"] = [[channels, [4, 4], 2] for channels in _CHANNELS_FOR_64]
            yield change("keep the convolutions for 64x64 images", file, new=model["conv_filters"])


def _images(space: Space | None) -> Iterator[tuple[int, ...]]:
    if space and space.kind == "Box" and len(space.shape) == 3:
        yield space.shape
    for part in space.parts.values() if space else ():
        yield from _images(part)


def _models(checkpoint: Checkpoint) -> Iterator[tuple[str, dict[Any, Any]]]:
    if agent.stack(checkpoint) == "new":
        yield from _new_stack.model_configs(checkpoint)
        return
    for config in checkpoint.configs:
        for key in _OLD_STACK_MODELS:
            if config.complete and (model := mapping(config.get(key))):
                yield config.file, model


def _validate_again(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in checkpoint.configs:
        if config.get("_validate_config") is False and _new_stack.has_refused_learner(config):
            config["_validate_config"] = True
            yield change("turn validation back on", config.file, old=False, new=True)


MIGRATION = Migration(
    KeepDefault(
        "num_cpus_per_learner",
        "max_requests_in_flight_per_aggregator_actor",
        why="the agent asks for the same resources",
    ),
    Transform(
        "conv_filters",
        _keep_convolutions,
        why="the default for 64x64 images has half as many channels",
    ),
    EditData(
        "replay-buffer-type",
        _buffer_type.make_type_testable,
        why="Ray now searches the type as if it were text",
        covers=["old-stack"],
    ),
    Transform(
        "local-learner", _validate_again, why="any learner may be local or remote again"
    ).only("IMPALA", "APPO", stack="new"),
    Transform(
        "episode-windows",
        _counters.forget_episode_windows,
        why="the window of episodes is now divided among the environment runners",
    ).only(stack="new"),
    EditData(
        "stateless-connectors", _pipelines.remove_stateless_pieces, why="Ray no longer saves them"
    ).only(stack="new"),
    Harmless("ray.rllib.algorithms.algorithm.AlgorithmBase", why="it held one static method"),
)
