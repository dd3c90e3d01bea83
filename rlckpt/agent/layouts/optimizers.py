"""Where torch's optimizers are kept: with each Policy, in files of their own, or by the learner."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.policy import Optimizer
from rlckpt.formats.documents import TorchArchive

FOLDER = "learner/optimizer_state/"
"""Up to Ray 2.32."""
LEARNER_STATE = "learner_group/learner/state"
OF_POLICY = "_optimizer_variables"

_HYBRID_LEARNER_STATE = "learner/learner/state"
_DEFAULT = "default_optimizer"
_ROLES = {
    2: ("policy", "qf"),
    3: ("policy", "qf", "alpha"),
    4: ("policy", "qf", "qf_twin", "alpha"),
    5: ("policy", "qf", "qf_twin", "alpha", "alpha_prime"),
}
"""A Policy only lists its optimizers, so their number has to tell what each one trains."""


def of_policy(policy_id: str, state: Entries) -> list[Optimizer]:
    listed = state.get(OF_POLICY)
    count = len(listed) if isinstance(listed, list) else 0
    roles = _ROLES.get(count, [_DEFAULT] * count)
    found = (_view(policy_id, role, state.part(OF_POLICY, at)) for at, role in enumerate(roles))
    return [*filter(None, found)]


def of_learner(checkpoint: Checkpoint, ids: Collection[str]) -> dict[str | None, list[Optimizer]]:
    """By the module that they train."""
    found: dict[str | None, list[Optimizer]] = {}
    for name, stored in _named(checkpoint, ids):
        owner = _owner(name, ids)
        role = name.removeprefix(owner or "").removeprefix("_") or _DEFAULT
        state = stored.part("state") if "module_id" in stored else stored
        if optimizer := _view(owner, role, state):
            found.setdefault(owner, []).append(optimizer)
    return found


def label(checkpoint: Checkpoint, ids: Collection[str]) -> None:
    """Store each of the learner's optimizers with the id of its module."""
    stored = checkpoint.state(LEARNER_STATE).part("optimizer", subject="optimizer")
    for name, state in stored.items():
        stored[name] = {"module_id": _owner(str(name), ids) or "__all_modules__", "state": state}


def learner_states(checkpoint: Checkpoint) -> list[Entries]:
    states = map(checkpoint.state, (LEARNER_STATE, _HYBRID_LEARNER_STATE))
    return [state for state in states if state.exists]


def relabel(checkpoint: Checkpoint, ids: Collection[str], names: Mapping[str, str | None]) -> None:
    """The learner's optimizers follow their modules to new ids, or, for None, go with them."""
    files = {name: file for name, file in _files(checkpoint, ids) if _owner(name, ids) in names}
    later = {file: _later_name(name, ids, names) for name, file in files.items()}
    checkpoint.rearrange({file: new and f"{FOLDER}{new}.pt" for file, new in later.items()})
    for state in learner_states(checkpoint):
        stored = state.part("optimizer", subject="optimizer")
        if any(_owner(str(name), ids) in names for name in stored):
            stored.replace(relabelled(stored, ids, names))


def relabelled(
    stored: Mapping[Any, Any], ids: Collection[str], names: Mapping[str, str | None]
) -> dict[str, Any]:
    """A learner's optimizers, as they are with those ids."""
    found = {}
    for name, state in stored.items():
        if new := _later_name(str(name), ids, names):
            owner = names.get(_owner(str(name), ids) or "")
            found[new] = {**state, "module_id": owner} if owner and "module_id" in state else state
    return found


def empty(checkpoint: Checkpoint, optimizers: Iterable[Optimizer]) -> None:
    for moments in (each.moments for each in optimizers if each.moments):
        moments.replace({})
        if isinstance(archive := checkpoint.files[moments.place], TorchArchive):
            archive.members = {n: blob for n, blob in archive.members.items() if "/data/" not in n}


def torch_state(group: dict[str, Any], moments: dict[int, Any]) -> dict[str, Any]:
    """What torch stores for an optimizer of one group."""
    return {"state": moments, "param_groups": [group]}


def _named(checkpoint: Checkpoint, ids: Collection[str]) -> Iterator[tuple[str, Entries]]:
    yield from ((name, checkpoint.entries(file)) for name, file in _files(checkpoint, ids))
    for stored in (state.part("optimizer") for state in learner_states(checkpoint)):
        yield from ((str(name), stored.part(name)) for name in stored)


def _files(checkpoint: Checkpoint, ids: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each with its optimizer's name. Ray 2.5 names a module's only one by the id alone."""
    for file in checkpoint.parsed:
        if file.startswith(FOLDER) and file.endswith(".pt"):
            name = file.removeprefix(FOLDER).removesuffix(".pt")
            yield f"{name}_" if name in ids else name, file


def _later_name(name: str, ids: Collection[str], names: Mapping[str, str | None]) -> str | None:
    if (owner := _owner(name, ids)) is None or owner not in names:
        return name
    new = names[owner]
    return new and new + name.removeprefix(owner).removesuffix("_")


def _owner(name: str, ids: Collection[str]) -> str | None:
    """A name is `MODULE_ROLE`, and one module's id may begin with another's."""
    owner = name.removesuffix(_DEFAULT).rpartition("_")[0]
    while owner and owner not in ids:
        owner = owner.rpartition("_")[0]
    return owner or None


def _view(policy_id: str | None, role: str, state: Entries) -> Optimizer | None:
    if not isinstance(listed := state.get("param_groups"), list):
        return None
    prefix = f"{policy_id}.{role}."
    groups = [Entries(group, state.file, "optimizer", prefix) for group in listed]
    moments = Entries(state.get("state"), state.file, "moments", prefix)
    return Optimizer(policy_id, role, groups, moments)
