"""Whether two portraits, as the probe draws them, show the same agent."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rlckpt.agent.config import DICT_SPELLINGS
from rlckpt.agent.secrets import display
from rlckpt.upgrade.overrides import Set
from rlckpt.verify.losses import Loss, accepted, findings_of
from rlckpt.verify.probe.acting_compare import compare
from rlckpt.verify.probe.differences import ABSENT, changed, is_opaque, same, some
from rlckpt.verify.report import StepResult

Portrait = dict[str, Any]

_EVERY_STACK = ("counter/iteration", "counter/environment steps")
_ATTRIBUTES = {spelling: name for name, spelling in DICT_SPELLINGS.items()}
# Ray fills these in as it builds. What they stand for is compared through its effects.
_DERIVED = {"policies", "evaluation_config", "env", "_rl_module_spec", "in_evaluation"}

# In a policy's own config, building a DQN network sets the first, and nothing reads the others.
_NOT_THE_POLICYS = ("model.no_final_linear", "policies_to_train", "minibatch_buffer_size")
# By finding: the weights that it gives other values, so that the answers stay the same.
_RECOMPUTED = {"dueling-atoms": "af.net.", "swish-slope": "weights/"}
# Ray works out `total_train_batch_size` from these. Only the user may mean to change it.
_BATCH_SIZES = ("train_batch_size", "train_batch_size_per_learner", "_train_batch_size_per_learner")


@dataclass(frozen=True)
class Intent:
    """What the migrations between two checkpoints say that they did."""

    renamed: Mapping[str, str]
    changed: frozenset[str] = frozenset()
    """The names of findings that gave something another value, and the words of their summaries."""
    lost: tuple[Loss, ...] = ()

    @classmethod
    def of(cls, migrations: list[dict[str, Any]], renamed: Mapping[str, str]) -> Intent:
        altered: set[str] = set()
        for finding in findings_of(migrations):
            name, old = str(finding.get("name")), finding.get("old")
            if finding.get("kind") != "note" and (old is None or old != finding.get("new")):
                words = re.findall(r"\w+(?:\.\w+)*", str(finding.get("summary")))
                altered.update([name, *words])
            if name in _BATCH_SIZES and finding.get("why") == Set.WHY:
                altered.add("total_train_batch_size")
        return cls(renamed, frozenset(altered), accepted(migrations))

    def gives_up(self, part: str, difference: str) -> bool:
        """Whether an accepted loss is of this part, and of the policy that `difference` names."""
        return any(
            not policy or f"/{policy}/" in difference or difference.startswith(f"policy {policy}:")
            for policy in (loss.policy for loss in self.lost if loss.part == part)
        )

    def covers(self, path: str) -> bool:
        """A part of a dotted path counts only if it is no plain word, such as `model`."""
        parts = path.split(".")
        prefixes = (".".join(parts[:length]) for length in range(2, len(parts)))
        return not self.changed.isdisjoint([path, *prefixes, *(it for it in parts if "_" in it)])


def judge(original: Portrait, migrated: Portrait, intent: Intent) -> StepResult:
    """An original that is only a file of recorded answers has no state to compare."""
    differences = compare(original["answers"], migrated["answers"])
    lost = [it for it in differences if it.matters and intent.gives_up(it.quantity, str(it))]
    differences = [each for each in differences if each not in lost]
    problems = some([str(each) for each in differences if each.matters])
    unseen = sorted({each.quantity for each in differences if each.size is None})
    notes = [f"{name} not compared: only one of the two reveals them" for name in unseen]
    notes += [f"an accepted loss: {each}" for each in lost]
    if "state" in original:
        for text, is_meant in _inner_differences(original, migrated, intent):
            (notes if is_meant else problems).append(text)
    largest = max((each.size for each in differences if each.size is not None), default=0.0)
    if problems:
        return StepResult("act", "failed", problems[0], problems, notes, largest_difference=largest)
    quantities = dict.fromkeys(each.quantity for each in differences if each.size is not None)
    summary = f"same {', '.join(quantities).replace('_', ' ')} (largest difference {largest:.2g})"
    summary += "; same state and settings" if "state" in original else ""
    return StepResult("act", "passed", summary, [], notes, largest_difference=largest)


def _inner_differences(
    original: Portrait, migrated: Portrait, intent: Intent
) -> Iterator[tuple[str, bool]]:
    """What differs in state and settings, and whether a migration has owned up to it."""
    parts = {
        "weight": _weights,
        "optimizer": _optimizers,
        "filter": _filters,
        "counter": _counters,
        "replay": _replay,
        "space": _key_orders,
        "purpose": _no_longer_trainable,
    }
    if "tf-target-network" in intent.changed:
        original = _without_target_networks(original, migrated)
    recomputed = [name for finding, name in _RECOMPUTED.items() if finding in intent.changed]
    for name in recomputed:
        yield f"the migration recomputed the weights {name}*, so only the answers judge them", True
    for part, differences in parts.items():
        found = differences(original, migrated)
        lines = [text for text in found if not any(name in text for name in recomputed)]
        lost = [text for text in lines if intent.gives_up(part, text)]
        yield from ((f"an accepted loss: {text}", True) for text in lost[:1])
        yield from ((text, False) for text in some([text for text in lines if text not in lost]))
    settings = dict(_settings(original, migrated, intent.renamed))
    # A conversion describes the network in other settings. The answers judge it.
    moved = ("model.",) if _is_conversion(original, migrated) else ()
    meant = [path for path in settings if intent.covers(path) or path.startswith(moved)]
    for text in some([text for path, text in settings.items() if path not in meant]):
        yield text, False
    if meant:
        yield f"changed on purpose, as the migration records: {', '.join(some(meant))}", True


def _is_conversion(original: Portrait, migrated: Portrait) -> bool:
    return bool(original["stack"] != "new" == migrated["stack"])


def _section(portrait: Portrait, section: str) -> dict[str, Any]:
    return {key: value for key, value in portrait["state"].items() if key.startswith(section + "/")}


def _owner(name: str) -> str:
    return name.split("/")[1]


def _content(value: Any) -> Any:
    """The part of a fingerprint that survives reordering and padding with zeros."""
    if isinstance(value, dict):
        return {key: _content(part) for key, part in value.items()}
    return value.rpartition("/")[2] if is_opaque(value) else value


def _without_target_networks(original: Portrait, migrated: Portrait) -> Portrait:
    """Up to Ray 2.0, one may be the second half of a TensorFlow policy's weights."""
    before, after = (_section(each, "weights") for each in (original, migrated))
    state = dict(original["state"])
    for owner in set(map(_owner, before)):
        names = [name for name in before if _owner(name) == owner]
        kept = sum(_owner(name) == owner for name in after)
        for name in names[kept:] if len(names) == 2 * kept else ():
            del state[name]
    return {**original, "state": state}


def _weights(original: Portrait, migrated: Portrait) -> Iterator[str]:
    """A weight may have another name or layout now, but it must be there, in the same policy."""
    if (original["stack"] == "old") != (migrated["stack"] == "old"):
        return  # A conversion may cut and join layers. The answers judge it.
    after = _section(migrated, "weights")
    held = {(_owner(name), _content(value)) for name, value in after.items()}
    for name, value in _section(original, "weights").items():
        by_name = name in after and not name[-1].isdigit()
        if by_name and not same(_content(after[name]), _content(value)):
            yield f"{name} is not the original's"
        # Ray adds and drops scalar constants, such as the bound on a deviation.
        elif not by_name and is_opaque(value) and (_owner(name), _content(value)) not in held:
            yield f"{name} of the original is gone"


def _optimizers(original: Portrait, migrated: Portrait) -> Iterator[str]:
    names = {str(value): name for name, value in _section(original, "weights").items()}
    kept = {_content(str(value)) for value in _section(migrated, "weights").values()}
    relaid = {_content(weight): states for weight, states in migrated["moments"].items()}
    for weight, states in original["moments"].items():
        now = migrated["moments"].get(weight)
        if now is None:
            now = list(map(_content, relaid.get(_content(weight), [])))
            states = list(map(_content, states))
        if _content(weight) in kept and not all(any(same(a, b) for b in now) for a in states):
            how = "differs from the original's" if now else "is gone"
            yield f"the optimizer's state for {names.get(weight, 'a weight')} {how}"
    if not original["moments"]:  # TensorFlow's, which go by no weight
        held = set(map(_content, _section(migrated, "optimizer").values()))
        for name, value in _section(original, "optimizer").items():
            if is_opaque(value) and _content(value) not in held:
                yield f"{name} of the original is gone"


def _filters(original: Portrait, migrated: Portrait) -> Iterator[str]:
    # The new stack flattens a Dict in the order of its keys.
    arrange: Any = sorted if _is_conversion(original, migrated) else list
    after = [list(map(arrange, each)) for each in _live_filters(migrated).values()]
    for name, stored in _live_filters(original).items():
        statistics = list(map(arrange, stored))
        if any(statistics[0]) and not any(same(statistics, other, 1e-4) for other in after):
            yield f"{name} has lost the statistics of {statistics[0][0]:.0f} observations"


def _live_filters(portrait: Portrait) -> dict[str, list[list[float]]]:
    """Count, mean and deviation of each part of each filter. A connector's copy is the live one."""
    found: dict[str, list[list[float]]] = defaultdict(list)
    state = _section(portrait, "filter")
    for name, values in state.items():
        if "/worker/" not in name or name.replace("/worker/", "/connector/") not in state:
            found[name.rpartition("/")[0]].append(values)
    return found


def _counters(original: Portrait, migrated: Portrait) -> Iterator[str]:
    after = _section(migrated, "counter")
    # The new stack's metrics move about between releases, and so did the first counters.
    stable = "new" not in (original["stack"], migrated["stack"])
    for name, count in _section(original, "counter").items():
        owed = name in _EVERY_STACK or (stable and "/num_steps_" not in name)
        owed = owed or (name in after and "runner" not in name)
        if owed and not same(count, after.get(name, 0)):
            yield f"{name} was {count:g}, and is {after.get(name, 0):g}"


def _key_orders(original: Portrait, migrated: Portrait) -> Iterator[str]:
    for name, before in original["orders"].items():
        for old, new in zip(before, migrated["orders"].get(name, ()), strict=False):
            if old != new:
                yield f"policy {name} had {old}, and has {new}"


def _no_longer_trainable(original: Portrait, migrated: Portrait) -> Iterator[str]:
    for name in migrated.get("inference_only", ()):
        if name not in original.get("inference_only", [name]):
            yield f"module {name} has become inference-only, and so has lost its critic"


def _replay(original: Portrait, migrated: Portrait) -> Iterator[str]:
    before, after = (sum(_section(each, "replay").values()) for each in (original, migrated))
    if after < before:
        yield f"the replay buffer held {before} entries, and holds {after}"


def _settings(
    original: Portrait, migrated: Portrait, renamed: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    def current(settings: dict[str, Any]) -> dict[str, Any]:
        # A retired name lingers with the value -1, beside its successor.
        spelled = {_ATTRIBUTES.get(key, key): value for key, value in settings.items()}
        live = {key: value for key, value in spelled.items() if value != -1 and key not in _DERIVED}
        return {**{renamed[key]: live[key] for key in live if key in renamed}, **live}

    for owner, settings in original["settings"].items():
        before, after = current(settings), current(migrated["settings"].get(owner, {}))
        before = {key: value for key, value in before.items() if key not in renamed}
        for path, old, new in changed(before, after):
            if owner and path in _NOT_THE_POLICYS:
                continue
            if new != ABSENT and new != -1 and not _holds_code([old, new]):
                where = f"{owner}: " * bool(owner)
                shown = [display(path, value, 60) for value in (old, new)]
                yield path, f"{where}{path} was {shown[0]}, and is {shown[1]}"


def _holds_code(value: Any) -> bool:
    """Classes and functions have other names in other releases."""
    if isinstance(value, list | dict):
        return any(map(_holds_code, value.values() if isinstance(value, dict) else value))
    return is_opaque(value)
