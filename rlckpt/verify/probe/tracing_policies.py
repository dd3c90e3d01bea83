"""One step of a Policy, of the old or the hybrid stack, as a function of tensors."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any
from unittest import mock

import numpy as np
import torch
import tree

from . import tracing_steps as steps
from .settings import entries
from .tracing_memory import Memory
from .tracing_steps import UntraceableError, is_a

_PLUMBING = (
    *("StateBufferConnector", "ViewRequirementAgentConnector"),
    *("ConvertToNumpyConnector", "ImmutableActionsConnector"),
)
_UNKNOWN = {"infos": {}, "agent_index": 0}
_TORCH_POLICIES = ("ray.rllib.policy.torch_policy", "ray.rllib.policy.torch_policy_v2")


class PolicyStep:
    def __init__(self, subject: Any, worker: Any, name: str) -> None:
        self._worker, self._name = worker, name
        self._policy = policy = worker.policy_map[name] if worker else subject
        self.network, self.action_space = getattr(policy, "model", None), policy.action_space
        self.own_connectors: list[str] = []
        if not isinstance(self.network, torch.nn.Module):
            raise UntraceableError(f"is a {type(policy).__name__}, which has no torch model")
        self.torch_parts = [self.network]
        # Without connectors, the sampler rescales for all policies alike.
        self._config = policy.config
        if worker:
            self._config = vars(worker).get("config") or worker.policy_config
        settings = entries(self._config)
        if settings.get("observation_fn") or settings.get("multiagent", {}).get("observation_fn"):
            raise UntraceableError("has an observation_fn, which sees all agents at once")
        filters = settings.get("observation_filter", "NoFilter") != "NoFilter"
        if filters and not (worker or getattr(policy, "agent_connectors", None)):
            raise UntraceableError("has a filter that only the Algorithm's checkpoint holds")
        self._initial = policy.get_initial_state()

    def __call__(self, observation: Any, memory: Memory) -> tuple[Any, Any]:
        """The action that the environment gets, and the distribution's inputs."""
        from ray.rllib.policy.sample_batch import SampleBatch

        seen, reward_limit = self._incoming(observation)
        views = self._views()
        past = {
            column: self._past(column, steps.as_floats(seen), reward_limit, reach, memory)
            for column, reach in _reaches(views).items()
        }
        batch = {name: _view_of(past[column], *view) for name, (column, *view) in views.items()}
        given = SampleBatch({**batch, **self._blanks()})
        action, states, extras = self._act(given, memory)
        for name in given.accessed_keys & _UNKNOWN.keys():
            raise UntraceableError(f"reads {name}, which is no part of its observation")
        memory.keep_action(action)
        if "state_out" in past:  # The hybrid stack's
            memory.keep_nest(states)
        for index, state in enumerate(states if "state_out_0" in past else ()):
            window = torch.cat([past[f"state_out_{index}"], state[:, None]], 1)[:, 1:]
            memory.keep(self._state_name(index), window if window.shape[1] > 1 else state)
        return self._outgoing(action), extras.get("action_dist_inputs")

    def _blanks(self) -> dict[str, Any]:
        """Only to see if they are read: a model may do without them in silence."""
        views = self._policy.view_requirements
        is_hybrid = hasattr(self.network, "forward_inference")  # Ray reads every column for it.
        return {
            name: np.array([blank])
            for name, blank in _UNKNOWN.items()
            if name in views and views[name].used_for_compute_actions and not is_hybrid
        }

    def _incoming(self, seen: Any) -> tuple[Any, Any]:
        policy, worker = self._policy, self._worker
        if not getattr(policy, "agent_connectors", None):
            preprocessor = worker.preprocessors.get(self._name) if worker else _preprocessor(policy)
            normalizer = worker and worker.filters.get(self._name)
            seen = steps.filtered(steps.preprocessed(seen, preprocessor), normalizer)
            return seen, None  # The sampler clips rewards only once the episode is over.
        reward_limit = None
        for connector in policy.agent_connectors.connectors:
            kind = type(connector).__name__
            if kind == "ObsPreprocessorConnector":
                seen = steps.preprocessed(seen, connector._preprocessor)
            elif kind.endswith("MeanStdObservationFilterAgentConnector"):
                seen = steps.filtered(seen, connector.filter)
            elif kind == "ClipRewardAgentConnector":
                reward_limit = connector.sign or connector.limit
            elif kind not in _PLUMBING:
                seen = self._own(connector, _transform_observation, seen)
        return seen, reward_limit

    def _outgoing(self, action: Any) -> Any:
        space, config = self.action_space, self._config
        if not getattr(self._policy, "agent_connectors", None):
            return steps.rescaled(
                action, space, config["normalize_actions"], config["clip_actions"]
            )
        for connector in self._policy.action_connectors.connectors:
            kind = type(connector).__name__
            if kind in ("NormalizeActionsConnector", "ClipActionsConnector"):
                action = steps.rescaled(action, space, kind.startswith("Normalize"), clip=True)
            elif kind not in _PLUMBING:
                action = self._own(connector, _transform_action, action)
        return action

    def _own(self, connector: Any, transform: Any, value: Any) -> Any:
        self.own_connectors = sorted({*self.own_connectors, type(connector).__name__})
        return steps.through_numpy(connector, lambda row: transform(connector, row), value)

    def _views(self) -> dict[str, tuple[str, Any, bool]]:
        """Each input's column; its steps, where the newest known is 0; and if it has their axis."""
        views, listed = {}, self._policy.view_requirements
        kept = max(1 - _shifts(name, view).min() for name, view in listed.items())
        for name, view in listed.items():
            column, shifts = view.data_col or name, _shifts(name, view)
            has_connectors = getattr(self._policy, "agent_connectors", None)
            lags = column in ("actions", "rewards") and f"prev_{column}" in listed
            if has_connectors and lags and shifts.max() <= 0:
                # Ray looks one step too far back among those that it keeps, and wraps around.
                shifts = (shifts - 2) % kept - (kept - 1)
            is_known = column in ("obs", "actions", "rewards", "t") or column.startswith(
                "state_out"
            )
            if is_known and view.used_for_compute_actions and shifts.max() <= 0:
                views[name] = column, shifts, shifts.size > 1
        return views

    def _past(self, column: str, seen: Any, reward_limit: Any, reach: int, memory: Memory) -> Any:
        """The column's last `reach` values, along axis 1."""
        if column == "obs":
            return tree.map_structure_with_path(
                lambda path, part: memory.latest(steps.name_for("obs", path), part, reach, True),
                seen,
            )
        if column == "t":  # Ray numbers an observation by the step that led to it.
            return (memory.steps_taken() + torch.arange(-reach, 0)).clamp(min=-1)
        if column == "rewards":
            return memory.latest(
                "rewards", steps.clipped_reward(memory.reward(), reward_limit), reach
            )
        if column == "actions":
            actions = memory.actions(self.action_space, reach)
            if torch.is_tensor(actions) or self._policy.config.get("_disable_action_flattening"):
                return actions
            return torch.cat(
                [x.reshape(memory.rows, reach, -1).float() for x in tree.flatten(actions)], 2
            )
        if column == "state_out":
            return tree.map_structure(lambda x: x[:, None], memory.recall_nest(self._initial))
        index = int(column.rpartition("_")[2])
        space = self._policy.view_requirements[f"state_in_{index}"].space
        initial = self._initial[index] if self._initial else np.zeros(space.shape, np.float32)
        if reach == 1:
            return memory.recall(self._state_name(index), np.asarray(initial))[:, None]
        return memory.recall(self._state_name(index), np.stack([initial] * reach))

    def _state_name(self, index: int) -> str:
        return "hc"[index] if is_a(self.network, "LSTMWrapper") else str(index)

    def _act(self, batch: Any, memory: Memory) -> Any:
        """The policy's own way to act, but for its last step, which leaves torch."""
        helper = self._policy._compute_action_helper

        def for_any_batch(given: Any, states: Any, lengths: Any, *others: Any) -> Any:
            if torch.is_tensor(lengths):
                lengths = torch.ones(memory.rows, dtype=torch.long)
            return helper(given, states, lengths, *others)

        with ExitStack() as patches:
            for module in filter(None, map(sys.modules.get, _TORCH_POLICIES)):
                patches.enter_context(mock.patch.object(module, "convert_to_numpy", lambda x: x))
            patches.enter_context(
                mock.patch.object(self._policy, "_compute_action_helper", for_any_batch)
            )
            return self._policy.compute_actions_from_input_dict(batch, explore=False)


def _shifts(name: str, view: Any) -> Any:
    shifts = np.ravel(view.shift)
    if view.shift_from is not None:
        shifts = np.arange(view.shift_from, view.shift_to + 1, getattr(view, "shift_step", 1))
    return shifts + ((view.data_col or name) not in ("obs", "infos", "t"))


def _reaches(views: dict[str, tuple[str, Any, bool]]) -> dict[str, int]:
    reaches: dict[str, int] = {}
    for column, shifts, _ in views.values():
        reaches[column] = max(reaches.get(column, 1), 1 - int(shifts.min()))
    return reaches


def _view_of(past: Any, shifts: Any, keeps_axis: bool) -> Any:
    def chosen(part: Any) -> Any:
        places = shifts + int(part.shape[1]) - 1
        return (
            part.index_select(1, torch.from_numpy(places))
            if keeps_axis
            else part[:, int(places[0])]
        )

    return tree.map_structure(chosen, past)


def _preprocessor(policy: Any) -> Any:
    from ray.rllib.models import ModelCatalog

    space = getattr(policy.observation_space, "original_space", policy.observation_space)
    if policy.config.get("_disable_preprocessor_api"):
        return None
    return ModelCatalog.get_preprocessor_for_space(space, policy.config["model"])


def _transform_observation(connector: Any, row: Any) -> Any:
    from ray.rllib.utils.typing import AgentConnectorDataType

    data = {"new_obs": row, "infos": steps.UnknownInfo()}
    return connector.transform(AgentConnectorDataType("0", "0", data)).data["new_obs"]


def _transform_action(connector: Any, row: Any) -> Any:
    from ray.rllib.utils.typing import ActionConnectorDataType

    return connector.transform(ActionConnectorDataType("0", "0", {}, (row, [], {}))).output[0]
