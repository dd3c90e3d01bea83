"""What a traced policy carries from step to step: `state_*` inputs, all zeros at the start."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import tree

from .acting_spaces import kind_of
from .tracing_steps import leaves, nest


class Memory:
    def __init__(self, given: dict[str, Any], rows: Any) -> None:
        self._given, self.rows = given, rows
        self.kept: dict[str, Any] = {}
        self._actions: Any = None

    def reward(self) -> Any:
        return self._input("reward", ())

    def by_agent(self, choices: list[Any]) -> Any:
        """Of a nest of tensors for each agent, each row's own."""
        place = self._given.setdefault("agent", torch.zeros(self.rows, dtype=torch.long))
        rows = torch.arange(self.rows)
        return tree.map_structure(lambda *parts: torch.stack(parts)[place, rows], *choices)

    def recall(self, name: str, initial: Any) -> Any:
        """`initial` is the value for one row, with which an episode begins."""
        start = torch.as_tensor(initial)
        state = self._input(f"state_{name}", start.shape).to(start.dtype)
        return self._unless_first(state, start) if np.any(np.asarray(initial)) else state

    def keep(self, name: str, value: Any) -> None:
        self.kept[f"next_state_{name}"] = value.float()

    def recall_nest(self, initial: Any) -> Any:
        return tree.map_structure_with_path(lambda at, x: self.recall(_joined(at), x), initial)

    def keep_nest(self, state: Any) -> None:
        for path, value in tree.flatten_with_path(state):
            self.keep(_joined(path), value)

    def latest(self, name: str, newest: Any, count: int, repeat_first: bool = False) -> Any:
        """The last `count` values, along axis 1. Before the episode: zeros, or its first value."""
        newest = newest[:, None]
        if count == 1:
            return newest
        earlier = self._input(f"state_{name}", (count - 1, *newest.shape[2:])).to(newest.dtype)
        if repeat_first:
            earlier = self._unless_first(earlier, newest)
        window = torch.cat([earlier, newest], 1)
        self.keep(name, window[:, 1:])
        return window

    def actions(self, space: Any, count: int) -> Any:
        """The last `count` actions, each part along axis 1. `keep_action` adds the next."""
        parts = sorted(leaves(space), key=lambda leaf: leaf[0])
        sizes = [int(np.prod(part.shape)) for _, part in parts]
        self._actions = self._input("state_action", (count * sum(sizes),))
        columns = self._actions.reshape(-1, count, sum(sizes)).split(sizes, 2)
        shaped = {
            path: column.reshape(-1, count, *part.shape).to(_type_of(part))
            for (path, part), column in zip(parts, columns)
        }
        return nest(space, shaped)

    def keep_action(self, action: Any) -> None:
        if self._actions is not None:
            parts = [part.reshape(self.rows, -1).float() for part in tree.flatten(action)]
            width = int(sum(part.shape[1] for part in parts))
            self.keep("action", torch.cat([self._actions, *parts], 1)[:, width:])

    def has_acted(self, count: int) -> Any:
        """For each of the last `count` steps, whether the episode had begun."""
        flags = self._input("state_acted", (count,))
        self.keep("acted", torch.cat([flags, torch.ones(self.rows, 1)], 1)[:, 1:])
        return flags

    def steps_taken(self) -> Any:
        count = self._input("state_steps", (1,))
        self.keep("steps", count + 1)
        return count.long()

    def _unless_first(self, value: Any, first: Any) -> Any:
        begun = self._input("state_begun", (1,))
        self.keep("begun", torch.ones(self.rows, 1))
        return torch.where(begun.reshape(-1, *[1] * (value.ndim - 1)) > 0, value, first)

    def _input(self, name: str, shape: Any) -> Any:
        if name not in self._given:
            self._given[name] = torch.zeros(self.rows, *shape)
        return self._given[name].clone()  # A model may write into its state.


def _joined(path: tuple[Any, ...]) -> str:
    """A carried model's state is named as on the old stack."""
    return "_".join(map(str, path)).replace("state_out_", "")


def _type_of(space: Any) -> Any:
    return torch.float32 if kind_of(space) == "Box" else torch.int64
