"""The stored recipes from which the new stack rebuilds a connector pipeline on its own."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global, dig, mapping
from rlckpt.formats.values import name_of
from rlckpt.rules import Step, change, note, tidy

from ._new_stack import is_multi_agent, keywords, model_configs, module_ids

TIME_AXIS = (
    "ray.rllib.connectors.common.add_time_dim_to_batch_and_zero_pad.AddTimeDimToBatchAndZeroPad"
)
_PIECE = "*env_runner/*_connector/*/"
_FILTER_OPTIONS = ("de_mean_to_zero", "de_std_to_one", "clip_by_value")
_NEVER_STORED = ("_FrameStacking", "PrevActionsPrevRewards")


def complete_arguments(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Ray 2.39 stored a piece's spaces and none of its options. Most follow from the config."""
    if (config := checkpoint.config) is None:
        return
    for file, pieces in _pipelines(checkpoint):
        for index, piece in enumerate(pieces):
            kind = dig(piece, 0)
            is_rays = isinstance(kind, Global) and kind.module.startswith("ray.rllib.connectors")
            if not is_rays or kind.name in _NEVER_STORED:
                yield note(
                    f"Ray did not store the options of {name_of(kind)}, so load its pipeline "
                    "through the Algorithm, not on its own",
                    file,
                )
            if not is_rays:
                continue
            folder = file.removesuffix(CONSTRUCTOR) + kind.name + "/"
            options = options_of(kind.name, config, checkpoint.state(folder + "state"))
            pieces[index] = (kind, (), mapping(dig(piece, 2)) | options)
            if own := mapping(checkpoint.get(folder + CONSTRUCTOR)):
                own["ctor_args_and_kwargs"] = copy.deepcopy(pieces[index][1:])
                checkpoint.refresh(folder + CONSTRUCTOR)
        checkpoint.refresh(file)
        yield change("record the options of Ray's connectors", file)


def add_time_axis(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file, pieces in _pipelines(checkpoint):
        names = [getattr(dig(piece, 0), "name", None) for piece in pieces]
        if "AddStatesFromEpisodesToBatch" in names and TIME_AXIS.rpartition(".")[2] not in names:
            position = names.index("AddStatesFromEpisodesToBatch")
            pieces.insert(position, (Global.of(TIME_AXIS), (), {}))
            checkpoint.refresh(file)
            yield change("add AddTimeDimToBatchAndZeroPad to the stored pipeline", file)
    config: Mapping[str, Any] = checkpoint.config or {}
    defaults = ("env_to_module", "learner")
    by_hand = any(config.get(f"add_default_connectors_to_{n}_pipeline") is False for n in defaults)
    if by_hand and any(model.get("use_lstm") for _, model in model_configs(checkpoint)):
        yield note("a pipeline that your code builds in full needs AddTimeDimToBatchAndZeroPad too")


def remove_stateless_pieces(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    folders = (name.removesuffix(CONSTRUCTOR) for name in checkpoint.glob(_PIECE + CONSTRUCTOR))
    for folder in [each for each in folders if checkpoint.state(f"{each}state") == {}]:
        for file in [name for name in checkpoint.files if name.startswith(folder)]:
            del checkpoint[file]
            yield tidy("remove the folders of connectors that have no state", file)


def _pipelines(checkpoint: Checkpoint) -> Iterator[tuple[str, list[Any]]]:
    for file in checkpoint.glob(f"*_connector/{CONSTRUCTOR}"):
        if isinstance(pieces := keywords(checkpoint[file]).get("connectors"), list):
            yield file, pieces


def options_of(piece: str, config: Config, state: Any) -> dict[str, Any]:
    agents = {"multi_agent": is_multi_agent(config)}
    if piece == "MeanStdFilter":
        first = mapping(next(iter(mapping(state).values()), None))
        return agents | {name: first[name] for name in _FILTER_OPTIONS if name in first}
    if piece == "NormalizeAndClipActions":
        return {name: config.get(name) for name in ("normalize_actions", "clip_actions")}
    if piece == "AgentToModuleMapping":
        return {
            "rl_module_specs": set(module_ids(config)),
            "agent_to_module_mapping_fn": copy.deepcopy(config.get("policy_mapping_fn")),
        }
    return agents if piece in ("BatchIndividualItems", "FlattenObservations") else {}
