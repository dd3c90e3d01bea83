"""Up to Ray 2.4, torch's swish was x * sigmoid(beta * x), and each layer learned its own beta.

That equals silu(beta * x) / beta: the layer can take the factor, and the next ones the divisor.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.branches import has_custom_model
from rlckpt.agent.entries import Entries
from rlckpt.findings import Finding
from rlckpt.formats.arrays import Array, make_array, scalar
from rlckpt.rules import Step, change, loss

from .complex_input import parameters
from .optimizer_slots import follow_parameters

_SLOPE = re.compile(r".*_model\.\d\._beta")
_IN_DENSE_STACK = re.compile(
    r"(?P<network>|action_model\.|q_net\.|twin_q_net\.)"
    r"(?P<stack>_hidden_layers|_value_branch_separate)\.(?P<index>\d+)\._model\.1\._beta"
)
_DQN_HEAD = re.compile(r"(advantage|value)_module\.\w+\._model\.0\.weight")
_LSTM_INPUT = "lstm.weight_ih_l0"


def fold_slopes(agent: Agent, step: Step) -> Iterator[Finding]:
    for policy in agent.worker_policies:
        weights = policy.tensors
        slopes = {name: scalar(weights[name]) for name in weights if _SLOPE.fullmatch(str(name))}
        if not slopes:
            continue
        old = parameters(weights)
        readers = {
            name: found for name in slopes if (found := _readers(name, policy.weights)) is not None
        }
        for name in slopes:
            del weights[name]
        is_known = readers.keys() == slopes.keys() and not has_custom_model(policy)
        if is_known and all(slopes.values()):
            for name, slope in slopes.items():
                _fold(weights, policy.weights, name, slope, readers[name])
            yield change("fold the slope of each swish into the weights around it")
        else:
            farthest = max(slopes.values(), key=lambda slope: abs(slope - 1))
            yield loss(
                f"{policy.id} will act differently: a swish with the slope {farthest:.4g} gets 1",
                policy.file,
                name="swish",
                hint="migrate --to 2.4, the last release that runs it",
            )
        yield from follow_parameters(policy, old, parameters(weights))


def _readers(slope: str, weights: dict[str, Array]) -> list[str] | None:
    """The matrices that take this activation's output, where that is known."""
    if not (at := _IN_DENSE_STACK.fullmatch(slope)):
        return None

    def layer(name: str) -> list[str]:
        matrix = f"{at['network']}{name}._model.0.weight"
        return [matrix] if matrix in weights else []

    if following := layer(f"{at['stack']}.{int(at['index']) + 1}"):
        return following
    if at["stack"] == "_value_branch_separate":
        # An LSTM has a value head of its own, and leaves this stack unused.
        return [] if _LSTM_INPUT in weights else layer("_value_branch")
    if _LSTM_INPUT in weights:
        return [_LSTM_INPUT]
    first_of_heads = {
        head[1]: head[0] for name in reversed(weights) if (head := _DQN_HEAD.fullmatch(name))
    }
    if not (heads := layer("_logits") or list(first_of_heads.values())):
        return None
    return heads if layer("_value_branch_separate.0") else heads + layer("_value_branch")


def _fold(
    stored: Entries, arrays: dict[str, Array], name: str, slope: float, readers: list[str]
) -> None:
    weight, bias = (name.replace("1._beta", f"0.{part}") for part in ("weight", "bias"))
    for own in (weight, bias):
        stored[own] = _scaled(arrays[own], slope, arrays[own].shape[-1])
    for reader in readers:
        stored[reader] = _scaled(arrays[reader], 1 / slope, arrays[bias].size)


def _scaled(array: Array, factor: float, columns: int) -> Any:
    """Only the first columns: an LSTM has further ones for the previous action and reward."""
    numbers = [
        number * factor if index % array.shape[-1] < columns else number
        for index, number in enumerate(array.flat())
    ]
    return make_array(numbers, array.dtype, array.shape)
