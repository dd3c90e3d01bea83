"""Ray 2.9: one flag chooses the API stack, and most algorithms leave for rllib_contrib."""

from rlckpt.rules import DropKey, Migration, RenameKey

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
    LEARNER_SKIPPED,
    ENV_RUNNERS_UNLOADABLE,
)
