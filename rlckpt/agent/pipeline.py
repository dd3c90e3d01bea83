"""The connector pipelines of the new stack's env runners."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.components import RUNNER, Component
from rlckpt.agent.settings import Settings
from rlckpt.agent.spaces import Space, read_space
from rlckpt.formats.graph import dig

PACKAGE = "ray.rllib.connectors."
OWN = "the user's own pieces"

Piece = tuple[Any, tuple[Any, ...], dict[str, Any]]
"""A connector's class, arguments and keywords."""

_FOR_SEVERAL_AGENTS = ("AgentToModuleMapping", "ModuleToAgentUnmapping")
_FILTER_OPTIONS = ("de_mean_to_zero", "de_std_to_one", "clip_by_value")


@dataclass(frozen=True)
class PipelineKind:
    name: str
    class_name: str
    order: tuple[str, ...]

    @property
    def factory(self) -> str:
        """The setting that holds the user's function for their own pieces."""
        return f"_{self.name}_connector"

    @property
    def switch(self) -> str:
        """The setting that says whether Ray adds its pieces to the user's."""
        return f"add_default_connectors_to_{self.name}_pipeline"

    @property
    def folder(self) -> str:
        return f"{RUNNER}{self.name}_connector/"

    @property
    def path(self) -> str:
        return f"{PACKAGE}{self.name}.{self.name}_pipeline.{self.class_name}"

    def paths(self, own: list[str], is_multi_agent: bool) -> list[str]:
        """The classes of Ray's pieces, with the user's in their place."""
        return [
            path
            for listed in self.order
            for path in (own if listed is OWN else [PACKAGE + listed])
            if is_multi_agent or not path.endswith(_FOR_SEVERAL_AGENTS)
        ]


PIPELINES = (
    PipelineKind(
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
    PipelineKind(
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


@dataclass(frozen=True)
class Pipeline:
    kind: PipelineKind
    component: Component

    @property
    def pieces(self) -> list[Piece] | None:
        """What it is rebuilt from when loaded on its own. None before Ray 2.39."""
        listed = self.component.keywords.get("connectors")
        return [*listed] if isinstance(listed, list) else None

    def set_pieces(self, pieces: list[Piece]) -> None:
        self.component.keywords["connectors"] = pieces

    @property
    def saved_pieces(self) -> list[Component]:
        """Those with a folder: all up to Ray 2.42, and then only the ones that have state."""
        return self.component.children

    def state_of(self, piece: str) -> Entries:
        own, held = self.component.child(piece).state, self.component.state.part(piece)
        return own if own or not held.exists else held

    def record_arguments(self, name: str, piece: Piece) -> None:
        """In the piece's own folder, if it has one."""
        if (saved := self.component.child(name)).exists:
            saved.set_arguments(*deepcopy(piece[1:]))


def input_space(connector: Component, name: str = "observation") -> Space | None:
    """The `observation` or `action` space that a pipeline or a piece takes in."""
    given = dig(connector.args, ("observation", "action").index(name))
    return read_space(given or connector.keywords.get(f"input_{name}_space"))


def options_of(piece: str, config: Settings, state: Entries) -> dict[str, Any]:
    """The keywords that Ray builds one of its own pieces with."""
    agents = {"multi_agent": config.is_multi_agent}
    if piece == "MeanStdFilter":
        first = Entries(next(iter(state.values()), None))
        return agents | {name: first[name] for name in _FILTER_OPTIONS if name in first}
    if piece == "NormalizeAndClipActions":
        return {name: config.get(name) for name in ("normalize_actions", "clip_actions")}
    if piece == "AgentToModuleMapping":
        return {
            "rl_module_specs": set(config.policy_ids),
            "agent_to_module_mapping_fn": deepcopy(config.get("policy_mapping_fn")),
        }
    return agents if piece in ("BatchIndividualItems", "FlattenObservations") else {}
