"""Ray 2.9: one flag chooses the API stack, and most algorithms leave for rllib_contrib."""

from rlckpt.rules import DropKey, Harmless, Migration, RenameKey

from ._gone import EXAMPLES_GONE, LEFT_IN_2_9, packages_gone
from ._loading_faults import ENV_RUNNERS_UNLOADABLE, LEARNER_SKIPPED

MIGRATION = Migration(
    RenameKey(
        "_enable_rl_module_api",
        to="_enable_new_api_stack",
        why="one flag now turns on both RLModules and Learners",
    ),
    DropKey("_enable_learner_api", why="it always had to equal _enable_rl_module_api"),
    RenameKey("rl_module_spec", to="_rl_module_spec", why="rl_module_spec is now a property"),
    DropKey("sample_async", why="workers no longer sample in a thread", neutral=(False,)),
    Harmless(
        "exploration_config.type",
        "_AlgorithmConfig__prior_exploration_config",
        why="these defaults follow the API stack, and every config stores its own",
    ),
    packages_gone(*LEFT_IN_2_9),
    Harmless(
        "*.UpdateKL",
        "*.UpdateTargetAndKL",
        "*.AsyncSampler",
        "*.SingleAgentGymEnvRunner",
        "*._Episode",
        "ray.rllib.execution.*",
        why="they work while training runs, and no checkpoint stores one",
    ),
    Harmless(
        "ray.rllib.models.base_model.*",
        "ray.rllib.models.jax.*",
        "ray.rllib.models.temp_spec_classes.*",
        "ray.rllib.models.*.primitives.*",
        "ray.rllib.models.torch.model.*",
        why="prototypes, which no algorithm uses",
    ),
    EXAMPLES_GONE,
    LEARNER_SKIPPED,
    ENV_RUNNERS_UNLOADABLE,
)
