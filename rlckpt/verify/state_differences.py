"""What an agent has lost of the original's weights, optimizer, filters and counters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from rlckpt.verify.probe.differences import is_opaque, same

Examination = dict[str, Any]
"""An agent's `answers`, `state` and `settings`, as the probe found them."""
Differences = Iterator[tuple[str, str]]
"""Each piece that differs, named as `section/owner/...`, and what became of it."""

_EVERY_STACK = ("counter/iteration", "counter/environment steps")


def is_conversion(original: Examination, migrated: Examination) -> bool:
    return bool(original["stack"] != "new" and migrated["stack"] == "new")


def without_target_networks(original: Examination, migrated: Examination) -> Examination:
    """Up to Ray 2.0, one may be the second half of a TensorFlow policy's weights."""
    before, after = _section(original, "weights"), _section(migrated, "weights")
    targets = set()
    for owner in set(map(_owner, before)):
        names = [name for name in before if _owner(name) == owner]
        kept = sum(_owner(name) == owner for name in after)
        if len(names) == 2 * kept:
            targets.update(names[kept:])
    state = {name: value for name, value in original["state"].items() if name not in targets}
    return {**original, "state": state}


def _section(examined: Examination, section: str) -> dict[str, Any]:
    state = examined["state"]
    return {name: value for name, value in state.items() if name.startswith(f"{section}/")}


def _owner(name: str) -> str:
    return name.split("/")[1]


def _content(value: Any) -> Any:
    """The part of a fingerprint that survives reordering and padding with zeros."""
    if isinstance(value, dict):
        return {key: _content(part) for key, part in value.items()}
    return value.rpartition("/")[2] if is_opaque(value) else value


def _weights(original: Examination, migrated: Examination) -> Differences:
    """A weight may have another name or layout now, but it must be there, in the same policy."""
    if (original["stack"] == "old") != (migrated["stack"] == "old"):
        return  # A conversion may cut and join layers. The answers judge it.
    after = _section(migrated, "weights")
    held = {(_owner(name), _content(value)) for name, value in after.items()}
    for name, value in _section(original, "weights").items():
        is_numbered = name[-1].isdigit()
        if name in after and not is_numbered:
            if not same(_content(after[name]), _content(value)):
                yield name, f"{name} is not the original's"
        # Ray adds and drops scalar constants, such as the bound on a deviation.
        elif is_opaque(value) and (_owner(name), _content(value)) not in held:
            yield name, f"{name} of the original is gone"


def _optimizers(original: Examination, migrated: Examination) -> Differences:
    if original["moments"]:
        yield from _moments(original, migrated)
        return
    # TensorFlow's state is tied to no weight.
    held = set(map(_content, _section(migrated, "optimizer").values()))
    for name, value in _section(original, "optimizer").items():
        if is_opaque(value) and _content(value) not in held:
            yield name, f"{name} of the original is gone"


def _moments(original: Examination, migrated: Examination) -> Differences:
    """Each weight that is still there keeps its own. They are filed under its fingerprint."""
    names = {str(value): name for name, value in _section(original, "weights").items()}
    kept = {_content(str(value)) for value in _section(migrated, "weights").values()}
    by_content = {_content(weight): states for weight, states in migrated["moments"].items()}
    for weight, before in original["moments"].items():
        if _content(weight) not in kept:
            continue
        after = migrated["moments"].get(weight)
        if after is None:  # The weight has another layout, and so have its moments.
            after = [_content(state) for state in by_content.get(_content(weight), [])]
            before = [_content(state) for state in before]
        if not all(_is_among(state, after) for state in before):
            name = names.get(weight, "weights//unnamed")
            how = "differs from the original's" if after else "is gone"
            yield name, f"the optimizer's state for {name} {how}"


def _is_among(value: Any, others: list[Any], tolerance: float = 1e-6) -> bool:
    return any(same(value, other, tolerance) for other in others)


def _filters(original: Examination, migrated: Examination) -> Differences:
    # The new stack flattens a Dict in the order of its keys.
    in_any_order = is_conversion(original, migrated)
    after = list(_live_filters(migrated, in_any_order).values())
    before = _live_filters(original, in_any_order)
    for name, statistics in (_joined(before) if in_any_order else before).items():
        counts = statistics[0]
        if any(counts) and not _is_among(statistics, after, 1e-4):
            yield name, f"{name} has lost the statistics of {counts[0]:.0f} observations"


def _live_filters(examined: Examination, in_any_order: bool) -> dict[str, list[list[float]]]:
    """Count, mean and deviation of each part of each filter. A connector's copy is the live one."""
    found: dict[str, list[list[float]]] = defaultdict(list)
    state = _section(examined, "filter")
    for name, values in state.items():
        is_stale = "/worker/" in name and name.replace("/worker/", "/connector/") in state
        if not is_stale:
            found[name.rpartition("/")[0]].append(sorted(values) if in_any_order else values)
    return found


def _joined(parts: dict[str, list[list[float]]]) -> dict[str, list[list[float]]]:
    """A conversion makes one filter of those for the parts of an observation."""
    whole: dict[str, list[list[float]]] = {}
    for name, (counts, means, deviations) in parts.items():
        if any(counts):
            _, *held = whole.setdefault(name.rpartition("/")[0], [counts, [], []])
            for numbers, more in zip(held, (means, deviations), strict=True):
                numbers[:] = sorted(numbers + more)
    return whole


def _counters(original: Examination, migrated: Examination) -> Differences:
    after = _section(migrated, "counter")
    both_count_alike = "new" not in (original["stack"], migrated["stack"])
    for name, count in _section(original, "counter").items():
        # The new stack's metrics move about between releases, and so did the first counters.
        keeps_its_name = both_count_alike and "/num_steps_" not in name
        is_in_both = name in after and "runner" not in name
        is_owed = name in _EVERY_STACK or keeps_its_name or is_in_both
        if is_owed and not same(count, after.get(name, 0)):
            yield name, f"{name} was {count:g}, and is {after.get(name, 0):g}"


def _sums(original: Examination, migrated: Examination) -> Differences:
    after = _section(migrated, "sum")
    for name, total in _section(original, "sum").items():
        if not same(total, after.get(name, 0)):
            key = name.removeprefix("sum/")
            yield name, f"the lifetime sum {key} was {total:g}, and is {after.get(name, 0):g}"


def _key_orders(original: Examination, migrated: Examination) -> Differences:
    for name, before in original["orders"].items():
        for old, new in zip(before, migrated["orders"].get(name, ()), strict=False):
            if old != new:
                yield f"space/{name}", f"policy {name} had {old}, and has {new}"


def _critics(original: Examination, migrated: Examination) -> Differences:
    for name in migrated.get("inference_only", ()):
        if name not in original.get("inference_only", [name]):
            text = f"module {name} has become inference-only, and so has lost its critic"
            yield f"weights/{name}", text


def _replay(original: Examination, migrated: Examination) -> Differences:
    before, after = (sum(_section(each, "replay").values()) for each in (original, migrated))
    if after < before:
        yield "replay/", f"the replay buffer held {before} entries, and holds {after}"


PARTS: dict[str, Callable[[Examination, Examination], Differences]] = {
    "weight": _weights,
    "optimizer": _optimizers,
    "filter": _filters,
    "counter": _counters,
    "sum": _sums,
    "replay": _replay,
    "space": _key_orders,
    "critic": _critics,
}
