"""The connectors that take over from the old stack's preprocessor, filter and distribution."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.pipeline import PACKAGE, PIPELINES, Piece, PipelineKind, options_of
from rlckpt.agent.settings import Settings
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global
from rlckpt.formats.npy import encode_array
from rlckpt.networks.description import Actor, Filter
from rlckpt.networks.new_stack import CAST, MODULE_FILTER, PREVIOUS_STEP, SQUASH
from rlckpt.networks.weights import to_array
from rlckpt.rules import Step, change
from rlckpt.upgrade.new_stack.functions import FILTER, stored_function
from rlckpt.upgrade.new_stack.policies import Converted
from rlckpt.upgrade.new_stack.settings import NewConfig

_FLATTEN = f"{PACKAGE}env_to_module.flatten_observations.FlattenObservations"
_PARAMETERS = "env, spaces, device"  # Releases pass the first, or all three.

# Functions that each make a connector which Ray lacks. They are stored in the checkpoint.
_SOURCES = {
    # The new stack squashes SAC's sampled actions, but not its greedy one.
    SQUASH: """
    class SquashGreedyActions(ConnectorV2):
        def __call__(self, *, batch, explore=None, **others):
            if not explore:
                squash = lambda action, *ids: tanh(action)
                self.foreach_batch_item_change_in_place(batch, "actions", squash)
            return batch

    return SquashGreedyActions()""",
    CAST: """
    class FloatObservations(ConnectorV2):
        def __call__(self, *, batch, episodes, **others):
            for episode in self.single_agent_episode_iterator(episodes):
                image = episode.get_observations(-1).astype("float32")
                episode.set_observations(at_indices=-1, new_data=image)
            return batch

    return FloatObservations()""",
    # Ray's has a filter for each agent. The old stack had one for each policy.
    MODULE_FILTER: """
    class FilterByModule(MeanStdFilter):
        def __call__(self, *, batch, episodes, **others):
            if self._filters is None:
                self._init_new_filters()
            for episode in self.single_agent_episode_iterator(episodes):
                if episode.module_id in shapes:
                    raw = episode.get_observations(-1)
                    seen = self._filters[episode.module_id](raw, update=self._update_stats)
                    episode.set_observations(at_indices=-1, new_data=seen)
            return batch

        def _init_new_filters(self):
            self._filters = {key: Filter(array(shapes[key]), clip=None) for key in shapes}

        def merge_states(self, states):
            for key in shapes:
                MeanStdFilter.merge_states(self, [{key: state[key]} for state in states])
            return self.get_state()

    return FilterByModule(multi_agent=True, clip_by_value=float("inf"))""",
    # Ray's takes only Discrete actions. As on the old stack, an episode follows action 0.
    PREVIOUS_STEP: """
    import numpy as np
    import tree

    class AppendPreviousStep(ConnectorV2):
        def recompute_output_observation_space(self, observations, actions):
            return Box(-np.inf, np.inf, (width,), np.float32) if width else observations

        def __call__(self, *, batch, episodes, **others):
            for episode in self.single_agent_episode_iterator(episodes):
                counts, takes_reward = fed.get(episode.module_id or "default_policy", ((), False))
                if not (counts or takes_reward):
                    continue
                action, reward = np.zeros(len(counts)), 0.0
                if episode.t:
                    action = np.hstack(tree.flatten(episode.get_actions(-1)))
                    reward = episode.get_rewards(-1)
                parts = [np.arange(n) == x if n else x for n, x in zip(counts, action)]
                seen = [np.ravel(episode.get_observations(-1)), *parts, [reward] * takes_reward]
                episode.set_observations(at_indices=-1, new_data=np.hstack(seen).astype("float32"))
            return batch

    return AppendPreviousStep()""",
}


def pieces(pipeline: PipelineKind, policies: list[Converted], config: NewConfig) -> list[Piece]:
    """Those that Ray ships, from which it rebuilds the pipeline on its own."""
    own = []
    if pipeline is PIPELINES[0]:
        if any(each.flattens for each in policies):
            own.append(_FLATTEN)
        if policies[0].filter and not config.multi_agent:
            own.append(FILTER)
    paths = pipeline.paths(own, config.multi_agent)
    view, state = Settings(config.entries), Entries(filter_state(policies, config))
    return [(kind, (), options_of(kind.name, view, state)) for kind in map(Global.of, paths)]


def filter_state(policies: list[Converted], config: NewConfig) -> dict[Any, Any]:
    return {
        each.id if config.multi_agent else None: _stored(each.filter)
        for each in policies
        if each.filter
    }


def _stored(old: Filter) -> dict[str, Any]:
    statistics = {
        "num_pushes": old.count,
        "mean_array": encode_array(to_array(old.mean)),
        "std_array": encode_array(to_array(old.squares)),
    }
    return {
        "shape": to_array(np.array(old.mean.shape, "<i8")).node(),
        "de_mean_to_zero": old.centres,
        "de_std_to_one": old.scales,
        # Ray makes a space of the limit, so it takes no None.
        "clip_by_value": old.clip or np.inf,
        "running_stats": [statistics],
    }


def add_factories(agent: Agent, policies: list[Converted], step: Step) -> Iterator[Finding]:
    """A config holds a function that makes the connectors, in bytecode for the target's Python."""
    incoming, outgoing = (agent.pipeline(kind).pieces or [] for kind in PIPELINES)
    shapes = {each.id: each.filter.mean.shape for each in policies if each.filter}
    several = bool(agent.config and agent.config.is_multi_agent)
    fed = {each.id: _previous_step(each.actor) for each in policies if each.previous_width}
    values = {"shapes": shapes, "fed": fed, "width": None if several else policies[0].width}

    def added(wanted: dict[str, Any]) -> list[Piece]:
        names = filter(wanted.get, wanted)
        return [
            (stored_function(n, _PARAMETERS, _SOURCES[n], step, **values), (), {}) for n in names
        ]

    shipped = [
        each for each in incoming if each[0].name in ("FlattenObservations", "MeanStdFilter")
    ]
    casts = any(each.casts for each in policies)
    first = shipped + added({CAST: casts, MODULE_FILTER: several and shapes, PREVIOUS_STEP: fed})
    last = added({SQUASH: any(each.actor.network.kind == "squashed" for each in policies)})
    incoming[: len(shipped)], outgoing[-2:-2] = first, last
    for kind, own, listed in zip(PIPELINES, (first, last), (incoming, outgoing), strict=True):
        if own:
            agent.pipeline(kind).set_pieces(listed)
            yield from _set_factory(agent, kind, own, step)


def _previous_step(actor: Actor) -> tuple[list[int], bool]:
    """For each number of the action, its choices or 0; and whether the reward follows."""
    lstm = actor.network.lstm
    assert lstm
    counts = [count for part in actor.action for count in part.counts or [0] * part.size]
    return counts * bool(lstm.action_width), lstm.takes_reward


def _set_factory(
    agent: Agent, pipeline: PipelineKind, own: list[Piece], step: Step
) -> Iterator[Finding]:
    calls = ", ".join(f"pieces[{n}][0](**pieces[{n}][2])" for n in range(len(own)))
    factory = stored_function(pipeline.name, _PARAMETERS, f" return [{calls}]", step, pieces=own)
    for config in agent.complete_configs:
        config[pipeline.factory] = deepcopy(factory)
        yield change(f"{pipeline.factory} makes the agent's connectors")
