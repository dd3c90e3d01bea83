"""Ray 2.53: metrics are rewritten, with one class for each way of reducing them."""

from rlckpt.rules import AddKeys, Harmless, Migration, MoveClass, Transform
from rlckpt.rules.source import AddMethod, ReplaceArgument

from .transforms import counters, runner_model

MIGRATION = Migration(
    AddKeys("stats_cls_lookup", why="it lists Ray's classes of metric"),
    Transform(
        "bc_iters",
        counters.end_behaviour_cloning,
        does="set bc_iters to 0, as CQL is past cloning behaviour",
        why="its count of updates now restarts with each iteration",
    ).only("CQL", stack="new", kind="algorithm"),
    Transform(
        "counters",
        counters.make_lifetime_sums,
        does="convert the lifetime counters",
        why="each metric is now stored by its class",
        covers=["ray.rllib.utils.metrics.stats.*"],
    ).only(stack="new"),
    Transform(
        "runner-network",
        runner_model.report_other_network,
        does="point out a module that acted with other layers than it learned with",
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


_SET_STATE = """\
def set_state(self, state):
    from ray.rllib.utils.torch_utils import convert_to_torch_tensor
    self.load_state_dict(convert_to_torch_tensor(state), strict=False)
"""

SOURCE = [
    AddMethod(
        "TorchRLModule",
        beside="get_state",
        source=_SET_STATE,
        why="Ray's set_state now raises if get_state leaves out weights that the module has",
    ),
    ReplaceArgument(
        "MetricsLogger.log_value", "reduce", None, "item_series", why="None now takes an average"
    ),
    *(
        ReplaceArgument(
            f"MetricsLogger.{method}",
            "reduce",
            "sum",
            "lifetime_sum",
            why="a sum now starts again at each iteration",
            unless=("window", "clear_on_reduce"),
        )
        for method in ("log_value", "log_dict")
    ),
]
