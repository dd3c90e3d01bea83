"""The connector pipelines of the new stack's env runners, and which pieces each one has."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.checkpoint.config import Config
from rlckpt.checkpoint.layout import CONSTRUCTOR
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global, dig
from rlckpt.formats.values import name_of
from rlckpt.rules import Step, change, note

from ._new_stack import is_multi_agent, keywords

_PACKAGE = "ray.rllib.connectors."
OWN = "the user's own pieces"
FOR_SEVERAL_AGENTS = ("AgentToModuleMapping", "ModuleToAgentUnmapping")
# The only pieces whose arguments follow from what was saved.
_REBUILDABLE = (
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
            paths = checkpoint.config and _paths(checkpoint, checkpoint.config, pipeline, file)
            if paths is None:
                summary = f"{pipeline.class_name} loads with the algorithm, but not on its own"
                yield note(summary, why="the order and arguments of your connectors were not saved")
            else:
                keywords(checkpoint[file])["connectors"] = [(Global.of(p), (), {}) for p in paths]
                yield change(f"list the pieces of {pipeline.class_name}", file)


def _paths(
    checkpoint: Checkpoint, config: Config, pipeline: Pipeline, file: str
) -> list[str] | None:
    has_defaults = config.get(f"add_default_connectors_to_{pipeline.name}_pipeline", True)
    paths = [
        path if path is OWN else _PACKAGE + path
        for path in (pipeline.order if has_defaults else [OWN])
        if is_multi_agent(config) or not path.endswith(FOR_SEVERAL_AGENTS)
    ]
    stored = checkpoint.glob(file.replace(CONSTRUCTOR, f"*/{CONSTRUCTOR}"))
    classes = (name_of(dig(checkpoint[name], "class")) or "" for name in stored)
    own = [path for path in classes if path not in paths]
    if len(own) > 1 or any(path not in _REBUILDABLE for path in own):
        return None
    place = paths.index(OWN)
    return [*paths[:place], *own, *paths[place + 1 :]]
