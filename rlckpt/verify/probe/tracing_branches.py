"""Find the decisions that tracing would freeze, also those that no trial happens to flip.

A trace cannot follow a number that leaves torch, as in `if x.sum() > 0` or `x.item()`. Each such
place is then told lies. Where a lie changes the answer, the place decides; an assertion or a log
line does not.
"""

from __future__ import annotations

import inspect
import os
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Callable, Iterator
from unittest import mock

import numpy as np
import torch

from .tracing_steps import alike

_WAYS_OUT = ("__bool__", "__int__", "__index__", "__float__", "item", "tolist", "numpy")
# What these give does not depend on the numbers, as long as those are finite.
_BLIND = ("size", "numel", "isnan", "isinf", "isfinite", "zeros_like", "ones_like", "new_ones")
_LIBRARIES = tuple(each.__path__[0] + os.sep for each in (torch, np))
_LIES: tuple[list[Callable[[Any], Any]], ...] = (
    # Several in a row reach what lies behind `and`, or in a nested `if`.
    *([torch.logical_not] * count for count in (1, 2, 3)),
    [lambda value: value + 1],
    [lambda value: value + (1e9 if value.is_floating_point() else 2)],
    [lambda value: value - (1e9 if value.is_floating_point() else 1)],
)


@contextmanager
def watching(inputs: int) -> Iterator[list[str]]:
    """While a trace runs, list the places where a number that depends on an input leaves torch."""
    places: list[str] = []

    def note(place: str, tensor: Any) -> Any:
        is_new = torch._C._get_tracing_state() and place not in places
        if is_new and _follows_input(tensor, inputs):
            places.append(place)
        return tensor

    with _intercepting(note):
        yield places


def frozen_branch(places: list[str], run: Callable[[Any], Any], examples: list[Any]) -> str | None:
    for place in places:
        for example in examples:
            if any(_is_swayed(run, example, place, lies) for lies in _LIES):
                return place
    return None


def _is_swayed(run: Callable[[Any], Any], example: Any, place: str, lies: list[Any]) -> bool:
    untold, usual = list(lies), set()  # Each once only, or a loop might never end.

    def note(here: str, tensor: Any) -> Any:
        usual.add(here)
        return tensor

    def mislead(here: str, tensor: Any) -> Any:
        is_due = untold and (here == place or here not in usual)
        return untold.pop()(tensor).to(tensor.dtype) if is_due else tensor

    with suppress(Exception):  # A check that raises has no other answer to give.
        with _intercepting(note):
            honest = run(example)
        with _intercepting(mislead):
            return not alike(honest, run(example))
    return False


@contextmanager
def _intercepting(change: Callable[[str, Any], Any]) -> Iterator[None]:
    def through(method: Any) -> Any:
        return lambda tensor, *args, **named: method(change(_place(), tensor), *args, **named)

    with ExitStack() as patches:
        for name in _WAYS_OUT:
            method = through(getattr(torch.Tensor, name))
            patches.enter_context(mock.patch.object(torch.Tensor, name, method))
        yield


def _place() -> str:
    frame: Any = inspect.currentframe()
    while frame.f_back and frame.f_code.co_filename.startswith((*_LIBRARIES, __file__)):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"


def _follows_input(tensor: Any, inputs: int) -> bool:
    """A trace's parameters are the `inputs`, and after them the weights."""
    pending, seen = [torch._C._get_value_trace(tensor)], set()
    while pending:
        value = pending.pop()
        kind = value.node().kind()
        if kind == "prim::Param" and value.offset() < inputs:
            return True
        if value.unique() not in seen and kind.rpartition(":")[2] not in _BLIND:
            seen.add(value.unique())
            pending.extend(value.node().inputs())
    return False
