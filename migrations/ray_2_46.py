"""Ray 2.46: evaluation on recorded data."""

from rlckpt.rules import AddKeys, Migration

MIGRATION = Migration(
    AddKeys(
        "offline_evaluation_interval",
        "offline_evaluation_duration",
        "offline_evaluation_parallel_to_training",
        "offline_evaluation_timeout_s",
        "offline_eval_batch_size_per_runner",
        "offline_eval_rl_module_inference_only",
        "offline_eval_runner_health_probe_timeout_s",
        "offline_eval_runner_restore_timeout_s",
        "offline_loss_for_module_fn",
        "broadcast_offline_eval_runner_states",
        "callbacks_on_evaluate_offline_end",
        "callbacks_on_evaluate_offline_start",
        "callbacks_on_offline_eval_runners_recreated",
        "custom_resources_per_offline_eval_runner",
        "dataset_num_iters_per_eval_runner",
        "ignore_offline_eval_runner_failures",
        "max_num_offline_eval_runner_restarts",
        "max_requests_in_flight_per_offline_eval_runner",
        "num_cpus_per_offline_eval_runner",
        "num_gpus_per_offline_eval_runner",
        "num_offline_eval_runners",
        "restart_failed_offline_eval_runners",
        "validate_offline_eval_runners_after_construction",
        why="offline evaluation is new, and off by default",
    ),
)
