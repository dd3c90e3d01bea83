"""Ray 2.53: metrics are rewritten, with one class for each way of reducing them."""

from rlckpt.rules import AddKeys, EditData, Harmless, Migration, MoveClass, Transform

from . import _counters, _runner_model

MIGRATION = Migration(
    AddKeys("stats_cls_lookup", why="it lists Ray's classes of metric"),
    EditData(
        "counters",
        _counters.make_lifetime_sums,
        why="each metric is now stored by its class",
        covers=["ray.rllib.utils.metrics.stats.*"],
    ).only(stack="new"),
    Transform(
        "runner-network",
        _runner_model.report_other_network,
        why="env runners now complete an RLModuleSpec's model config as the learner does",
    ).only(stack="new"),
    *(
        MoveClass(f"ray.rllib.examples.{module}", to=f"ray.rllib.examples._old_api_stack.{module}")
        for module in ("centralized_critic", "compute_adapted_gae_on_postprocess_trajectory")
    ),
    Harmless(
        "ray.rllib.examples.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
)
