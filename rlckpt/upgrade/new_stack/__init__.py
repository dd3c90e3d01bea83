"""`--stack new`: an agent of the old or the hybrid stack becomes one of the new stack.

Its policies are read as the source saved them. The release steps then bring its config to Ray 2.40
or later, the components are written as 2.40 would save them, and the release steps carry on from
there. So only one form of the new stack is known here.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.findings import Finding
from rlckpt.formats.blob import FormatError
from rlckpt.networks.description import UnrecognisedError
from rlckpt.rules import Step, Transform, blocker, change, holders, loss, note
from rlckpt.upgrade.new_stack import catalog, components, connectors, settings
from rlckpt.upgrade.new_stack.policies import ALGORITHMS, STAY, Converted
from rlckpt.upgrade.python.translation import NoInterpreterError

_WHY = "the new API stack"
HYBRID_FLAGS = (
    *("_enable_rl_module_api", "_enable_learner_api"),
    *("_enable_new_api_stack", "enable_rl_module_and_learner"),
)
_HYBRID_SPECS = ("rl_module_spec", "_rl_module_spec", "__marl_module_spec")
_DISCRETE_SAC = (2, 49)


class Conversion:
    """Three rules: for the source's release, for 2.40 or later, and for the target's Python."""

    def __init__(self, asked: Mapping[str, Any]) -> None:
        self.asked = asked
        """The user's `--set`."""
        self.policies: list[Converted] = []
        self.read = Transform("new-stack", self._read, why="it must be carried over exactly")
        self.write = Transform("new-stack", self._write, why=f"as {_WHY} has it")
        self.finish = Transform("connectors", self._finish, why=f"{_WHY} builds them from code")

    def _read(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        if step.algorithm not in ALGORITHMS:
            why = f"only {', '.join(ALGORITHMS)} can be converted"
            yield blocker(
                f"this agent is {step.algorithm or 'no algorithm of Ray'}", why=why, hint=STAY
            )
            return
        for policy in agent.policies(checkpoint):
            try:
                self.policies.append(Converted(checkpoint, policy, step))
            except (UnrecognisedError, FormatError) as error:
                yield blocker(
                    f"the policy {policy.id} {error}",
                    policy.file,
                    why="no default RLModule with Ray's connectors is the same agent",
                    hint=f"{STAY}; or write your own RLModule, and fill it from "
                    "rlckpt export -o weights.safetensors",
                )
        for each in self.policies:
            yield from each.findings
            yield from (note(f"{each.id}: {text}", name="network") for text in each.actor.notes)
            too_early = step.after.version.release < _DISCRETE_SAC
            if step.algorithm == "SAC" and each.actor.action[0].counts and too_early:
                yield blocker(f"SAC on {_WHY} takes no discrete actions", hint="migrate --to 2.49")
        if agent.stack(checkpoint) == "hybrid":
            yield from _leave_hybrid(checkpoint)

    def _write(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        old = [name for name in checkpoint.files if _is_superseded(name)]
        if checkpoint.kind == "policy":
            files = components.lone_module(checkpoint, self.policies[0], step)
            if self.policies[0].preprocesses:
                yield loss(
                    "a lone RLModule does not flatten, cast or extend its observations",
                    name="connectors",
                    hint="convert the Algorithm's checkpoint, or use rlckpt export",
                )
            yield note("a lone RLModule does not unsquash or clip its actions")
            checkpoint.kind = "module"
        else:
            findings = list(settings.obstacles(checkpoint, self.policies, step, self.asked))
            yield from findings
            if any(each.kind == "blocker" for each in findings):
                return
            config = settings.NewConfig(checkpoint, self.policies, step, self.asked)
            yield from config.findings
            files = components.algorithm(checkpoint, self.policies, config, step)
        for name in old:
            del checkpoint[name]
        for name, value in files.items():
            checkpoint[name] = value
        yield change("turn each Policy into a default RLModule, with its optimizer", *old)

    def _finish(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        try:
            yield from catalog.add_catalog(checkpoint, step)
            if checkpoint.kind == "algorithm":
                yield from connectors.add_factories(checkpoint, self.policies, step)
        except NoInterpreterError as error:
            yield error.finding(step.target, CONSTRUCTOR)


def _is_superseded(name: str) -> bool:
    tops = ("policies/", "learner/", "model/", "algorithm_state.", "policy_state.")
    return name.startswith(tops) or name == "rllib_checkpoint.json"


def _leave_hybrid(checkpoint: Checkpoint) -> Iterator[Finding]:
    """Its modules have been read. What remains travels as the old stack, which no release drops."""
    for keys, value in ((HYBRID_FLAGS, False), (_HYBRID_SPECS, None)):
        for key in keys:
            for config in holders(checkpoint, key):
                if config[key] != -1:
                    config[key] = value
    learner = checkpoint.glob("learner/*")
    for name in learner:
        del checkpoint[name]
    yield change("take the modules and optimizers out of the hybrid stack's learner", *learner)
