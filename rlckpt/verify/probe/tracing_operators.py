"""Functions of torch that its exporter lacks or gets wrong, written with some that it has.

They stand in only while the file is written. It is then compared with the real ones.
"""

from __future__ import annotations

import math
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Iterator
from unittest import mock

import numpy as np
import torch

_squeeze, _tensor = torch.squeeze, torch.tensor


def _copied(data: Any, dtype: Any = None, **options: Any) -> Any:
    """A trace would take the copy of a tensor for a constant."""
    if not torch.is_tensor(data):
        return _tensor(data, dtype=dtype, **options)
    return data.detach().clone().to(dtype or data.dtype)


def _diff(x: Any, n: int = 1, dim: int = -1) -> Any:
    length = int(x.shape[dim]) - 1
    return _diff(x.narrow(dim, 1, length) - x.narrow(dim, 0, length), n - 1, dim) if n else x


def _squeezed(x: Any, dim: Any = None, axis: Any = None) -> Any:
    chosen = axis if dim is None else dim
    for each in sorted(range(x.ndim) if chosen is None else np.ravel(chosen) % x.ndim)[::-1]:
        if int(x.shape[each]) == 1:
            x = _squeeze(x, int(each))
    return x


def _nansum(x: Any, *axes: Any, **options: Any) -> Any:
    return torch.where(x.isnan(), torch.zeros_like(x), x).sum(*axes, **options)


def _nanmean(x: Any, *axes: Any, **options: Any) -> Any:
    return _nansum(x, *axes, **options) / (~x.isnan()).to(x.dtype).sum(*axes, **options)


def _atan2(y: Any, x: Any) -> Any:
    angle = torch.where(y == 0, torch.zeros_like(y), (y / x).atan())
    return angle + (x < 0).to(y.dtype) * (1 - 2 * (y < 0).to(y.dtype)) * math.pi


def _index_add(scatter_add: Any, x: Any, dim: int, index: Any, source: Any, alpha: Any = 1) -> Any:
    along = [-1 if axis == dim % x.ndim else 1 for axis in range(x.ndim)]
    return scatter_add(x, dim, index.long().reshape(along).expand_as(source), source * alpha)


def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    added = torch.ones_like(x, dtype=torch.long) if weights is None else weights
    length = torch.maximum(x.max() + 1, x.new_zeros(()) + minlength)
    return added.new_zeros(length).scatter_add(0, x.long(), added)


def _rms_norm(x: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    mean_square = (x * x).mean([*range(-len(shape), 0)], keepdim=True)
    normed = x / (mean_square + (torch.finfo(x.dtype).eps if eps is None else eps)).sqrt()
    return normed if weight is None else normed * weight


def _pooled(reduce: Any, axes: int, x: Any, output_size: Any, *_: Any) -> Any:
    for axis, count in zip(range(-axes, 0), np.broadcast_to(output_size, axes).tolist()):
        size = int(x.shape[axis])
        edges = [step * size / (count or size) for step in range((count or size) + 1)]
        spans = zip(map(math.floor, edges), map(math.ceil, edges[1:]))
        x = torch.cat([reduce(x.narrow(axis, a, b - a), axis, True) for a, b in spans], axis)
    return x


_STAND_INS: dict[str, Any] = {
    "tensor": _copied,
    "diff": _diff,
    "squeeze": _squeezed,
    "nansum": _nansum,
    "nanmean": _nanmean,
    "logical_not": lambda x: x.float() == 0,
    "expm1": lambda x: x.exp() - 1,
    "sinh": lambda x: (x.exp() - (-x).exp()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "asinh": lambda x: x.sign() * (x.abs() + (x * x + 1).sqrt()).log(),
    "atanh": lambda x: ((1 + x) / (1 - x)).log() / 2,
    "hypot": lambda x, y: (x * x + y * y).sqrt(),
    "logaddexp": lambda x, y: torch.stack(torch.broadcast_tensors(x, y)).logsumexp(0),
    "atan2": _atan2,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "index_add": lambda *given, **named: _index_add(torch.scatter_add, *given, **named),
    "index_add_": lambda *given, **named: _index_add(torch.Tensor.scatter_add_, *given, **named),
    "bincount": _bincount,
    "rms_norm": _rms_norm,
    **{
        f"adaptive_{kind}_pool{axes}d": partial(_pooled, reduce, axes)
        for kind, reduce in (("avg", torch.mean), ("max", torch.amax))
        for axes in (1, 2, 3)
    },
}


@contextmanager
def exportable_operators() -> Iterator[None]:
    with ExitStack() as patches:
        for owner in (torch, torch.Tensor, torch.nn.functional):
            for name in filter(partial(hasattr, owner), _STAND_INS):
                patches.enter_context(mock.patch.object(owner, name, _STAND_INS[name]))
        patches.enter_context(
            mock.patch.object(torch.Tensor, "data", property(torch.Tensor.detach))
        )
        # In every release, this keeps attention layers off their fused path, which ONNX lacks.
        patches.enter_context(mock.patch("torch.overrides.has_torch_function", lambda _: True))
        yield
