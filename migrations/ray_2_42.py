"""Ray 2.42: a connector of its own gives recurrent modules their time axis."""

from rlckpt.migrations import _pipelines
from rlckpt.rules import Migration, Transform

MIGRATION = Migration(
    Transform(
        "time-axis",
        _pipelines.add_time_axis,
        why="AddStatesFromEpisodesToBatch no longer adds it",
        covers=[_pipelines.TIME_AXIS],
    ).only(stack="new"),
)
