"""Ray 2.56: optimizers are restored whole again, and learners get custom resources."""

from rlckpt.rules import AddKeys, Harmless, Migration

from .transforms.parameter_numbers import UNWRAP_NUMBERS

MIGRATION = Migration(
    UNWRAP_NUMBERS,
    AddKeys(
        "custom_resources_per_learner",
        "custom_resources_for_main_process",
        "evaluation_unhealthy_workers_timeout_s",
        "evaluation_error_after_n_consecutive_skips",
        why="new options, whose defaults do as before",
    ),
    Harmless(
        "ray.rllib.examples.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
)
