"""Ray 2.54: TQC arrives, and IMPALA's and APPO's learners get new queues."""

from rlckpt.rules import (
    AddKeys,
    AdoptDefault,
    EditExperiment,
    Harmless,
    KeepDefault,
    Migration,
    Transform,
)
from rlckpt.rules.source import AddFlags

from .transforms import counters

MIGRATION = Migration(
    KeepDefault(
        "circular_buffer_num_batches", why="it sets how often the target network is updated"
    ),
    AdoptDefault("offline_evaluation_type", why="None stood for the loss, and is now refused"),
    AddKeys(
        "use_circular_buffer",
        "simple_queue_size",
        "burnin_len",
        "prelearner_use_recorded_module_states",
        why="new options, whose defaults do as before",
    ),
    Transform(
        "queue-metrics",
        counters.forget_history,
        does="restart the running averages",
        why="the learner's queues report metrics of another kind",
    ).only("IMPALA", "APPO", stack="new"),
    Harmless(
        "ray.rllib.env.wrappers.unity3d_env.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
    EditExperiment(
        "placeholders",
        lambda experiment: experiment.hash_placeholders_with("sha256"),
        does="name each object of the search space as Tune now does",
        why="its placeholders are hashed with SHA-256",
    ),
)


SOURCE = [
    AddFlags(("--tune-max-report-freq",)),
]
