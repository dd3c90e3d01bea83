"""`--stack new`: an agent of the old or the hybrid stack becomes one of the new stack.

Its policies are read as the source saved them. The release steps then bring its config to Ray 2.40
or later, the components are written as 2.40 would save them, and the release steps carry on from
there. So only one form of the new stack is known here.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import learner_folder
from rlckpt.agent.layouts.components import policy_files
from rlckpt.agent.spaces import Space
from rlckpt.findings import Finding, Kind
from rlckpt.formats.blob import FormatError
from rlckpt.networks.description import UnrecognisedError
from rlckpt.rules import Step, Transform, blocker, change, loss
from rlckpt.upgrade.new_stack import atari, catalog, components, connectors, settings
from rlckpt.upgrade.new_stack.converted import STAY, Converted
from rlckpt.upgrade.new_stack.default_module import DefaultModule
from rlckpt.upgrade.new_stack.own_module import OwnModule, OwnModules
from rlckpt.upgrade.new_stack.policies import ALGORITHMS, convert, way_forward
from rlckpt.upgrade.python.translation import NoInterpreterError

_CONVERTS = "turn each Policy into an RLModule, with its optimizer"
_WHY = "the new API stack"
_CONVERT_WHOLE = "convert the Algorithm's checkpoint, or use rlckpt export"
HYBRID_FLAGS = (
    *("_enable_rl_module_api", "_enable_learner_api"),
    *("_enable_new_api_stack", "enable_rl_module_and_learner"),
)
_HYBRID_SPECS = ("rl_module_spec", "_rl_module_spec", "__marl_module_spec")
_LOST_TO_OLD_CONNECTORS = {"attention-history", "previous-reward", "frozen-filter"}
_DISCRETE_ACTIONS_WORK = (2, 49)
_CHECKS_NO_ENV = (2, 20)


class Conversion:
    """Three rules: for the source's release, for 2.40 or later, and for the target's Python."""

    def __init__(
        self, asked: Mapping[str, Any], replaced: Collection[str], own: OwnModules | None
    ) -> None:
        self._replaced, self._own = replaced, own
        self._checked_env = self._rescales = False
        self.asked = asked
        """The user's `--set`."""
        self.policies: list[Converted] = []
        self.read = Transform(
            "new-stack", self._read, does="read each Policy", why="it must be carried over exactly"
        )
        self.write = Transform("new-stack", self._write, does=_CONVERTS, why=f"as {_WHY} has it")
        self.finish = Transform(
            "connectors",
            self._finish,
            does="store the code that builds connectors",
            why=f"{_WHY} builds them from code",
        )

    def still_true(self, earlier: list[Finding], written: list[Finding]) -> list[Finding]:
        """Without what was said of the old stack's settings and connectors, which are gone."""
        settings = {*HYBRID_FLAGS, "enable_env_runner_and_connector_v2", *(f.name for f in written)}
        undone = {Kind.NOTE: settings, Kind.LOSS: _LOST_TO_OLD_CONNECTORS}
        return [each for each in earlier if each.name not in undone.get(each.kind, ())]

    def _read(self, agent: Agent, step: Step) -> Iterator[Finding]:
        if step.algorithm not in ALGORITHMS:
            why = f"only {', '.join(ALGORITHMS)} can be converted"
            yield blocker(
                f"this agent is {step.algorithm or 'no algorithm of Ray'}", why=why, hint=STAY
            )
            return
        could_check = step.before.version.release < _CHECKS_NO_ENV
        self._checked_env = could_check and not agent.setting("disable_env_checking")
        for policy in agent.worker_policies:
            try:
                self.policies.append(convert(agent, policy, step, self._own))
            except (UnrecognisedError, FormatError) as error:
                yield blocker(
                    f"the policy {policy.id} {error}",
                    policy.file,
                    why="no RLModule that rlckpt can make of it is the same agent",
                    hint=way_forward(agent, error),
                )
        if step.after.version.release < _DISCRETE_ACTIONS_WORK:
            yield from _early_faults(self.policies, step)
        if agent.stack == "hybrid":
            yield from _leave_hybrid(agent)

    def _write(self, agent: Agent, step: Step) -> Iterator[Finding]:
        try:
            for each, policy in zip(self.policies, agent.worker_policies, strict=True):
                each.finish(agent, policy, step)
            findings = [finding for each in self.policies for finding in each.findings]
            yield from findings
            if not any(each.kind == "blocker" for each in findings):
                yield from self._write_components(agent, step)
        except NoInterpreterError as error:
            yield error.finding(step.target, agent.policies[0].file)

    def _write_components(self, agent: Agent, step: Step) -> Iterator[Finding]:
        if agent.kind == "policy":
            tree = components.lone_module(agent, self.policies[0], step)
            if self.policies[0].needs_connectors:
                yield loss(
                    "a lone RLModule does not flatten, cast or extend its observations",
                    name="connectors",
                    hint=_CONVERT_WHOLE,
                )
            if self.policies[0].rescales:
                yield loss(
                    "a lone RLModule does not unsquash or clip its actions",
                    name="connectors",
                    hint=_CONVERT_WHOLE,
                )
            agent.raw.kind = "module"
        else:
            findings = list(
                settings.obstacles(agent, self.policies, step, self.asked, self._replaced)
            )
            yield from findings
            if any(each.kind == "blocker" for each in findings):
                return
            config = settings.NewConfig(agent, self.policies, step, self.asked, self._checked_env)
            self._rescales = config.rescales_by_module
            yield from config.convert()
            tree = components.algorithm(agent, self.policies, config, step)
        tree.replace(agent.raw, policy_files(agent.raw))
        yield change(_CONVERTS)

    def _finish(self, agent: Agent, step: Step) -> Iterator[Finding]:
        try:
            yield from catalog.add_catalog(agent, step)
            if agent.kind == "algorithm":
                yield from connectors.add_factories(agent, self.policies, self._rescales, step)
                yield from atari.wrap(agent, self.policies, step)
        except NoInterpreterError as error:
            yield error.finding(step.target, agent.components[0].file)


def _early_faults(policies: list[Converted], step: Step) -> Iterator[Finding]:
    kinds = {each.action_space.kind for each in policies if each.action_space}
    if step.algorithm == "SAC" and "Discrete" in kinds:
        yield blocker(f"SAC on {_WHY} takes no discrete actions", hint="migrate --to 2.49")
    # A carried model keeps the old stack's distribution.
    for each in (each for each in policies if isinstance(each, DefaultModule | OwnModule)):
        if _has_multi_discrete(each.action_space):
            yield loss(
                f"{each.id} would fail or go wrong with explore=False",
                name="greedy-actions",
                why=f"Ray {step.after.minor} mixes up a greedy MultiDiscrete action there",
                hint="migrate --to 2.49 or later",
            )


def _has_multi_discrete(space: Space | None) -> bool:
    parts = space.parts.values() if space else ()
    return bool(space and space.kind == "MultiDiscrete") or any(map(_has_multi_discrete, parts))


def _leave_hybrid(agent: Agent) -> Iterator[Finding]:
    """Its modules have been read. What remains travels as the old stack, which no release drops."""
    for keys, value in ((HYBRID_FLAGS, False), (_HYBRID_SPECS, None)):
        for key in keys:
            for config in agent.holding(key):
                if config[key] != -1:
                    config[key] = value
    learner_folder.remove(agent)
    yield change("take the modules and optimizers out of the hybrid stack's learner")
