"""Ray 2.35: MultiAgentRLModule becomes MultiRLModule, and MARWIL joins the new stack."""

from __future__ import annotations

from rlckpt.rules import (
    AddFields,
    AddKeys,
    Harmless,
    KeepDefault,
    Migration,
    MoveClass,
    Refuse,
    RenameFields,
    RenameKey,
)
from rlckpt.rules.source import Removed, RenameArgument, RenameMember

from .transforms.hybrid import refuse_hybrid
from .transforms.loading_faults import LEARNER_SKIPPED, RECURRENT_HYBRID_UNTRAINABLE
from .transforms.rl_modules import refuse_tensorflow

MODULES = "ray.rllib.core.rl_module"
SINGLE = f"{MODULES}.rl_module"
ALGORITHMS = "ray.rllib.algorithms"


MIGRATION = Migration(
    refuse_hybrid("BC", last="2.34"),
    refuse_tensorflow("BC", last="2.34"),
    Refuse(
        "marwil-learner",
        "this release cannot run BC on the new API stack",
        why="BC now needs MARWIL's torch learner, which its wheels leave out",
        hint="migrate --to 2.36 or later",
    ).only("BC", stack="new", kind="algorithm", final=True),
    MoveClass(f"{SINGLE}.SingleAgentRLModuleSpec", to=f"{SINGLE}.RLModuleSpec"),
    *(
        MoveClass(
            f"{MODULES}.marl_module.MultiAgentRLModule{part}",
            to=f"{MODULES}.multi_rl_module.MultiRLModule{part}",
        )
        for part in ("", "Config", "Spec")
    ),
    RenameKey("__marl_module_spec", to="__multi_rl_module_spec"),
    RenameFields(
        "marl_module_class",
        {"marl_module_class": "multi_rl_module_class"},
        why="a MultiRLModuleSpec now ignores the former name",
    ).naming(".MultiRLModuleSpec"),
    *(
        AddFields(name, {"learner_only": False}, why="a module may now exist on the learners alone")
        for name in ("RLModuleSpec", "RLModuleConfig")
    ),
    MoveClass(
        f"{ALGORITHMS}.bc.torch.bc_torch_learner.BCTorchLearner",
        to=f"{ALGORITHMS}.marwil.torch.marwil_torch_learner.MARWILTorchLearner",
        why="BC now learns as MARWIL with a beta of 0",
    ),
    Harmless(f"{ALGORITHMS}.bc.bc_learner.BCLearner", why="it was an abstract base class"),
    AddKeys(
        "input_read_episodes",
        "input_compress_columns",
        "input_spaces_jsonable",
        "output_max_rows_per_file",
        "output_write_method",
        "output_write_method_kwargs",
        "output_filesystem",
        "output_filesystem_kwargs",
        "output_write_episodes",
        "lambda_",
        why="only offline data on the new API stack uses them",
    ),
    Harmless("prelearner_class", why="unset, it means OfflinePreLearner, as BC needs"),
    KeepDefault("model.vf_share_layers", why="it decides the shape of the network"),
    LEARNER_SKIPPED,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    RenameMember("AlgorithmConfig.get_marl_module_spec", to="get_multi_rl_module_spec"),
    RenameMember("RLModule.as_multi_agent", to="as_multi_rl_module"),
    RenameArgument("MultiRLModuleSpec", "marl_module_class", to="multi_rl_module_class"),
    *(
        RenameArgument(f"Algorithm.add_{what}", "evaluation_workers", to="add_to_eval_env_runners")
        for what in ("policy", "module")
    ),
    *(
        RenameArgument(
            f"Algorithm.remove_{what}", "evaluation_workers", to="remove_from_eval_env_runners"
        )
        for what in ("policy", "module")
    ),
    RenameArgument("*Episode.*", "neg_indices_left_of_zero", to="neg_index_as_lookback"),
    RenameMember("*RLModuleSpec.as_multi_agent", to="as_multi_rl_module_spec"),
    Removed(("MultiRLModuleSpec.get_marl_config",), "call build()"),
]
