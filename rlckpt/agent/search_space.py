"""A config in which some values are still to be chosen (tune/search/sample.py)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any

from rlckpt.formats.graph import Call, attributes

Path = tuple[Any, ...]
"""The keys and indices that lead to a value in a config."""

REFERENCE, FUNCTION = "__ref_ph", "__fn_ph"
"""A placeholder is one of these and a hash. It stands for an object, or for `sample_from`."""
_GRID = "grid_search"


def is_placeholder(value: Any) -> bool:
    return type(value) in (list, tuple) and len(value) == 2 and value[0] in (REFERENCE, FUNCTION)


def is_grid(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {_GRID}


def is_domain(value: Any) -> bool:
    return isinstance(value, Call) and value.path.startswith("ray.tune.search.sample.")


def is_open(value: Any) -> bool:
    return is_placeholder(value) or is_grid(value) or is_domain(value)


def options(value: Any) -> list[Any] | None:
    """What a grid or a choice picks from."""
    listed = value[_GRID] if is_grid(value) else attributes(value).get("categories")
    return list(listed) if is_open(value) and isinstance(listed, list | tuple) else None


def with_options(value: Any, listed: list[Any]) -> Any:
    if is_grid(value):
        return {_GRID: listed}
    return Call(value.func, value.args, value.new, state=value.state | {"categories": listed})


def examples(value: Any) -> list[Any]:
    """Each option of a grid or a choice, or the ends of a range. None of them is open."""
    if (listed := options(value)) is not None:
        return [rebuilt(each, _an_example) for each in listed if not is_placeholder(each)]
    held = attributes(value) if is_domain(value) else {}
    ends = [held.get("lower"), held.get("upper"), attributes(held.get("sampler")).get("mean")]
    return [end for end in ends if isinstance(end, int | float) and isfinite(end)]


def _an_example(path: Path, value: Any) -> Any:
    return next(iter(examples(value)), None) if is_open(value) else value


def leaves(config: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """What is open, and whatever else is no dict, list or tuple."""
    if is_open(config) or type(config) not in (dict, list, tuple):
        yield path, config
        return
    for key, value in config.items() if type(config) is dict else enumerate(config):
        yield from leaves(value, (*path, key))


def rebuilt(config: Any, swap: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """A copy with `swap(path, leaf)` for each of its `leaves`."""
    kind = type(config)
    if kind not in (dict, list, tuple) or is_open(config):
        return swap(path, config)
    if kind is dict:
        return {key: rebuilt(value, swap, (*path, key)) for key, value in config.items()}
    return kind(rebuilt(value, swap, (*path, index)) for index, value in enumerate(config))


def value_at(config: Any, path: Path, default: Any = None) -> Any:
    for key in path:
        is_item = type(config) in (list, tuple) and type(key) is int and key < len(config)
        if not (is_item or (type(config) is dict and key in config)):
            return default
        config = config[key]
    return config


def with_value(config: Any, path: Path, value: Any) -> Any:
    """A copy, which shares whatever is not on the way."""
    if not path:
        return value
    key, below = path[0], with_value(value_at(config, path[:1]), path[1:], value)
    if type(config) in (list, tuple) and type(key) is int:
        return type(config)([*config[:key], below, *config[key + 1 :]])
    return {**(config if type(config) is dict else {}), key: below}


def path_named(name: str, config: Any) -> Path:
    """Tune joins a path with slashes, which does not tell an index from a key."""
    path: Path = ()
    for key in [name] if name in config else name.split("/"):
        is_index = key.isdecimal() and type(value_at(config, path)) in (list, tuple)
        path = (*path, int(key) if is_index else key)
    return path
