"""Ray 2.42: a connector of its own gives recurrent modules their time axis."""

from rlckpt.rules import EditData, Harmless, Migration

from . import _pipelines

MIGRATION = Migration(
    EditData(
        "time-axis",
        _pipelines.add_time_axis,
        why="AddStatesFromEpisodesToBatch no longer adds it",
        covers=[_pipelines.TIME_AXIS],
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
