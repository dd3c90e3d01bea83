"""Ray 2.39: connectors are always on, and PPO starts on the new stack."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.rules import (
    AddKeys,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    RenameKey,
    Step,
    Transform,
    change,
    loss,
)
from rlckpt.rules.source import (
    Caution,
    LengthenTuples,
    MoveName,
    NoResult,
    Removed,
    Review,
    ServeSetting,
)

from .transforms import model_config, pipelines
from .transforms.connectors import FORCE_CONNECTORS
from .transforms.gone import EXAMPLES_GONE
from .transforms.hybrid import EXPLORATION_STAYS

EPISODES = "output_write_episodes"


def stop_recording_episodes(agent: Agent, step: Step) -> Iterator[Finding]:
    # The old API stack writes batches whatever this says.
    report = change if agent.stack == "old" else loss
    for config in agent.configs:
        is_cut = config.effective("batch_mode") != "complete_episodes"
        if config.effective("output") and config.effective(EPISODES) and is_cut:
            config[EPISODES] = False
            yield report(f"turn {EPISODES} off")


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
        does="turn output_write_episodes off",
        why="recording episodes is now rejected unless batch_mode is complete_episodes",
    ),
    Transform(
        "module-keywords",
        model_config.pass_keywords,
        does="build each module from keyword arguments",
        why="RLModuleConfig is rejected",
    ).naming("RLModuleConfig"),
    Transform(
        "pipeline-pieces",
        pipelines.list_pieces,
        does="list the pieces of each pipeline",
        why="a pipeline now records what it is made of",
    ).only(stack="new"),
    Transform(
        "connector-options",
        pipelines.complete_arguments,
        does="record the options of Ray's connectors",
        why="a pipeline cannot load without them",
    ).only(stack="new"),
    EXAMPLES_GONE,
)


OBSERVING_WORKER = """\
def observing_worker():
    # Ray's own worker no longer calls observation_fn.
    from ray.rllib.evaluation.rollout_worker import RolloutWorker

    class ObservingWorker(RolloutWorker):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            if self.async_env is not None and self.config.observation_fn:
                self.async_env.poll = self.observing(self.async_env.poll)
                self.async_env.try_reset = self.observing(self.async_env.try_reset)

        def observing(self, method):
            def call(*args, **kwargs):
                by_env, *rest = method(*args, **kwargs)
                if isinstance(by_env, dict):
                    by_env = {env: self.observe(obs) for env, obs in by_env.items()}
                return (by_env, *rest)

            return call

        def observe(self, obs):
            if not obs or not isinstance(obs, dict):
                return obs
            return self.config.observation_fn(
                agent_obs=obs,
                worker=self,
                base_env=self.async_env,
                policies=self.policy_map,
                episode=None,
            )

    return ObservingWorker
"""

SOURCE = [
    ServeSetting(
        "observation_fn",
        by="env_runner_cls",
        helper=OBSERVING_WORKER,
        off="enable_connectors",
        lacks="episode",
        why="connectors are always on, and they never call it",
    ),
    LengthenTuples(
        ("original_batches", "other_agent_batches"),
        why="connectors are always on, and they put the policy's ID first",
    ),
    NoResult(
        "Algorithm",
        "training_step",
        why="Ray now reduces the metrics itself, and raises on a result",
        hint="log through self.metrics, and return nothing",
    ),
    Caution(
        "ray.rllib.utils.images.*",
        why="it no longer falls back on scikit-image",
        hint="install opencv-python-headless",
    ),
    Review(
        "observation_fn",
        why="connectors are always on, and they never call it",
        hint="put what it adds in the observations of your environment",
    ),
    MoveName(
        "ray.rllib.evaluation.episode.Episode",
        to="ray.rllib.evaluation.episode_v2.EpisodeV2",
        why="connectors are always on",
    ),
    Removed(
        (
            "EpisodeV2.last_*",
            "EpisodeV2.prev_*",
            "EpisodeV2.batch_builder",
            "EpisodeV2.rnn_state_for",
        ),
        "keep what you need in the info dict, and call last_info_for",
    ),
]
