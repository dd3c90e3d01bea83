"""Ray 2.34: config dicts use today's names, and offline data comes through Ray Data."""

from rlckpt.rules import AddKeys, Harmless, KeepDefault, Migration, RenameKey
from rlckpt.rules.source import AddFlags, Caution, MoveName, Removed, RenameArgument, RenameMember

from .transforms.hybrid import EXPLORATION_STAYS
from .transforms.loading_faults import LEARNER_SKIPPED, RECURRENT_HYBRID_UNTRAINABLE
from .transforms.resources import RESOURCES
from .transforms.rl_modules import DQN_LEARNER_MISSING

MIGRATION = Migration(
    DQN_LEARNER_MISSING,
    *(
        RenameKey(old, to=new, why="a policy's config now uses the name that the algorithm's does")
        for old, new in {"num_rollout_workers": "num_env_runners", **RESOURCES}.items()
    ),
    RenameKey("target_update_frequency", to="target_network_update_freq").only("APPO"),
    AddKeys(
        "input_read_method",
        "input_read_method_kwargs",
        "input_read_schema",
        "map_batches_kwargs",
        "iter_batches_kwargs",
        "prelearner_class",
        "prelearner_module_synch_period",
        "dataset_num_iters_per_learner",
        why="they set up offline learning on the new API stack, which starts here",
    ),
    KeepDefault("enable_rl_module_and_learner", why="the agent stays on its API stack"),
    EXPLORATION_STAYS,
    Harmless(
        "ray.rllib.core.rl_module.*WithTargetNetworksInterface",
        why="modules inherited from these, and a checkpoint names only the module's own class",
    ),
    LEARNER_SKIPPED,
    RECURRENT_HYBRID_UNTRAINABLE,
)


_NUMPY_NAMES = {
    "product": "prod", "cumproduct": "cumprod", "alltrue": "all", "sometrue": "any",
    "round_": "round", "Inf": "inf", "Infinity": "inf", "infty": "inf", "NaN": "nan", "NAN": "nan",
    "float": "float64", "float_": "float64", "int": "int_", "bool8": "bool_", "object": "object_",
    "complex": "complex128", "complex_": "complex128", "str": "str_", "unicode_": "str_",
}  # fmt: skip

SOURCE = [
    *(
        Caution(
            f"gym*.spaces.{space}",
            why="it may come with numpy 2, under which Ray flattens nothing but arrays for a Box",
            hint="in an observation, give each Box within it an array, and not a list or a number",
            stacks=("old",),
        )
        for space in ("Tuple", "Dict")
    ),
    AddFlags(("--log-level", "--output")),
    RenameMember("Algorithm.workers", to="env_runner_group"),
    RenameMember("Algorithm.evaluation_workers", to="eval_env_runner_group"),
    RenameMember("EnvRunnerGroup.local_worker()", to="local_env_runner"),
    *(
        RenameArgument(f"EnvRunnerGroup.{method}", "local_worker", to="local_env_runner")
        for method in ("foreach_worker", "foreach_worker_with_id")
    ),
    Removed(
        ("*.import_*model*", "ModelV2.import_from_h5"),
        "load the weights yourself, and call set_weights",
    ),
    *(
        MoveName(
            f"numpy.{old}", to=f"numpy.{new}", why="it may come with numpy 2, which lacks that name"
        )
        for old, new in _NUMPY_NAMES.items()
    ),
]
