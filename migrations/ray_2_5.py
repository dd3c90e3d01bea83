"""Ray 2.5: learners take their settings from the config, and are saved in checkpoints."""

from rlckpt.rules import AddKeys, DropKey, Harmless, KeepDefault, Migration, Refuse, Transform
from rlckpt.rules.source import Removed

from .transforms.parameter_numbers import UNWRAP_NUMBERS
from .transforms.swish import fold_slopes

MIGRATION = Migration(
    Refuse(
        "early-rl-module",
        "this agent uses Ray 2.4's experimental RLModules",
        why="Ray 2.5 rebuilt them, and restores them from a learner's state that 2.4 did not save",
        hint="stay on Ray 2.4, or run rlckpt export -o weights.safetensors",
        covers=[
            "ray.rllib.algorithms.*WithRLModule",
            "ray.rllib.algorithms.*BaseLearner",
            "ray.rllib.algorithms.ppo.ppo_base_rl_module.*",
            "ray.rllib.core.models.*",
        ],
    ).only(stack=("hybrid", "new")),
    UNWRAP_NUMBERS.only(stack="old"),
    KeepDefault("vtrace_drop_last_ts", why="it decides which steps the loss counts"),
    DropKey(
        "_learner_hps",
        "_validate_exploration_conf_and_rl_modules",
        "learner_class",
        "minibatch_size",
        why="only the new API stack read it, which this agent does not use",
    ),
    AddKeys(
        "_AlgorithmConfig__prior_exploration_config",
        "_learner_class",
        "_minibatch_size",
        "grad_clip_by",
        "model.always_check_shapes",
        why="only the new API stack reads them",
    ),
    AddKeys(
        "_disable_initialize_loss_from_dummy_batch",
        "grad_clip",
        "lr_schedule",
        why="every algorithm now has them, and by default they do nothing",
    ),
    Harmless("ray.rllib.*HPs", why="stored only as _learner_hps, which is dropped"),
    Transform(
        "swish-slope",
        fold_slopes,
        does="fold the slope of each swish into the weights around it",
        why="swish is now torch's SiLU, which has no slope to learn",
        covers=["ray.rllib.utils.torch_utils.Swish"],
    ),
)


SOURCE = [
    Removed(
        (
            "RLModule.*_state_*_file",
            "Learner.__init__(*)",
            "Learner.add_module(*)",
            "Learner.get_optimizer_obj",
        ),
        "the first Learners were rebuilt; write it anew",
    ),
]
