"""torch's ComplexInputNetwork, which has a branch for each part of a composite observation."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.branches import branched_policies, with_unsaved_branches
from rlckpt.findings import Finding
from rlckpt.rules import Step, blocker, change, note

from .optimizer_slots import follow_parameters

_BRANCH = re.compile(r"(?P<network>.*\.|)(?P<kind>cnn|one_hot|flatten)_(?P<rest>\d+\..*)")
# In the order in which Ray 2.3 registers them.
_GROUPS = {"cnn": "cnns", "one_hot": "one_hot", "flatten": "flatten"}


def refuse_unsaved_branches(agent: Agent, step: Step) -> Iterator[Finding]:
    for policy in with_unsaved_branches(agent):
        yield blocker(
            f"{policy.id} lacks the weights for the parts of its input that are not images",
            policy.file,
            hint="stay on Ray 2.0 with the seed that it trained with, or train it again",
        )


def group_branches(agent: Agent, step: Step) -> Iterator[Finding]:
    """Each branch is now registered twice: in its group, and then under its old name."""
    for policy, custom in branched_policies(agent):
        weights = policy.tensors
        if not any(_BRANCH.fullmatch(name) for name in weights):
            continue
        if custom:
            yield note(
                f"the weights of {policy.id} keep their names, as its model is a custom one",
                policy.file,
                hint="if it wraps Ray's ComplexInputNetwork, copy that class from Ray 2.2",
            )
            continue
        old, new = list(weights), _regrouped(list(weights))
        grouped = {_in_group(name): weights[name] for name in new if _BRANCH.fullmatch(name)}
        weights.update(grouped)
        yield change("also name each input branch by its group")
        yield from follow_parameters(policy, old, new)


def parameters(weights: Iterable[str]) -> list[str]:
    """The names of a model's weights from Ray 2.3 on, without the second name of each branch."""
    names = list(weights)
    return [name for name in names if _in_group(name) == name or _in_group(name) not in names]


def _in_group(name: str) -> str:
    return _BRANCH.sub(lambda at: f"{at['network']}{_GROUPS[at['kind']]}.{at['rest']}", name)


def _regrouped(names: list[str]) -> list[str]:
    """The names in the new order of `parameters()`: each network's branches, group by group."""
    starts: dict[str, int] = {}

    def place(index: int, name: str) -> tuple[int, int]:
        if branch := _BRANCH.fullmatch(name):
            return starts.setdefault(branch["network"], index), list(_GROUPS).index(branch["kind"])
        return index, 0

    places = {name: place(index, name) for index, name in enumerate(names)}
    return sorted(names, key=places.__getitem__)
