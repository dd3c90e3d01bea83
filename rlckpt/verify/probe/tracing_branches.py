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

import torch

_WAYS_OUT = ("__bool__", "__int__", "__index__", "__float__", "item", "tolist", "numpy")
# What these give does not depend on the numbers, as long as those are finite.
_BLIND = ("size", "numel", "isnan", "isinf", "isfinite", "zeros_like", "ones_like", "new_ones")
_TORCH = os.path.dirname(torch.__file__) + os.sep
_LIES: tuple[Callable[[Any], Any], ...] = (
    torch.logical_not,
    lambda value: value + 1,
    lambda value: value + (1e9 if value.is_floating_point() else 2),
    lambda value: value - (1e9 if value.is_floating_point() else 1),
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
            if any(_is_swayed(run, example, place, lie) for lie in _LIES):
                return place
    return None


def _is_swayed(run: Callable[[Any], Any], example: Any, place: str, lie: Any) -> bool:
    untold = [lie]  # Once only, or a loop might never end.

    def mislead(here: str, tensor: Any) -> Any:
        return untold.pop()(tensor).to(tensor.dtype) if here == place and untold else tensor

    with suppress(Exception):  # A check that raises has no other answer to give.
        honest = run(example)
        with _intercepting(mislead):
            misled = run(example)
        return not all(torch.allclose(honest[n], misled[n], equal_nan=True) for n in honest)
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
    while frame.f_back and frame.f_code.co_filename.startswith((_TORCH, __file__)):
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
