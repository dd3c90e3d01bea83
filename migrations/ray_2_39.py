"""Ray 2.39: connectors are always on, and PPO starts on the new stack."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.rules import (
    AddKeys,
    DropKey,
    EditData,
    Harmless,
    KeepDefault,
    Migration,
    RenameKey,
    Step,
    Transform,
    change,
    loss,
)

from . import _model_config, _pipelines
from ._connectors import FORCE_CONNECTORS
from ._gone import EXAMPLES_GONE
from ._pipeline_pieces import list_pieces
from .ray_2_34 import EXPLORATION_STAYS

EPISODES = "output_write_episodes"


def stop_recording_episodes(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    # The old API stack writes batches whatever this says.
    report = change if agent.stack(checkpoint) == "old" else loss
    for config in checkpoint.configs:
        is_cut = config.effective("batch_mode") != "complete_episodes"
        if config.effective("output") and config.effective(EPISODES) and is_cut:
            config[EPISODES] = False
            yield report(f"turn {EPISODES} off", config.file, old=True, new=False)


MIGRATION = Migration(
    FORCE_CONNECTORS,
    DropKey("enable_connectors", why="connectors are always on"),
    RenameKey("recreate_failed_env_runners", to="restart_failed_env_runners"),
    KeepDefault(
        "enable_rl_module_and_learner",
        "enable_env_runner_and_connector_v2",
        why="PPO now starts on the new API stack, and the agent stays on its own",
    ),
    EXPLORATION_STAYS,
    Harmless(
        "ray.rllib.env.wrappers.*",
        why="they wrap running environments; --replace binds one that a config names",
    ),
    Harmless(
        "env_runner_health_probe_timeout_s",
        "env_runner_restore_timeout_s",
        why="the same numbers, as floats",
    ),
    Harmless("ray.rllib.evaluation.episode.Episode", why="running episodes were never saved"),
    Harmless(
        "ray.rllib.core.learner.learner.LearnerHyperparameters",
        why="it was an empty stub",
    ),
    AddKeys("input_read_batch_size", why="unset, it follows the train batch size as before"),
    Transform(
        EPISODES,
        stop_recording_episodes,
        why="recording episodes is now rejected unless batch_mode is complete_episodes",
    ),
    EditData("module-keywords", _model_config.pass_keywords, why="RLModuleConfig is rejected"),
    EditData("pipeline-pieces", list_pieces, why="a pipeline now records what it is made of"),
    EditData(
        "connector-options",
        _pipelines.complete_arguments,
        why="a pipeline cannot load without them",
    ),
    EXAMPLES_GONE,
)
