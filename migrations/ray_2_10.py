"""Ray 2.10: env runners get connectors of their own, and execution plans go."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.journal import SETTINGS
from rlckpt.findings import Finding
from rlckpt.formats.values import fresh
from rlckpt.rules import (
    AddKeys,
    ConvertKey,
    DropKey,
    EditExperiment,
    Harmless,
    Migration,
    MoveClass,
    Step,
    Transform,
    blocker,
    change,
    loss,
)
from rlckpt.rules.source import Removed

from .transforms import tune_state
from .transforms.gone import EXAMPLES_GONE
from .transforms.loading_faults import ENV_RUNNERS_NEVER_LOADED
from .transforms.rl_modules import images

_RETIRED_FILTERS: dict[tuple[int, ...], object] = {
    (480, 640): [[16, [24, 32], [14, 18]], [32, [6, 6], 4], [256, [9, 9], 1]],
    (240, 320): [[16, [12, 16], [7, 9]], [32, [6, 6], 4], [256, [9, 9], 1]],
}
_INITIALIZERS = [
    f"model.{layer}_{part}_initializer{ending}"
    for layer, weights in {
        "fcnet": "weights",
        "post_fcnet": "weights",
        "lstm": "weights",
        "conv": "kernel",
        "conv_transpose": "kernel",
    }.items()
    for part in (weights, "bias")
    for ending in ("", "_config")
]


def _image_sizes(agent: Agent) -> set[tuple[int, ...]]:
    """Channels come last or first."""
    return {shape[:2] if shape[:2] in _RETIRED_FILTERS else shape[1:] for shape in images(agent)}


def keep_conv_filters(agent: Agent, step: Step) -> Iterator[Finding]:
    sizes = _image_sizes(agent)
    if not sizes & _RETIRED_FILTERS.keys():
        return
    for model in agent.having("fcnet_hiddens", SETTINGS):
        if model.get("conv_filters") or model.get("custom_model"):
            continue
        if len(sizes) > 1:
            yield blocker(
                "one conv_filters setting cannot serve images of several sizes",
                hint="migrate --to 2.9",
            )
            return
        model["conv_filters"] = filters = fresh(_RETIRED_FILTERS[min(sizes)])
        yield change(f"set model.conv_filters to {filters}")


def require_vtrace(agent: Agent, step: Step) -> Iterator[Finding]:
    for config in agent.holding("vtrace"):
        if not config["vtrace"]:
            config["vtrace"] = True
            yield loss("further training will use V-trace", hint="migrate --to 2.9")


MIGRATION = Migration(
    MoveClass(
        "ray.rllib.core.learner.learner.TorchCompileWhatToCompile",
        to="ray.rllib.algorithms.algorithm_config.TorchCompileWhatToCompile",
    ),
    DropKey("_disable_execution_plan_api", why="execution plans are gone", neutral=(True,)),
    DropKey("vtrace_drop_last_ts", why="ignored since 2.6"),
    Transform(
        "vtrace", require_vtrace, does="turn vtrace on", why="vtrace=False is now rejected"
    ).only("APPO", "IMPALA"),
    Transform(
        "model.conv_filters",
        keep_conv_filters,
        does="keep the convolutions for large images",
        why="images of 240x320 and 480x640 no longer have default filters",
    ),
    *(
        ConvertKey(key, lambda _: False, why="Ray 2.9's env runner ignored it").only(
            "PPO", stack="new"
        )
        for key in ("normalize_actions", "clip_actions")
    ),
    AddKeys(
        "_env_to_module_connector",
        "_module_to_env_connector",
        "_learner_connector",
        "add_default_connectors_to_env_to_module_pipeline",
        "add_default_connectors_to_module_to_env_pipeline",
        "add_default_connectors_to_learner_pipeline",
        "episode_lookback_horizon",
        "_per_module_overrides",
        "custom_async_evaluation_function",
        "train_batch_size_per_learner",
        "mini_batch_size_per_learner",
        "use_curiosity",
        *_INITIALIZERS,
        why="their defaults change nothing",
    ),
    Harmless(
        "torch_compile_learner_what_to_compile",
        why="the same member of the enum, which moved",
    ),
    Harmless(
        "*Hyperparameters",
        "*.LearnerSpec",
        why="a Learner now reads the config itself, and these were never stored",
    ),
    Harmless(
        "*.CloudPickler",
        "*.MultiCallbacks",
        "*.MultiAgentEpisode",
        "*.Postprocessing",
        "*.ScaledFloatFrame",
        "*.BufferWithInfiniteLookback",
        "*._IndexMapping",
        why="stubs, and objects that exist only while Ray runs",
    ),
    EXAMPLES_GONE,
    ENV_RUNNERS_NEVER_LOADED,
    EditExperiment(
        "tune-staging",
        tune_state.stage_in_session,
        does="give each trial's storage a syncer and a time",
        why="Tune now stages its files in the session's folder, not in ~/ray_results",
    ),
)


SOURCE = [
    Removed(("ray.rllib.core.models.base.STATE_*",), "read it from ray.rllib.core.columns.Columns"),
    Removed(("Algorithm.execution_plan", "Algorithm.train_exec_impl"), "override training_step"),
    Removed(
        (
            "AlgorithmConfig.get_*learner_*",
            "Learner.hps",
            "Learner.*(hps)",
            "Learner.update",
            "IMPALAConfig.get_replay_ratio",
        ),
        "a Learner now reads the config itself",
    ),
    Removed(
        ("ray.tune.get_trial_*", "ray.tune.checkpoint_dir", "ray.tune.is_session_enabled"),
        "ask get_context(), and report checkpoints with report(checkpoint=)",
    ),
]
