"""Carry a search space through the rules, which know only configs with one value for each setting.

Each value that a setting can take is tried in a config of its own. Where the migrated configs
differ is where that setting has gone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rlckpt.agent import search_space
from rlckpt.agent.journal import ABSENT, change, loss
from rlckpt.agent.search_space import Path, examples, is_open, leaves, value_at, with_value
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.values import same

SEARCH_SPACE = "search-space"
Carry = Callable[[dict[Any, Any]], tuple[dict[Any, Any], list[Finding]]]


@dataclass(frozen=True)
class Move:
    """What became of a setting that is searched."""

    to: Path | None
    """None if its value no longer matters."""
    values: tuple[tuple[Any, Any], ...] = ()
    """Those that were tried, before and after."""
    also: tuple[Path, ...] = ()
    """Other settings that now change along with it."""

    def converted(self, value: Any) -> Any:
        return next((new for old, new in self.values if same(old, value)), value)

    @property
    def keeps_values(self) -> bool:
        return all(same(old, new) for old, new in self.values)


class Moves(dict[Path, Move]):
    def learn(
        self, path: Path, values: list[Any], base: dict[Any, Any], carry: Carry
    ) -> list[Finding]:
        """Find where `path` goes. Returns the findings for `values`, which are what it can be."""
        tried = _at_least_two([*values, *(old for old, _ in self.get(path, Move(None)).values)])
        carried = [carry(with_value(base, path, value)) for value in tried]
        if tried[1:]:
            self[path] = _move(path, tried, [config for config, _ in carried])
        return [finding for _, findings in carried[: len(values)] for finding in findings]

    def chosen(self, values: dict[Path, Any]) -> dict[Path, Any]:
        moves = ((self.get(path, Move(path)), value) for path, value in values.items())
        return {move.to: move.converted(value) for move, value in moves if move.to}

    def nested(
        self, settings: dict[Any, Any], open_value: Callable[[Move, Any], Any]
    ) -> dict[Any, Any]:
        """A few settings in nested dicts, as PBT's mutations and the points to try first are."""
        moved: dict[Any, Any] = {}
        for path, value in dict_leaves(settings):
            if (move := self.get(path, Move(path))).to:
                moved = with_value(moved, move.to, open_value(move, value))
        return moved

    @property
    def destinations(self) -> set[Path]:
        return {move.to for move in self.values() if move.to}

    def findings(self, path: Path, value: Any) -> Iterator[Finding]:
        """For a setting that is still to be drawn from `value`."""
        move, name = self.get(path, Move(path)), _dotted(path)
        if move.also:
            others = " and ".join(map(_dotted, move.also))
            yield loss(
                f"new samples of {name} will leave {others} as it is in the first",
                name=SEARCH_SPACE,
                why="that one setting has become several, and Tune draws each by itself",
            )
        elif not (move.keeps_values or _is_flat_list(value)):
            yield loss(
                f"new samples of {name} are drawn as before, and now mean something else",
                name=SEARCH_SPACE,
                why="its values are written in another way, and only a plain list can be converted",
            )
        elif move.to and move.to != path:
            yield change(f"search {_dotted(move.to)} in the place of {name}", name=SEARCH_SPACE)


def converted_options(move: Move, value: Any) -> Any:
    """A grid, a choice or a list of PBT's, with each option as it is now written."""
    if move.keeps_values or not _is_flat_list(value):
        return value
    if not is_open(value):
        return [*map(move.converted, value)]
    return search_space.with_options(
        value, [*map(move.converted, search_space.options(value) or ())]
    )


def open_settings(space: dict[Any, Any]) -> dict[Path, Any]:
    return {path: value for path, value in leaves(space) if is_open(value)}


def example_of(space: dict[Any, Any], sample: dict[Any, Any]) -> dict[Any, Any]:
    """One config from the space. What only a function can choose is as in the `sample`."""
    for path, value in open_settings(space).items():
        space = with_value(space, path, next(iter(examples(value)), value_at(sample, path)))
    return space


def dict_leaves(settings: dict[Any, Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    for key, value in settings.items():
        if type(value) is dict and value and not is_open(value):
            yield from dict_leaves(value, (*path, key))
        else:
            yield (*path, key), value


def _move(path: Path, tried: list[Any], configs: list[dict[Any, Any]]) -> Move:
    differing = list(_differing(configs, tried))
    if not differing:
        return Move(None)

    def holds_what_was_tried(each: Path) -> bool:
        return same([value_at(config, each) for config in configs], tried)

    # The options may be dicts, which differ only further down.
    enclosing = [path] if any(each[: len(path)] == path for each in differing) else []
    to = next(filter(holds_what_was_tried, enclosing + differing), (enclosing + differing)[0])
    values = tuple((old, value_at(config, to)) for old, config in zip(tried, configs, strict=True))
    return Move(to, values, tuple(each for each in differing if each[: len(to)] != to))


def _differing(values: list[Any], tried: list[Any], path: Path = ()) -> Iterator[Path]:
    if all(same(value, values[0]) for value in values[1:]):
        return
    if all(type(value) is dict for value in values) and not same(values, tried):
        for key in {key: None for value in values for key in value}:
            yield from _differing([value.get(key, ABSENT) for value in values], tried, (*path, key))
    elif path[-1:] and all(
        type(value) is list and len(value) == len(values[0]) for value in values
    ):
        items = [*zip(*values, strict=True)]
        inner = [(*path, n) for n, each in enumerate(items) if same(list(each), tried)]
        yield from inner if len(inner) == 1 and not same(values, tried) else [path]
    else:
        yield path


def _at_least_two(values: list[Any]) -> list[Any]:
    """A number that is alone gets another beside it."""
    if not values or any(not same(value, values[0]) for value in values):
        return values
    only = scalar(values[0])
    if type(only) is bool:
        return [only, not only]
    return [only, only * 2 or 1] if type(only) in (int, float) else values[:1]


def _is_flat_list(value: Any) -> bool:
    listed = search_space.options(value) if is_open(value) else value
    return type(listed) in (list, tuple) and not any(
        is_open(leaf) and not search_space.is_placeholder(leaf) for _, leaf in leaves(listed)
    )


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))
