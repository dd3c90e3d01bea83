"""Where torch's optimizers are kept: with each Policy, in files of their own, or by the learner."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.policy import Optimizer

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
    for name, stored in _named(checkpoint):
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


def torch_state(group: dict[str, Any], moments: dict[int, Any]) -> dict[str, Any]:
    """What torch stores for an optimizer of one group."""
    return {"state": moments, "param_groups": [group]}


def _named(checkpoint: Checkpoint) -> Iterator[tuple[str, Entries]]:
    for file in checkpoint.parsed:
        if file.startswith(FOLDER) and file.endswith(".pt"):
            yield file.removeprefix(FOLDER).removesuffix(".pt"), checkpoint.entries(file)
    for stem in (LEARNER_STATE, _HYBRID_LEARNER_STATE):
        stored = checkpoint.state(stem).part("optimizer")
        yield from ((str(name), stored.part(name)) for name in stored)


def _owner(name: str, ids: Collection[str]) -> str | None:
    """An optimizer's name begins with its module's, and one module's may begin with another's."""
    while name and name not in ids:
        name = name.rpartition("_")[0]
    return name or None


def _view(policy_id: str | None, role: str, state: Entries) -> Optimizer | None:
    if not isinstance(listed := state.get("param_groups"), list):
        return None
    groups = [Entries(group, state.file, "optimizer") for group in listed]
    return Optimizer(policy_id, role, groups, Entries(state.get("state"), state.file, "moments"))
