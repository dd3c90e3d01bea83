"""Ray 2.11: evaluation is rewritten, and sampling gets a time limit."""

from rlckpt.rules import AddKeys, DropKey, KeepDefault, Migration, SetKey

from ._loading_faults import ENV_RUNNERS_NEVER_LOADED

MIGRATION = Migration(
    SetKey("sample_timeout_s", None, why="the new limit of 60 s would cut off a slow environment"),
    KeepDefault(
        "evaluation_sample_timeout_s",
        "sync_filters_on_rollout_workers_timeout_s",
        why="a shorter limit could cut off slow workers",
    ),
    KeepDefault("always_attach_evaluation_results", why="it changes what train() reports"),
    DropKey("enable_async_evaluation", why="evaluation workers are now always asked that way"),
    DropKey(
        "custom_async_evaluation_function",
        why="only custom_evaluation_function is still called",
        neutral=(None,),
    ),
    DropKey("sample_async", why="Ray has ignored it since 2.9"),
    AddKeys("evaluation_force_reset_envs_before_iteration", why="it has no bearing on training"),
    ENV_RUNNERS_NEVER_LOADED,
)
