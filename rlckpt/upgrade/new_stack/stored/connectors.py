"""Functions that each make a connector which Ray lacks. Releases pass one argument, or three."""

from __future__ import annotations

from typing import Any

from gymnasium.spaces.box import Box
from numpy import array, tanh
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module.mean_std_filter import MeanStdFilter
from ray.rllib.models.preprocessors import get_preprocessor
from ray.rllib.utils.filter import MeanStdFilter as Filter
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

# What a conversion gives for these, each by the ids of the modules that it concerns:
shapes: dict[str, tuple[int, ...]] = {}  # of the filters
fed: dict[str, tuple[list[int], bool]] = {}  # each number's choices or 0, and if a reward follows
raw_spaces: dict[str, tuple[Any, dict[str, Any]]] = {}  # with the preprocessor's options
rescalings: dict[str, tuple[bool, bool]] = {}  # whether actions are unsquashed, and clipped
limits: dict[str, float] = {}  # of the rewards, or True for their sign
pieces: list[Any] = []  # each a class or function, its arguments and its keywords
width: int | None = None  # of a single agent's observation, with the previous step


def make_connectors(env: Any = None, spaces: Any = None, device: Any = None) -> Any:
    return [make(**options) for make, _, options in pieces]


def SquashGreedyActions(env: Any = None, spaces: Any = None, device: Any = None) -> Any:
    """The new stack squashes SAC's sampled actions, but not its greedy one."""

    class SquashGreedyActions(ConnectorV2):
        def __call__(self, *, batch: Any, explore: Any = None, **others: Any) -> Any:
            if not explore:
                self.foreach_batch_item_change_in_place(batch, "actions", lambda x, *ids: tanh(x))
            return batch

    return SquashGreedyActions()


def RescaleByModule(env: Any = None, spaces: Any = None, device: Any = None) -> Any:
    """Ray's treats all agents alike, and does not clip what it cannot unsquash."""

    class RescaleByModule(ConnectorV2):
        def __call__(self, *, rl_module: Any, batch: Any, **others: Any) -> Any:
            from copy import deepcopy

            from ray.rllib.utils.spaces.space_utils import clip_action, unsquash_action

            def rescaled(action: Any, episode_id: Any, agent_id: Any, module_id: Any) -> Any:
                module = rl_module if module_id is None else rl_module[module_id]
                parts = get_base_struct_from_space(module.action_space)
                unsquashes, clips = rescalings.get(module_id or "default_policy", (True, False))
                action = unsquash_action(action, parts) if unsquashes else action
                return clip_action(action, parts) if clips else action

            batch["actions_for_env"] = deepcopy(batch["actions"])
            self.foreach_batch_item_change_in_place(batch, "actions_for_env", rescaled)
            return batch

    return RescaleByModule()


def ClipRewards(observations: Any = None, actions: Any = None, device: Any = None) -> Any:
    """For a learner. Episodes keep their rewards, so that returns are reported as they were."""

    class ClipRewards(ConnectorV2):
        def __call__(self, *, batch: Any, episodes: Any, **others: Any) -> Any:
            import numpy as np

            for episode in self.single_agent_episode_iterator(episodes, False):
                limit = limits.get(episode.module_id or "default_policy", np.inf)
                paid = np.asarray(episode.get_rewards(slice(0, len(episode))), np.float32)
                clipped = np.sign(paid) if limit is True else np.clip(paid, -limit, limit)
                self.add_n_batch_items(batch, "rewards", list(clipped), len(episode), episode)
            return batch

    return ClipRewards()


def AddNextObservations(observations: Any = None, actions: Any = None, device: Any = None) -> Any:
    """For a learner. Only a model's `custom_loss` can ask for them, and they double the batch."""

    class AddNextObservations(ConnectorV2):
        def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **others: Any) -> Any:
            modules = [rl_module[name].unwrapped() for name in rl_module.keys()]  # noqa: SIM118
            if any(hasattr(each, "has_own_loss") and each.has_own_loss() for each in modules):
                for episode in self.single_agent_episode_iterator(episodes, False):
                    later = episode.get_observations(slice(1, len(episode) + 1))
                    self.add_n_batch_items(batch, "new_obs", later, len(episode), episode)
            return batch

    return AddNextObservations()


def FloatObservations(env: Any = None, spaces: Any = None, device: Any = None) -> Any:
    class FloatObservations(ConnectorV2):
        def __call__(self, *, batch: Any, episodes: Any, **others: Any) -> Any:
            for episode in self.single_agent_episode_iterator(episodes):
                seen = episode.get_observations(-1)
                if getattr(seen, "ndim", 0) == 3:
                    episode.set_observations(at_indices=-1, new_data=seen.astype("float32"))
            return batch

    return FloatObservations()


def FilterByModule(env: Any = None, spaces: Any = None, device: Any = None) -> Any:
    """Ray's has a filter for each agent. The old stack had one for each policy."""

    class FilterByModule(MeanStdFilter):
        _filters: Any

        def recompute_output_observation_space(self, observations: Any, actions: Any) -> Any:
            return observations  # Ray's fails on an agent's Dict. The modules state their spaces.

        def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **others: Any) -> Any:
            from functools import partial

            import numpy as np
            import tree
            from ray.rllib.utils.spaces.space_utils import flatten_space

            def by_parts(raw: Any, normalize: Any, module: Any) -> Any:
                """All but the discrete ones go through the filter, as one row."""
                kinds = map(type, flatten_space(module.observation_space))
                chosen = [at for at, kind in enumerate(kinds) if "Discrete" not in kind.__name__]
                parts = [*map(np.asarray, tree.flatten(raw))]
                row = normalize(np.hstack([parts[at].ravel() for at in chosen], dtype=float))
                for at in chosen:
                    own, row = np.split(row, [parts[at].size])
                    parts[at] = own.reshape(parts[at].shape).astype(parts[at].dtype)
                return tree.unflatten_as(raw, parts)

            if self._filters is None:
                self._init_new_filters()
            for episode in self.single_agent_episode_iterator(episodes):
                name, raw = episode.module_id, episode.get_observations(-1)
                if normalizer := self._filters.get(name or "default_policy"):
                    normalize = partial(normalizer, update=self._update_stats)
                    if isinstance(raw, (dict, tuple)):
                        seen = by_parts(raw, normalize, rl_module[name] if name else rl_module)
                    else:
                        seen = normalize(raw)
                    episode.set_observations(at_indices=-1, new_data=seen)
            return batch

        def _init_new_filters(self) -> None:
            self._filters = {key: Filter(array(shapes[key]), clip=None) for key in shapes}

        def merge_states(self, states: Any) -> Any:
            for key in shapes:
                MeanStdFilter.merge_states(self, [{key: state[key]} for state in states])
            return self.get_state()

    return FilterByModule(multi_agent=True, clip_by_value=float("inf"))


def AppendPreviousStep(env: Any = None, spaces: Any = None, device: Any = None) -> Any:
    """Ray's takes only Discrete actions. As on the old stack, an episode follows action 0."""
    import numpy as np
    import tree

    class AppendPreviousStep(ConnectorV2):
        def recompute_output_observation_space(self, observations: Any, actions: Any) -> Any:
            return Box(-np.inf, np.inf, (width,), np.float32) if width else observations

        def __call__(self, *, batch: Any, episodes: Any, **others: Any) -> Any:
            for episode in self.single_agent_episode_iterator(episodes):
                counts, takes_reward = fed.get(episode.module_id or "default_policy", ([], False))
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

    return AppendPreviousStep()


def PreprocessByModule(env: Any = None, spaces: Any = None, device: Any = None) -> Any:
    """The old stack's preprocessors. Ray's connector treats all agents alike, and sorts keys."""
    import numpy as np

    class PreprocessByModule(ConnectorV2):
        def __init__(self, *args: Any, **options: Any) -> None:
            from ray.rllib.models.catalog import MODEL_DEFAULTS

            self.preprocessors = {
                key: get_preprocessor(space, True)(space, {**MODEL_DEFAULTS, **model})
                for key, (space, model) in raw_spaces.items()
            }
            ConnectorV2.__init__(self, *args, **options)

        def recompute_output_observation_space(self, observations: Any, actions: Any) -> Any:
            if width is None:  # There are several agents, and their modules state their spaces.
                return observations
            return Box(-np.inf, np.inf, self.preprocessors["default_policy"].shape, np.float32)

        def __call__(self, *, batch: Any, episodes: Any, **others: Any) -> Any:
            for episode in self.single_agent_episode_iterator(episodes):
                if preprocessor := self.preprocessors.get(episode.module_id or "default_policy"):
                    raw = self.in_order(episode.get_observations(-1), preprocessor._obs_space)
                    seen = np.asarray(preprocessor.transform(raw), np.float32)
                    episode.set_observations(at_indices=-1, new_data=seen)
            return batch

        def in_order(self, value: Any, space: Any) -> Any:
            from collections import OrderedDict

            if isinstance(value, dict):
                return OrderedDict((key, self.in_order(value[key], space[key])) for key in space)
            if isinstance(value, list) and hasattr(space, "child_space"):
                return [self.in_order(item, space.child_space) for item in value]
            return tuple(map(self.in_order, value, space)) if isinstance(value, tuple) else value

    return PreprocessByModule()


def AddPreviousStep(env: Any = None, spaces: Any = None, device: Any = None) -> Any:
    """Adds its action, reward and number. Ray maps agents by the first column, so for all."""
    import numpy as np
    import tree

    class AddPreviousStep(ConnectorV2):
        def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **others: Any) -> Any:
            for episode in self.single_agent_episode_iterator(episodes):
                module = rl_module if episode.module_id is None else rl_module[episode.module_id]
                parts = get_base_struct_from_space(module.action_space)
                action, reward = [np.zeros(part.shape) for part in tree.flatten(parts)], 0.0
                if episode.t:
                    action, reward = tree.flatten(episode.get_actions(-1)), episode.get_rewards(-1)
                typed = [np.asarray(x, part.dtype) for x, part in zip(action, tree.flatten(parts))]
                self.add_batch_item(batch, "prev_actions", tree.unflatten_as(parts, typed), episode)
                self.add_batch_item(batch, "prev_rewards", np.float32(reward), episode)
                self.add_batch_item(batch, "t", np.int64(episode.t - 1), episode)
            return batch

    return AddPreviousStep()
