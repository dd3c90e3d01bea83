"""The connector pipelines of the new stack's env runners, and which pieces each one has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.agent.spaces import Space, read_space
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Global, dig
from rlckpt.formats.values import name_of
from rlckpt.rules import Step, change, note

from ._new_stack import is_multi_agent, keywords

_PACKAGE = "ray.rllib.connectors."
OWN = "the user's own pieces"
FOR_SEVERAL_AGENTS = ("AgentToModuleMapping", "ModuleToAgentUnmapping")
_PREVIOUS = f"{_PACKAGE}env_to_module.prev_actions_prev_rewards.PrevActionsPrevRewards"
# The only pieces whose arguments follow from what was saved.
_REBUILDABLE = (
    _PREVIOUS,
    f"{_PACKAGE}env_to_module.mean_std_filter.MeanStdFilter",
    f"{_PACKAGE}env_to_module.flatten_observations.FlattenObservations",
)


@dataclass(frozen=True)
class Pipeline:
    name: str
    class_name: str
    order: tuple[str, ...]

    @property
    def factory(self) -> str:
        """The setting that holds the user's function for their own pieces."""
        return f"_{self.name}_connector"

    @property
    def folder(self) -> str:
        return f"env_runner/{self.name}_connector/"

    @property
    def path(self) -> str:
        return f"{_PACKAGE}{self.name}.{self.name}_pipeline.{self.class_name}"


PIPELINES = (
    Pipeline(
        "env_to_module",
        "EnvToModulePipeline",
        (
            OWN,
            "common.add_observations_from_episodes_to_batch.AddObservationsFromEpisodesToBatch",
            "common.add_states_from_episodes_to_batch.AddStatesFromEpisodesToBatch",
            "common.agent_to_module_mapping.AgentToModuleMapping",
            "common.batch_individual_items.BatchIndividualItems",
            "common.numpy_to_tensor.NumpyToTensor",
        ),
    ),
    Pipeline(
        "module_to_env",
        "ModuleToEnvPipeline",
        (
            "module_to_env.get_actions.GetActions",
            "common.tensor_to_numpy.TensorToNumpy",
            "module_to_env.unbatch_to_individual_items.UnBatchToIndividualItems",
            "common.module_to_agent_unmapping.ModuleToAgentUnmapping",
            "module_to_env.remove_single_ts_time_rank_from_batch.RemoveSingleTsTimeRankFromBatch",
            OWN,
            "module_to_env.normalize_and_clip_actions.NormalizeAndClipActions",
            "module_to_env.listify_data_for_vector_env.ListifyDataForVectorEnv",
        ),
    ),
)


def list_pieces(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """Give each pipeline's constructor its pieces, so that it loads without the algorithm."""
    for pipeline in PIPELINES:
        for file in checkpoint.glob(f"*{pipeline.folder}{CONSTRUCTOR}"):
            pieces = checkpoint.config and _pieces(checkpoint, checkpoint.config, pipeline, file)
            if pieces is None:
                summary = f"{pipeline.class_name} loads with the algorithm, but not on its own"
                yield note(summary, why="the order and arguments of your connectors were not saved")
            else:
                keywords(checkpoint[file])["connectors"] = pieces
                checkpoint.refresh(file)
                yield change(f"list the pieces of {pipeline.class_name}", file)


def _pieces(
    checkpoint: Checkpoint, config: Config, pipeline: Pipeline, file: str
) -> list[tuple[Global, tuple[()], dict[str, int]]] | None:
    has_defaults = config.get(f"add_default_connectors_to_{pipeline.name}_pipeline", True)
    paths = [
        path if path is OWN else _PACKAGE + path
        for path in (pipeline.order if has_defaults else [OWN])
        if is_multi_agent(config) or not path.endswith(FOR_SEVERAL_AGENTS)
    ]
    stored = {
        name_of(dig(checkpoint[name], "class")) or "": checkpoint[name]
        for name in checkpoint.glob(file.replace(CONSTRUCTOR, f"*/{CONSTRUCTOR}"))
    }
    own = [path for path in stored if path not in paths]
    if len(own) > 2 or any(path not in _REBUILDABLE for path in own):
        return None
    # Only the first piece takes in what the pipeline does.
    first = [path for path in own if str(_input(stored[path])) == str(_input(checkpoint[file]))]
    lengths = _history_lengths(stored.values())
    if (len(own) == 2 and len(first) != 1) or (_PREVIOUS in own and not lengths):
        return None
    place = paths.index(OWN)
    paths[place : place + 1] = dict.fromkeys(first + own)
    return [(Global.of(path), (), lengths if path == _PREVIOUS else {}) for path in paths]


def _input(constructor: Any, index: int = 0) -> Space:
    """The observation space that a piece takes in or, at index 1, the action space."""
    return read_space(dig(constructor, "ctor_args_and_kwargs", 0, index)) or Space("Unknown")


def _history_lengths(constructors: Iterable[Any]) -> dict[str, int]:
    """The options of PrevActionsPrevRewards, as the space of the piece after it shows them."""
    for constructor in constructors:
        parts, choices = _input(constructor).parts, scalar(_input(constructor, 1).fields.get("n"))
        if choices and parts.keys() >= {"prev_n_actions", "prev_n_rewards"}:
            return {
                "n_prev_actions": parts["prev_n_actions"].shape[0] // choices,
                "n_prev_rewards": parts["prev_n_rewards"].shape[0],
            }
    return {}
