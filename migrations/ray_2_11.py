"""Ray 2.11: evaluation is rewritten, sampling gets a time limit, and the examples move."""

from rlckpt.rules import AddKeys, DropKey, KeepDefault, Migration, MoveClass, SetKey
from rlckpt.rules.source import Removed, RenameArgument

from .transforms.gone import EXAMPLES_GONE, LEFT_IN_2_9, packages_gone
from .transforms.loading_faults import ENV_RUNNERS_NEVER_LOADED, RECURRENT_HYBRID_UNTRAINABLE

_EXAMPLES = "ray.rllib.examples"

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
    DropKey("sample_async", why="ignored since 2.9"),
    AddKeys("evaluation_force_reset_envs_before_iteration", why="it has no bearing on training"),
    MoveClass(f"{_EXAMPLES}.env", to=f"{_EXAMPLES}.envs.classes"),
    MoveClass(f"{_EXAMPLES}.models", to=f"{_EXAMPLES}._old_api_stack.models"),
    MoveClass(f"{_EXAMPLES}.policy", to=f"{_EXAMPLES}._old_api_stack.policy"),
    MoveClass(f"{_EXAMPLES}.rl_module.random_rl_module", to=f"{_EXAMPLES}.rl_module.random_rlm"),
    MoveClass(f"{_EXAMPLES}.rl_module", to=f"{_EXAMPLES}.rl_modules.classes"),
    EXAMPLES_GONE,
    packages_gone(*LEFT_IN_2_9, "pg", "random_agent", "simple_q"),
    ENV_RUNNERS_NEVER_LOADED,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    Removed(("Algorithm.evaluate(duration_fn)",), "set evaluation_duration"),
    *(
        RenameArgument(f"MultiRLModuleSpec.{method}", "overwrite", to="override")
        for method in ("add_modules", "update")
    ),
    RenameArgument("RLlibCallback.on_environment_created", "env_config", to="env_context"),
]
