"""Ray 2.42: a connector of its own gives recurrent modules their time axis."""

from rlckpt.rules import Migration, Transform

from . import _pipelines

MIGRATION = Migration(
    Transform(
        "time-axis",
        _pipelines.add_time_axis,
        why="AddStatesFromEpisodesToBatch no longer adds it",
        covers=[_pipelines.TIME_AXIS],
    ).only(stack="new"),
)
