"""Ray 2.43: narrower default convolutions, and a test of the replay buffer that classes fail."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.findings import Finding
from rlckpt.rules import (
    EditExperiment,
    Harmless,
    KeepDefault,
    Migration,
    Step,
    Transform,
    blocker,
)
from rlckpt.rules.source import AddFlags, MoveName, WrapSetting

from .transforms import buffer_type, counters, pipelines, tune_state
from .transforms.rl_modules import has_refused_learner, images

_CHANNELS_FOR_64 = (32, 64, 128, 256)
_OLD_STACK_MODELS = ("model", "policy_model_config", "q_model_config")


def _keep_convolutions(agent: Agent, step: Step) -> Iterator[Finding]:
    affected = [(64, 64) in (shape[:2], shape[1:]) for shape in images(agent)]
    if not any(affected) or step.algorithm == "DreamerV3":
        return
    models = _models(agent)
    # Ray's model writes its choice into the policy's copy, so the main one tells who chose.
    if not models or models[0].get("conv_filters"):
        return
    if not all(affected):
        yield blocker(
            "64x64 images and images of another size share the default conv_filters",
            hint="migrate --to 2.42, the last release with that default",
        )
        return
    for model in models:
        if not model.get("conv_filters"):
            model["conv_filters"] = [[channels, [4, 4], 2] for channels in _CHANNELS_FOR_64]


def _models(agent: Agent) -> list[Entries]:
    if agent.stack == "new":
        return agent.model_configs
    models = (config.part(key) for config in agent.complete_configs for key in _OLD_STACK_MODELS)
    return [*filter(None, models)]


def _validate_again(agent: Agent, step: Step) -> None:
    for config in agent.configs:
        if config.get("_validate_config") is False and has_refused_learner(config):
            config["_validate_config"] = True


_BUFFER_TYPE = Transform(
    "replay-buffer-type",
    buffer_type.make_type_testable,
    does="store the replay buffer's type in a form that Ray can test",
    why="Ray now searches the type as if it were text",
    covers=["old-stack"],
)

MIGRATION = Migration(
    KeepDefault(
        "num_cpus_per_learner",
        "max_requests_in_flight_per_aggregator_actor",
        why="the agent asks for the same resources",
    ),
    Transform(
        "conv_filters",
        _keep_convolutions,
        does="keep the convolutions for 64x64 images",
        why="the default for 64x64 images has half as many channels",
    ),
    _BUFFER_TYPE.only(kind="algorithm"),
    _BUFFER_TYPE.only(kind="settings"),
    Transform(
        "local-learner",
        _validate_again,
        does="turn validation back on",
        why="any learner may be local or remote again",
    ).only("IMPALA", "APPO", stack="new"),
    Transform(
        "episode-windows",
        counters.forget_episode_windows,
        does="restart the averages over episodes",
        why="the window of episodes is now divided among the environment runners",
    ).only(stack="new"),
    Transform(
        "stateless-connectors",
        pipelines.remove_stateless_pieces,
        does="remove the folders of connectors that have no state",
        harmless=True,
        why="Ray no longer saves them",
    ).only(stack="new"),
    Harmless("ray.rllib.algorithms.algorithm.AlgorithmBase", why="it held one static method"),
    EditExperiment(
        "tune-configs",
        lambda experiment: experiment.move_classes(
            (*tune_state.CONFIGS, "Checkpoint"), "ray.train", "ray.tune"
        ),
        does="take Tune's configs and checkpoints from ray.tune",
        harmless=True,
        why="those of ray.train become other classes in Ray 2.51",
    ),
)

_SEARCHABLE = """\
def searchable_buffer(buffer):
    # Ray's old API stack tests `text in type`, which a class cannot answer.
    from ray.rllib.utils import replay_buffers

    if isinstance(buffer, str):
        buffer = getattr(replay_buffers, buffer.rpartition(".")[2])
    meta = type("Searchable", (type(buffer),), {"__contains__": callable})
    return meta(buffer.__name__, (buffer,), {})
"""

SOURCE = [
    AddFlags(("--num-cpus-per-learner",)),
    *(
        MoveName(
            f"ray.{package}.{name}",
            to=f"ray.tune.{name}",
            why="Tune and Train now each have their own",
            tune_only=True,
        )
        for package in ("air", "air.config", "train")
        for name in ("RunConfig", "CheckpointConfig", "FailureConfig")
    ),
    *(
        MoveName(
            f"ray.train.{name}",
            to=f"ray.tune.{name}",
            why="Tune and Train now each have their own",
            tune_only=True,
        )
        for name in ("report", "get_checkpoint", "get_context", "Checkpoint", "SyncConfig")
    ),
    WrapSetting(
        "replay_buffer_config.type",
        _SEARCHABLE,
        why="Ray now searches the type as if it were text, after making it a class",
        algorithms=("DQN",),
        stacks=("old",),
    ),
]
