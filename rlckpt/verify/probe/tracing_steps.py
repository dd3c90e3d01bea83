"""What Ray does in numpy around a network, in torch and for a batch, so that it can be traced."""

from __future__ import annotations

import sys
from collections import OrderedDict
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, Callable
from unittest import mock

import numpy as np
import torch
import tree

from .acting_spaces import as_dict
from .failures import one_line
from .onnx_server import COUNT, EACH

Path = Any  # A tuple of the keys and indices that lead to a part of a space

_SMALL_NUMBER = 1e-6  # What Ray's filter adds to the deviation
_SIMPLE = {"Box", "Discrete", "MultiDiscrete", "MultiBinary", "Simplex"}


class UntraceableError(Exception):
    """The text follows "the policy"."""


class UnknownInfo(dict):  # type: ignore[type-arg]
    """An empty dict would pass for the environment's, and freeze a connector's default."""

    def _refuse(self, key: Any, *default: Any) -> Any:
        raise UntraceableError(f"reads {key!r} from the environment's info, which is no input")

    get = __getitem__ = __contains__ = _refuse


def is_a(value: Any, *names: str) -> bool:
    """By name, since Ray's classes move, and gym's became gymnasium's."""
    return any(base.__name__ in names for base in type(value).__mro__)


def parts_of(space: Any) -> dict[Any, Any] | None:
    if is_a(space, "Dict"):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if is_a(space, "Tuple") else None


def leaves(space: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    """Each has a `shape` and a `dtype`."""
    parts = parts_of(space)
    if parts is not None:
        return [leaf for key, part in parts.items() for leaf in leaves(part, (*path, key))]
    if is_a(space, "Repeated"):
        items = (
            (at, SimpleNamespace(shape=(space.max_len, *leaf.shape), dtype=leaf.dtype))
            for at, leaf in leaves(space.child_space, (*path, EACH))
        )
        return [((*path, COUNT), SimpleNamespace(shape=(), dtype=np.int64)), *items]
    if not is_a(space, *_SIMPLE):
        raise UntraceableError(f"has the space {type(space).__name__}, which has no fixed shape")
    return [(path, space)]


def nest(space: Any, values: dict[Path, Any], path: Path = ()) -> Any:
    """The values of the `leaves`, in the form of the space."""
    if is_a(space, "Repeated"):
        return values[(*path, COUNT)], nest(space.child_space, values, (*path, EACH))
    parts = parts_of(space)
    if parts is None:
        return values[path]
    return joined(space, {key: nest(part, values, (*path, key)) for key, part in parts.items()})


def joined(space: Any, parts: dict[Any, Any]) -> Any:
    return as_dict(space, parts) if is_a(space, "Dict") else tuple(parts.values())


def name_for(whole: str, path: Path) -> str:
    return ".".join(map(str, (whole, *path)))


def flat(value: Any, space: Any, from_start: bool = False) -> Any:
    """One row of floats for each member, with one-hot vectors for discrete elements.

    Only the old stack counts `from_start`. The new one takes the value itself as an index.
    """
    if not is_a(space, "Discrete", "MultiDiscrete"):
        return value.reshape(value.shape[0], -1).float()
    counts = np.ravel(space.n if is_a(space, "Discrete") else space.nvec)
    owners = torch.from_numpy(np.repeat(np.arange(counts.size), counts))
    starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), counts.shape)
    ranges = (np.roll(np.arange(a, a + n), 0 if from_start else a) for a, n in zip(starts, counts))
    choices = np.concatenate(list(ranges))
    spread = value.reshape(-1, counts.size).long().index_select(1, owners)
    return (spread == torch.from_numpy(choices)).float()


def preprocessed(value: Any, preprocessor: Any) -> Any:
    """By a preprocessor of the old stack."""
    kind = type(preprocessor).__name__
    if preprocessor is None or kind == "NoPreprocessor":
        return value
    if kind in ("OneHotPreprocessor", "MultiBinaryPreprocessor"):
        return flat(value, preprocessor._obs_space, True).reshape(-1, *preprocessor.shape)
    if kind in ("DictFlatteningPreprocessor", "TupleFlatteningPreprocessor"):
        parts = value
        if isinstance(value, dict):
            parts = map(value.get, value if isinstance(value, OrderedDict) else sorted(value))
        done = map(preprocessed, parts, preprocessor.preprocessors)
        return torch.cat([flat(part, None) for part in done], 1)
    if kind == "RepeatedValuesPreprocessor":
        (count, padded), longest = value, preprocessor._obs_space.max_len
        items = tree.map_structure(lambda part: part.flatten(0, 1), padded)
        rows = flat(preprocessed(items, preprocessor.child_preprocessor), None)
        rows = rows * (torch.arange(longest) < count[:, None]).reshape(-1, 1).float()
        return torch.cat([count[:, None].float(), rows.reshape(count.shape[0], -1)], 1)
    with mock.patch.object(preprocessor, "check_shape"):
        return through_numpy(preprocessor, preprocessor.transform, value)


def filtered(value: Any, normalizer: Any) -> Any:
    if normalizer is None or is_a(normalizer, "NoFilter"):
        return value
    if not is_a(normalizer, "MeanStdFilter"):
        return through_numpy(normalizer, lambda row: normalizer(row, update=False), value)

    def normalized(part: Any, statistics: Any, shape: Any) -> Any:
        if shape is None:
            return part
        if not statistics.n:
            raise UntraceableError("has a filter whose statistics were not saved")
        result = part.double()
        if normalizer.demean:
            result = result - torch.tensor(statistics.mean)
        if normalizer.destd:
            result = result / torch.tensor(statistics.std + _SMALL_NUMBER)
        if normalizer.clip:
            result = result.float().clamp(-normalizer.clip, normalizer.clip)
        return result.to(part.dtype)

    held = vars(normalizer).get("running_stats") or normalizer.rs
    return tree.map_structure_up_to(value, normalized, value, held, normalizer.shape)


def alike(first: Any, second: Any) -> bool:
    """Whether two nests of tensors hold the same numbers."""
    pairs = zip(tree.flatten(first), tree.flatten(second))
    return all(torch.allclose(one, other, equal_nan=True) for one, other in pairs)


def clipped_reward(reward: Any, limit: Any) -> Any:
    """`limit` is True for the sign alone."""
    if limit is True:
        return reward.sign()
    return reward.clamp(-abs(limit), abs(limit)) if limit else reward


def as_floats(value: Any) -> Any:
    """Ray hands a network no doubles."""
    return tree.map_structure(lambda x: x.float() if x.dtype == torch.float64 else x, value)


def rescaled(action: Any, space: Any, unsquash: bool, clip: bool) -> Any:
    """As `unsquash_action`, or else as `clip_action`."""

    def fitted(value: Any, part: Any) -> Any:
        if not is_a(part, "Box"):
            return value
        low, high = (torch.tensor(bound).to(value.dtype) for bound in (part.low, part.high))
        if not (part.is_bounded() if unsquash else clip):
            return value
        if unsquash and part.dtype.kind != "f":
            return low + value
        if unsquash:
            value = low + (value + 1.0) * (high - low) / 2.0
        return torch.min(torch.max(value, low), high)

    parts = (part for _, part in sorted(leaves(space), key=lambda leaf: leaf[0]))
    return tree.unflatten_as(action, list(map(fitted, tree.flatten(action), parts)))


def through_numpy(owner: Any, call: Callable[[Any], Any], value: Any) -> Any:
    """Run the numpy code of `owner`'s class on the first row, with torch's stand-in for numpy."""
    name = type(owner).__name__
    if torch.__version__ < "2.1":
        raise UntraceableError(f"has {name}, whose numpy takes torch 2.1 or later to trace")
    import torch._numpy as stand_in

    try:
        with ExitStack() as patches:
            # With this, numpy's own arrays leave arithmetic to the stand-in's.
            patches.enter_context(
                mock.patch.object(stand_in.ndarray, "__array_ufunc__", None, create=True)
            )
            for names in _namespaces(owner):
                uses = {key: stand_in for key, each in names.items() if each is np}
                patches.enter_context(mock.patch.dict(names, uses))
            result = call(tree.map_structure(lambda x: stand_in.asarray(x[0]), value))
        return tree.map_structure(lambda x: stand_in.asarray(x).tensor[None], result)
    except UntraceableError:
        raise
    except Exception as error:
        raise UntraceableError(f"has {name}, which cannot be traced: {one_line(error)}") from error


def _namespaces(owner: Any) -> list[dict[str, Any]]:
    """A class that was stored by value has no module: only its methods know their globals."""
    kind = type(owner)
    methods = (each for each in vars(kind).values() if hasattr(each, "__globals__"))
    module = vars(sys.modules.get(kind.__module__, sys.modules["__main__"]))
    return [module, *(each.__globals__ for each in methods)]
