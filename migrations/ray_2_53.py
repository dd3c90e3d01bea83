"""Ray 2.53: metrics are rewritten, with one class for each way of reducing them."""

from rlckpt.rules import AddKeys, Migration, Transform

from . import _counters

MIGRATION = Migration(
    AddKeys("stats_cls_lookup", why="it lists Ray's classes of metric"),
    Transform(
        "counters",
        _counters.make_lifetime_sums,
        why="each metric is now stored by its class",
        covers=["ray.rllib.utils.metrics.stats.*"],
    ).only(stack="new"),
)
