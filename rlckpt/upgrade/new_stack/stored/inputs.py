"""A batch of the new stack, as the old stack showed it to a model or a policy."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
import torch
import tree
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple
from ray.rllib.models.preprocessors import get_preprocessor
from ray.rllib.policy.sample_batch import SampleBatch


class Inputs:
    """Earlier steps that a model asks to see are part of the module's recurrent state.

    Inside, a column has an axis for the batch and one for time.
    """

    def __init__(self, module: Any) -> None:
        from ray.rllib.models.catalog import MODEL_DEFAULTS

        config = self.config = module.model_config
        self.model_config = deepcopy(
            {**MODEL_DEFAULTS, **{key: config[key] for key in config["model_keys"]}}
        )
        self.raw_space = self.space = config.get("original_space", module.observation_space)
        if config["preprocessor"]:
            kind = get_preprocessor(self.space, include_multi_binary=True)
            self.space = kind(self.space, self.model_config).observation_space
        self.action_space = module.action_space

    def follow(self, requirements: Any, initial: Any) -> None:
        """Each view is a column and its steps, where the newest that is known is 0."""
        views = {"obs": ("obs", np.zeros(1, int))}
        for name, view in requirements.items():
            column = view.data_col or name
            shifts = view.shift_arr + (column != "obs")
            is_known = column in ("obs", "actions", "rewards") or column.startswith("state_out_")
            if is_known and view.used_for_compute_actions and shifts.max() <= 0:
                views[name] = column, shifts
        kept = max(1 - shifts.min() for _, shifts in views.values())
        for name, (column, shifts) in views.items():
            if self.config["had_connectors"] and f"prev_{column}" in requirements:
                # Those looked one step too far back among the steps kept, and wrapped around.
                views[name] = column, (shifts - 2) % kept - (kept - 1)
        for column in ("actions", "rewards"):
            views.setdefault(f"prev_{column}", (column, np.zeros(1, int)))
        for index in range(len(initial)):
            views.setdefault(f"state_in_{index}", (f"state_out_{index}", np.zeros(1, int)))
        self.views = views
        self.reaches: dict[str, int] = {}
        for column, shifts in views.values():
            self.reaches[column] = max(self.reaches.get(column, 1), 1 - int(shifts.min()))
        self.state_spaces = {name: view.space for name, view in requirements.items()}
        self.is_stateful = bool(self.initial_state(initial))

    def initial_state(self, initial: Any) -> Any:
        state = {}
        for column, reach in self.reaches.items():
            if column.startswith("state_out_"):
                index = int(column.rpartition("_")[2])
                if len(initial):
                    first = torch.as_tensor(initial[index]).detach().cpu().numpy()
                else:
                    first = np.zeros(self.state_spaces[f"state_in_{index}"].shape, np.float32)
                state[column] = first if reach == 1 else np.stack([first] * reach)
            elif reach > 1:
                state[column] = self.blank(column, reach - 1)
        if "obs" in state:
            state["begun"] = np.zeros(1, np.float32)
        return state

    def blank(self, column: str, steps: int) -> Any:
        space = self.space if column == "obs" else self.action_space
        step = np.float32(0) if column == "rewards" else space.sample()
        rows = tree.map_structure(
            lambda x: torch.zeros_like(torch.tensor(np.stack([x] * steps))), step
        )
        rows = self.as_stored(rows, 1) if column == "actions" else rows
        return tree.map_structure(lambda x: x.numpy(), rows)

    def as_stored(self, actions: Any, axes: int) -> Any:
        """The parts of an action became one row."""
        if torch.is_tensor(actions) or self.model_config["_disable_action_flattening"]:
            return actions
        return torch.cat([x.reshape(*x.shape[:axes], -1) for x in tree.flatten(actions)], axes)

    def of(self, batch: Any) -> tuple[Any, Any]:
        """The model's input, and what the next step needs of it."""
        state, kept = batch["state_in"] if self.is_stateful else {}, {}
        columns = self.newest(batch)
        shape = tree.flatten(columns["obs"])[0].shape
        rows, steps = shape[0], int(shape[1])  # A trace follows only the number of rows.
        for column in columns.keys() & state.keys():
            earlier = state[column]
            if column == "obs":
                earlier = self.or_first(earlier, columns["obs"], state["begun"])
                kept["begun"] = torch.ones_like(state["begun"])
            columns[column] = self.joined(earlier, columns[column])
            kept[column] = tree.map_structure(lambda x: x[:, steps:], columns[column])
        given = SampleBatch(
            {
                name: self.window(columns[column], shifts, steps)
                for name, (column, shifts) in self.views.items()
                if column in columns
            }
        )
        for name, (column, shifts) in sorted(self.views.items()):
            if column.startswith("state_out_"):  # Only as it is where a sequence begins
                whole = state[column] if self.reaches[column] > 1 else state[column][:, None]
                given[name] = self.window(whole, shifts, 1)
        if "t" in batch:
            given["t"] = batch["t"].flatten()
        if "state_in_0" in given:
            device = given["state_in_0"].device
            lengths = batch.get("seq_lens")
            full = torch.full((rows,), steps, dtype=torch.long, device=device)
            given["seq_lens"] = full if lengths is None else torch.as_tensor(lengths, device=device)
        given.set_training(True)  # As the old stack did, also to act
        return given, kept

    def for_loss(self, batch: Any) -> Any:
        """The model's input, and the batch's other columns in the old stack's form."""
        given, _ = self.of(batch)
        columns = {name: x for name, x in batch.items() if torch.is_tensor(x)}
        if "new_obs" in batch:
            later = self.newest({"obs": batch["new_obs"]})["obs"]
            given["new_obs"] = tree.map_structure(lambda x: x.flatten(0, 1), later)
        columns["actions"] = self.as_stored(batch["actions"], 1 + self.is_stateful)
        for name in columns.keys() - {*given, "seq_lens"}:
            given[name] = tree.map_structure(
                lambda x: x.flatten(0, int(self.is_stateful)), columns[name]
            )
        return given

    def next_state(self, batch: Any, kept: Any, states: Any) -> Any:
        for index, state in enumerate(states):
            column = f"state_out_{index}"
            earlier = batch["state_in"][column]
            state = torch.as_tensor(state, device=earlier.device)
            if self.reaches[column] > 1:  # A memory gains one entry for each step.
                state = torch.cat(
                    [earlier, state.reshape(earlier.shape[0], -1, *earlier.shape[2:])], 1
                )
                state = state[:, -self.reaches[column] :]
            kept[column] = state
        return kept

    def newest(self, batch: Any) -> Any:
        names = {"obs": "obs", "prev_actions": "actions", "prev_rewards": "rewards"}
        columns = {
            column: tree.map_structure(lambda x: x if self.is_stateful else x[:, None], batch[name])
            for name, column in names.items()
            if name in batch
        }
        columns["obs"] = self.preprocessed(columns["obs"])
        if "frozen_filter" in self.config:
            columns["obs"] = self.filtered(columns["obs"], *self.config["frozen_filter"])
        if "actions" in columns:
            columns["actions"] = self.as_stored(columns["actions"], 2)
        limit = self.config["reward_limit"]
        if limit and "rewards" in columns:
            rewards = columns["rewards"]
            columns["rewards"] = rewards.sign() if limit is True else rewards.clamp(-limit, limit)
        return columns

    def preprocessed(self, seen: Any) -> Any:
        """A connector, or whoever wrote offline data, may have done it already."""
        if self.space is self.raw_space:
            return seen
        if (
            torch.is_tensor(seen)
            and seen.is_floating_point()
            and seen.shape[2:] == self.space.shape
        ):
            return seen
        flat = self.flattened(seen, self.config.get("flat_space", self.raw_space))
        return flat.reshape(*flat.shape[:2], *self.space.shape)

    def filtered(self, seen: Any, shift: Any, scale: Any, limit: Any) -> Any:
        shift, scale = (torch.tensor(each, device=seen.device) for each in (shift, scale))
        result = (seen - shift) / scale
        return (result.clamp(-limit, limit) if limit else result).to(seen.dtype)

    def flattened(self, value: Any, space: Any) -> Any:
        if isinstance(space, (Dict, Tuple)):
            keys = space.spaces if isinstance(space, Dict) else range(len(space.spaces))
            return torch.cat([self.flattened(value[key], space[key]) for key in keys], 2)
        value = value.reshape(*value.shape[:2], -1)
        if not isinstance(space, (Discrete, MultiDiscrete)):
            return value.float()
        counts = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
        choices = [
            value[..., index, None] == torch.arange(start, start + count, device=value.device)
            for index, (start, count) in enumerate(
                zip(np.ravel(space.start).tolist(), counts.tolist())
            )
        ]
        return torch.cat(choices, 2).float()

    def or_first(self, earlier: Any, observations: Any, begun: Any) -> Any:
        """An episode's first observation stands for those before it."""

        def chosen(past: Any, seen: Any) -> Any:
            flags = begun.reshape(-1, *[1] * (past.ndim - 1)) > 0
            return torch.where(flags, past.to(seen.dtype), seen[:, :1])

        return tree.map_structure(chosen, earlier, observations, check_types=False)

    def joined(self, earlier: Any, later: Any) -> Any:
        def along_time(past: Any, now: Any) -> Any:
            return torch.cat([past.to(now.dtype), now], 1)

        return tree.map_structure(along_time, earlier, later, check_types=False)

    def window(self, column: Any, shifts: Any, steps: int) -> Any:
        """For each of the last `steps`, those at `shifts` from it. Time joins the batch's axis."""

        def chosen(part: Any) -> Any:
            length = int(part.shape[1])
            if length == steps:
                return part.flatten(0, 1).clone()  # A model may scale its input in place.
            places = np.arange(length - steps, length)[:, None] + shifts
            return part[:, torch.from_numpy(places if shifts.size > 1 else places[:, 0])].flatten(
                0, 1
            )

        return tree.map_structure(chosen, column)

    def with_time(self, value: Any, batch: Any) -> Any:
        """What a model gave, with the axes of the batch."""
        if not self.is_stateful:
            return value
        rows = tree.flatten(batch["obs"])[0].shape[0]
        return tree.map_structure(lambda x: x.reshape(rows, -1, *x.shape[1:]), value)
