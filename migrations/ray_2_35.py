"""Ray 2.35: MultiAgentRLModule becomes MultiRLModule, and MARWIL joins the new stack."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import attributes
from rlckpt.rules import (
    AddKeys,
    EditData,
    Harmless,
    KeepDefault,
    Migration,
    MoveClass,
    Refuse,
    RenameKey,
    Step,
    change,
)

from ._hybrid import refuse_hybrid
from ._loading_faults import LEARNER_SKIPPED, RECURRENT_HYBRID_UNTRAINABLE
from ._rl_modules import SINGLE, AddFields, refuse_tensorflow

MODULES = "ray.rllib.core.rl_module"
ALGORITHMS = "ray.rllib.algorithms"


def rename_class_field(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file, spec in checkpoint.instances("MultiRLModuleSpec"):
        state = attributes(spec)
        state["multi_rl_module_class"] = state.pop("marl_module_class")
        yield change("rename marl_module_class to multi_rl_module_class", file)


MIGRATION = Migration(
    refuse_hybrid("BC", last="2.34"),
    refuse_tensorflow("BC", last="2.34"),
    Refuse(
        "marwil-learner",
        "this release cannot run BC on the new API stack",
        why="BC now needs MARWIL's torch learner, which its wheels leave out",
        hint="migrate --to 2.36 or later",
        when=lambda checkpoint: checkpoint.kind == "algorithm",
    ).only("BC", stack="new", final=True),
    MoveClass(f"{SINGLE}.SingleAgentRLModuleSpec", to=f"{SINGLE}.RLModuleSpec"),
    *(
        MoveClass(
            f"{MODULES}.marl_module.MultiAgentRLModule{part}",
            to=f"{MODULES}.multi_rl_module.MultiRLModule{part}",
        )
        for part in ("", "Config", "Spec")
    ),
    RenameKey("__marl_module_spec", to="__multi_rl_module_spec"),
    EditData("marl_module_class", rename_class_field, why="the former name is now ignored"),
    AddFields(
        "RLModuleSpec",
        "RLModuleConfig",
        fields={"learner_only": False},
        why="a module may now exist on the learners alone",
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
