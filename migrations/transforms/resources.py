"""Ray 2.23 renamed these settings, and dicts of them followed only in 2.34."""

from __future__ import annotations

RESOURCES = {
    "num_cpus_for_local_worker": "num_cpus_for_main_process",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_learner_workers": "num_learners",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
}
