"""The stored recipes from which the new stack rebuilds a connector pipeline on its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.components import Component
from rlckpt.agent.pipeline import PACKAGE, Piece, Pipeline, input_space, options_of
from rlckpt.agent.settings import Settings
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Global
from rlckpt.formats.values import name_of
from rlckpt.rules import Step, change, note

from .rl_modules import uses

TIME_AXIS = (
    "ray.rllib.connectors.common.add_time_dim_to_batch_and_zero_pad.AddTimeDimToBatchAndZeroPad"
)
_PREVIOUS = f"{PACKAGE}env_to_module.prev_actions_prev_rewards.PrevActionsPrevRewards"
# The only pieces whose arguments follow from what was saved.
_REBUILDABLE = (
    _PREVIOUS,
    f"{PACKAGE}env_to_module.mean_std_filter.MeanStdFilter",
    f"{PACKAGE}env_to_module.flatten_observations.FlattenObservations",
)
_NEVER_STORED = ("_FrameStacking", "PrevActionsPrevRewards")


def list_pieces(agent: Agent, step: Step) -> Iterator[Finding]:
    """Give each pipeline's constructor its pieces, so that it loads without the algorithm."""
    for pipeline in agent.pipelines:
        name = pipeline.kind.class_name
        pieces = _pieces(pipeline, agent.config) if agent.config else None
        if pieces is None:
            summary = f"{name} loads with the algorithm, but not on its own"
            yield note(summary, why="the order and arguments of your connectors were not saved")
        else:
            pipeline.set_pieces(pieces)
            yield change(f"list the pieces of {name}")


def _pieces(pipeline: Pipeline, config: Settings) -> list[Piece] | None:
    def paths(own: list[str]) -> list[str]:
        has_defaults = config.get(pipeline.kind.switch, True)
        return pipeline.kind.paths(own, config.is_multi_agent) if has_defaults else own

    saved = {name_of(piece.stored_class) or "": piece for piece in pipeline.saved_pieces}
    own = [path for path in saved if path not in paths([])]
    if len(own) > 2 or any(path not in _REBUILDABLE for path in own):
        return None
    # Only the first piece takes in what the pipeline does.
    first = [p for p in own if str(input_space(saved[p])) == str(input_space(pipeline.component))]
    lengths = _history_lengths(saved.values()) if _PREVIOUS in own else {}
    if (len(own) == 2 and len(first) != 1) or (_PREVIOUS in own and not lengths):
        return None
    ordered = paths([*dict.fromkeys(first + own)])
    return [(Global.of(path), (), lengths if path == _PREVIOUS else {}) for path in ordered]


def _history_lengths(pieces: Iterable[Component]) -> dict[str, int]:
    """The options of PrevActionsPrevRewards, as the space of the piece after it shows them."""
    for piece in pieces:
        observations, actions = input_space(piece), input_space(piece, "action")
        parts, choices = (
            observations.parts if observations else {},
            actions and actions.fields.get("n"),
        )
        if choices and parts.keys() >= {"prev_n_actions", "prev_n_rewards"}:
            return {
                "n_prev_actions": parts["prev_n_actions"].shape[0] // scalar(choices),
                "n_prev_rewards": parts["prev_n_rewards"].shape[0],
            }
    return {}


def complete_arguments(agent: Agent, step: Step) -> Iterator[Finding]:
    """Ray 2.39 stored a piece's spaces and none of its options. Most follow from the config."""
    for pipeline in agent.pipelines:
        if (config := agent.config) is None or (pieces := pipeline.pieces) is None:
            continue
        for index, (kind, _, given) in enumerate(pieces):
            is_rays = isinstance(kind, Global) and kind.module.startswith(PACKAGE)
            if not is_rays or kind.name in _NEVER_STORED:
                yield note(
                    f"Ray did not store the options of {name_of(kind)}, so load its pipeline "
                    "through the Algorithm, not on its own",
                    pipeline.component.file,
                )
            if is_rays:
                options = options_of(kind.name, config, pipeline.state_of(kind.name))
                pieces[index] = (kind, (), given | options)
                pipeline.record_arguments(kind.name, pieces[index])
        pipeline.set_pieces(pieces)


def add_time_axis(agent: Agent, step: Step) -> Iterator[Finding]:
    for pipeline in agent.pipelines:
        pieces = pipeline.pieces or []
        names = [getattr(kind, "name", None) for kind, *_ in pieces]
        if "AddStatesFromEpisodesToBatch" in names and TIME_AXIS.rpartition(".")[2] not in names:
            position = names.index("AddStatesFromEpisodesToBatch")
            pieces.insert(position, (Global.of(TIME_AXIS), (), {}))
            pipeline.set_pieces(pieces)
    defaults = ("env_to_module", "learner")
    by_hand = any(
        agent.setting(f"add_default_connectors_to_{n}_pipeline") is False for n in defaults
    )
    if by_hand and uses(agent, "use_lstm"):
        yield note("a pipeline that your code builds in full needs AddTimeDimToBatchAndZeroPad too")


def remove_stateless_pieces(agent: Agent, step: Step) -> None:
    pieces = [piece for pipeline in agent.pipelines for piece in pipeline.saved_pieces]
    for piece in [piece for piece in pieces if piece.state.exists and not piece.state]:
        piece.remove()
