"""An RLModule's folder that someone has put in the place of another's."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.policy import Policy
from rlckpt.agent.spaces import read_space
from rlckpt.findings import Finding
from rlckpt.formats.arrays import as_array
from rlckpt.formats.graph import dig
from rlckpt.formats.values import name_of, same
from rlckpt.rules import Step, Transform, blocker, change, loss
from rlckpt.upgrade.registry import NEW_STACK_FORM

_FIXED = re.compile(r"_const$|target|old_")
_SPACES = ("observation_space", "action_space")


def _seat_modules(agent: Agent, step: Step) -> Iterator[Finding]:
    specs = agent.learners_specs
    for module in agent.modules:
        if (spec := specs.part(module.id)) and not _is_built_as(module, spec):
            yield from _seat(agent, module, spec)


def _is_built_as(module: Policy, spec: Entries) -> bool:
    ours, theirs = module.model_config.stored, spec.part("model_config").stored
    return (
        name_of(spec.get("module_class")) == module.class_name
        and all(same(ours[key], theirs[key]) for key in ours.keys() & theirs.keys())
        and _spaces(module.arguments) == _spaces(spec)
    )


def _seat(agent: Agent, module: Policy, spec: Entries) -> Iterator[Finding]:
    from rlckpt.agent.layouts import grafting

    if (ours := _spaces(module.arguments)) != (theirs := _spaces(spec)):
        yield blocker(
            f"the module in the folder {module.id} {ours}",
            module.file,
            name="spaces",
            why=f"the algorithm's {module.id} {theirs}",
            hint="put back the folder that was saved with this checkpoint",
        )
        return
    grafting.build_as_stored(agent, module)
    yield change(f"build {module.id} as its own folder says")
    if not _optimizers_fit(module):
        grafting.drop_optimizers(agent, module)
        yield loss(
            f"the optimizer of {module.id} starts afresh",
            name="optimizer",
            why="its state is that of another network, which the folder has replaced",
            hint=f"--add-policy {module.id}=CHECKPOINT brings a module with its optimizer",
        )


def _optimizers_fit(module: Policy) -> bool:
    """Between them they have a parameter for each trained weight, and moments of its shape."""
    trained = [each.shape for name, each in module.weights.items() if not _FIXED.search(name)]
    for optimizer in module.optimizers:
        shapes = iter(trained)
        moments = (as_array(dig(each, "exp_avg")) for each in optimizer.moments.values())
        if not all(each.shape in shapes for each in moments if each):  # in this order
            return False
    return sum(len(each.parameters) for each in module.optimizers) in (0, len(trained))


def _spaces(arguments: Entries) -> str:
    return "observes {} and acts in {}".format(*(read_space(arguments.get(k)) for k in _SPACES))


SEAT_MODULES = (
    Transform(
        "foreign-module",
        _seat_modules,
        does="build each module as its own folder says",
        why="Ray builds it from the algorithm's spec, and skips the weights that do not fit",
    )
    .only(stack="new", kind="algorithm")
    .for_targets(NEW_STACK_FORM)
)
