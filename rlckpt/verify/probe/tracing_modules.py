"""One step of an RLModule, with its runner's connectors, as a function of tensors."""

from __future__ import annotations

import inspect
from contextlib import suppress
from functools import partial
from typing import Any

import torch
import tree

from . import tracing_steps as steps
from .acting_modules import greedy
from .stored import DEFAULT
from .tracing_memory import Memory
from .tracing_steps import UntraceableError, is_a

_PLUMBING = (
    *("AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad"),
    *("AddStatesFromEpisodesToBatch", "AgentToModuleMapping", "BatchIndividualItems"),
    *("NumpyToTensor", "GetActions", "TensorToNumpy", "UnBatchToIndividualItems"),
    *("ModuleToAgentUnmapping", "RemoveSingleTsTimeRankFromBatch", "ListifyDataForVectorEnv"),
)
_LATE = 1_000_000


class ModuleStep:
    def __init__(self, subject: Any, runner: Any, name: str, agents: list[Any]) -> None:
        self._name, self._agents, self._runner = name, agents, runner
        self._config = None if hasattr(subject, "forward_inference") else subject.config
        self._connects = runner is not None and subject.config.input_ == "sampler"
        whole = subject if self._config is None else subject.learner_group._learner.module
        if self._connects:
            whole = runner.module
        self._whole, self._several = whole, self._connects and hasattr(whole, "_rl_modules")
        parts = getattr(whole, "_rl_modules", {DEFAULT: whole})
        self.network = {str(key): part for key, part in parts.items()}[name].unwrapped()
        self.own_connectors: list[str] = []
        self._by_agent: set[int] = set()  # The connectors that treat its agents differently
        if not isinstance(self.network, torch.nn.Module):
            raise UntraceableError(f"is a {type(self.network).__name__}, which is not of torch")
        self.torch_parts = [part for part in parts.values() if isinstance(part, torch.nn.Module)]
        space = getattr(self.network, "action_space", None)
        self.action_space = self.network.config.action_space if space is None else space
        self._initial = tree.map_structure(_as_numbers, self.network.get_initial_state())

    def __call__(self, observation: Any, memory: Memory) -> tuple[Any, Any]:
        """The action that the environment gets, and the distribution's inputs."""
        batch = {"obs": observation}
        for connector in self._own(self._connects and self._runner._env_to_module):
            batch.update(self._incoming(connector, batch["obs"], memory))
        action, inputs = self._act(steps.as_floats(batch), memory)
        fitted = self._config is not None and not self._connects and self._config
        for connector in self._own(self._connects and self._runner._module_to_env):
            if is_a(connector, "NormalizeAndClipActions"):
                fitted = connector
            else:
                action = self._for_each_agent(connector, self._act_through, action, memory)
        memory.keep_action(action)
        if fitted is not False:
            flags = fitted.normalize_actions, fitted.clip_actions
            action = steps.rescaled(action, self.action_space, *flags)
        return action, inputs

    def _own(self, pipeline: Any) -> list[Any]:
        listed = pipeline.connectors if pipeline else []
        return [each for each in listed if type(each).__name__ not in _PLUMBING]

    def _incoming(self, connector: Any, seen: Any, memory: Memory) -> dict[str, Any]:
        kind, agent = type(connector).__name__, self._agents[0]
        chosen = getattr(connector, "_agent_ids", None)
        if kind == "FlattenObservations" and (chosen is None or agent in chosen):
            spaces = connector._input_obs_base_struct
            spaces = spaces[agent] if connector._multi_agent else spaces
            seen = {key: seen[key] for key in spaces} if isinstance(spaces, dict) else seen
            seen = torch.cat(list(map(steps.flat, tree.flatten(seen), tree.flatten(spaces))), 1)
        elif kind in ("MeanStdFilter", "FilterByModule"):
            if connector._filters is None:
                connector._init_new_filters()
            owners = self._agents if kind == "MeanStdFilter" else [self._name]
            each = [steps.filtered(seen, connector._filters.get(owner)) for owner in owners]
            seen = memory.by_agent(each) if each[1:] else each[0]
        elif kind == "PrevActionsPrevRewards":
            seen = self._with_previous(connector, seen, memory)
        elif kind in ("FrameStacking", "_FrameStacking"):
            frames = memory.latest("frames", seen, connector.num_frames)
            seen = torch.cat(frames.unbind(1), 3)
        elif kind == "PreprocessByModule":
            seen = steps.preprocessed(seen, connector.preprocessors.get(self._name or DEFAULT))
        elif kind == "AddPreviousStep":
            return self._previous_step(memory)
        elif kind != "FlattenObservations":
            return dict(self._for_each_agent(connector, self._see_through, seen, memory))
        return {"obs": seen}

    def _with_previous(self, connector: Any, seen: Any, memory: Memory) -> dict[str, Any]:
        result = {connector.ORIG_OBS_KEY: seen}
        count = connector.n_prev_actions
        if count:
            actions = tree.flatten(memory.actions(self.action_space, count))
            parts = sorted(steps.leaves(self.action_space), key=lambda leaf: leaf[0])
            acted = memory.has_acted(count).reshape(-1, 1)
            rows = (steps.flat(x.flatten(0, 1), p) * acted for x, (_, p) in zip(actions, parts))
            joined = torch.cat([row.reshape(memory.rows, -1) for row in rows], 1)
            result[connector.PREV_ACTIONS_KEY] = joined
        count = connector.n_prev_rewards
        if count:
            result[connector.PREV_REWARDS_KEY] = memory.latest("rewards", memory.reward(), count)
        return result

    def _previous_step(self, memory: Memory) -> dict[str, Any]:
        """For a model that a conversion to the new stack carries."""
        actions = tree.map_structure(lambda x: x[:, 0], memory.actions(self.action_space, 1))
        return {"prev_actions": actions, "prev_rewards": memory.reward()}

    def _act(self, batch: dict[str, Any], memory: Memory) -> tuple[Any, Any]:
        module = self.network
        if self._initial:  # A recurrent module takes a time axis after the batch axis.
            batch = tree.map_structure(lambda part: part[:, None], batch)
            batch["state_in"] = memory.recall_nest(self._initial)
        given = tree.map_structure(lambda part: part, batch)  # A module may take it apart.
        if self._several:  # The user's own MultiRLModule may hold an encoder that they share.
            [key] = (key for key in self._whole._rl_modules if str(key) == self._name)
            output = self._whole.forward_inference({key: given})[key]
        else:
            output = module.forward_inference(given)
        memory.keep_nest(output.get("state_out") or {})
        action, inputs = output.get("actions"), output.get("action_dist_inputs")
        q_values = getattr(module, "compute_q_values", None) or getattr(module, "_qf", None)
        if inputs is None and q_values:
            inputs = q_values(batch)["qf_preds"]
        if self._initial:
            action, inputs = tree.map_structure(_without_time, (action, inputs))
        if action is None:
            action = greedy(module.get_inference_action_dist_cls().from_logits(inputs))
        return action, inputs

    def _for_each_agent(self, connector: Any, call: Any, value: Any, memory: Memory) -> Any:
        """Go through a connector of the user's. Runs before the trace learn what bears on it."""
        name, agents = type(connector).__name__, self._agents
        self.own_connectors = sorted({*self.own_connectors, name})

        def through(agent: Any, step: int = 0) -> Any:
            return steps.through_numpy(connector, partial(call, connector, agent, step), value)

        first = late = through(agents[0])
        if not torch.jit.is_tracing():
            with suppress(
                UntraceableError
            ):  # It looks back in vain. The trials tell if it matters.
                late = through(agents[0], _LATE)
            if not steps.alike(first, late):
                raise UntraceableError(f"has {name}, which depends on the episode's length")
            if not all(steps.alike(first, through(agent)) for agent in agents[1:]):
                self._by_agent.add(id(connector))
        if id(connector) not in self._by_agent:
            return first
        return memory.by_agent([first, *map(through, agents[1:])])

    def _see_through(self, connector: Any, agent: Any, step: int, row: Any) -> Any:
        """A connector changes the episode's observation, or puts columns in the batch."""
        episode, own = self._episode(agent, step, row)
        added = {name: _only_item(x) for name, x in self._call(connector, episode, {}).items()}
        return {"obs": own.get_observations(-1), **added}

    def _act_through(self, connector: Any, agent: Any, step: int, row: Any) -> Any:
        (episode, own), batch = self._episode(agent, step, None), {}  # type: ignore[var-annotated]
        connector.add_batch_item(batch, "actions", row, own)
        return _only_item(self._call(connector, episode, batch)["actions"])

    def _episode(self, agent: Any, step: int, row: Any) -> tuple[Any, Any]:
        """One that holds only its latest observation, and the agent's own part of it."""
        from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode

        if self._several:
            episode = MultiAgentEpisode(agent_to_module_mapping_fn=lambda *_, **__: self._name)
            episode.add_env_reset(observations={agent: 0}, infos={agent: {}})
            own, episode.env_t = episode.agent_episodes[agent], step
        else:
            episode = own = SingleAgentEpisode()
            episode.add_env_reset(0, {})
        own.observations.data[-1], own.infos.data[-1], own.t = row, steps.UnknownInfo(), step
        return episode, own

    def _call(self, connector: Any, episode: Any, batch: Any) -> Any:
        takes = "data" if "data" in inspect.signature(connector.__call__).parameters else "batch"
        given = {"rl_module": self._whole, "explore": False, "shared_data": {}, takes: batch}
        return connector(episodes=[episode], **given)


def _only_item(column: Any) -> Any:
    return (next(iter(column.values())) if isinstance(column, dict) else column)[0]


def _without_time(value: Any) -> Any:
    return None if value is None else value[:, 0]


def _as_numbers(value: Any) -> Any:
    array = value.detach().numpy() if torch.is_tensor(value) else value
    return steps.as_floats(torch.as_tensor(array)).numpy()
