"""Ray 2.42: a connector of its own gives recurrent modules their time axis."""

from rlckpt.rules import Harmless, Migration, Transform
from rlckpt.rules.source import AddFlags, RenameMember

from .transforms import pipelines

MIGRATION = Migration(
    Transform(
        "time-axis",
        pipelines.add_time_axis,
        does="add AddTimeDimToBatchAndZeroPad to the stored pipeline",
        why="AddStatesFromEpisodesToBatch no longer adds it",
        covers=[pipelines.TIME_AXIS],
    ).only(stack="new"),
    Harmless("ray.rllib.algorithms.dqn.learner_thread.*", why="a thread, which nothing stores"),
    Harmless(
        "ray.rllib.env.wrappers.exception_wrapper.*",
        "ray.rllib.models.*.noop.*",
        "ray.rllib.models.torch.modules.convtranspose2d_stack.*",
        "ray.rllib.examples.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
)


SOURCE = [
    AddFlags(("--num-aggregator-actors-per-learner",)),
    RenameMember("Algorithm.restore_workers", to="restore_env_runners"),
]
