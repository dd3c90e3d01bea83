"""Where, on an agent's way to the target, each edit is made."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import roster
from rlckpt.agent.layouts.parts import is_msgpack
from rlckpt.agent.layouts.validation import require_whole
from rlckpt.agent.settings import DEFAULT_POLICY
from rlckpt.errors import RlckptError, UnsupportedError
from rlckpt.findings import Finding, Kind
from rlckpt.releases import resolve
from rlckpt.rules import Rule, Step, Transform, note
from rlckpt.store.storage import shown
from rlckpt.upgrade import closing, libraries
from rlckpt.upgrade.editing import adding, algorithm
from rlckpt.upgrade.editing.belongings import STATE_SPACES
from rlckpt.upgrade.editing.mapping import SETTING, Mappings
from rlckpt.upgrade.editing.policies import Selection, judge_kind, some
from rlckpt.upgrade.editing.strip import SIZES, Strip
from rlckpt.upgrade.edits import PARTS, PREDECESSORS, SUCCESSOR, Edits, donor_of
from rlckpt.upgrade.journey import Journey, require_onward
from rlckpt.upgrade.python.replacements import Replace, matching
from rlckpt.upgrade.registry import NEW_STACK_FORM
from rlckpt.upgrade.source import identify

if TYPE_CHECKING:
    from rlckpt.upgrade.plan import Options

_FOLDERS = "2.1"
"""The first release whose checkpoints hold their config, and a folder for each policy."""
_DEFAULT_MODULES = "2.41"
_REWORKED_WEIGHTS = ("dueling-atoms", "swish-slope", "tf-target-network")
_LEFT_WITH_THE_DONOR = ("offline-data", "algorithm_class", "learner_class", "replay-buffer")


class _Reshaping(Journey):
    """Policies go, and the algorithm changes, as early as can be: what is gone blocks nothing."""

    def __init__(self, agent: Agent, step: Step, options: Options) -> None:
        super().__init__(agent, step, options)
        self.selection = Selection(options.edits)

    def open(self) -> None:
        edits = self.options.edits
        if self.agent.single_file and (edits.add or edits.algorithm):
            self.require_target(_FOLDERS, "Ray does not build an agent from a single file")
        if self.agent.single_file and edits.reshapes and self.step.after >= resolve(_FOLDERS):
            self.cross(self.step.before, first := resolve(_FOLDERS))
            self.step = replace(self.step, before=first)
        self.run(self.selection.rules)
        self.run([Strip("strip", part) for part in PARTS if part in edits.strip])
        if edits.algorithm and self.agent.stack == "old":
            self._change_algorithm(replace(self.step, after=self.step.before))
        super().open()

    def cross_to_target(self) -> None:
        super().cross_to_target()
        if self.options.edits.algorithm and self.step.algorithm != SUCCESSOR and not self.is_stuck:
            self.require_target(_DEFAULT_MODULES, "the learner's classes differ before that")
            self.require_one_stack()
            self._change_algorithm(replace(self.step, before=self.step.after))

    def require_target(self, first: str, why: str) -> None:
        if self.step.after.version.release[:2] < resolve(first).version.release[:2]:
            raise UnsupportedError(
                f"this edit of {self.agent.root} needs Ray {first} or later: {why}",
                hint=f"add --to {first}, or a later release",
            )

    def require_one_stack(self) -> None:
        if self.agent.stack == "hybrid":
            raise UnsupportedError(
                f"{self.agent.root} is on the hybrid API stack, which holds each policy twice",
                hint="add --stack new --to latest",
            )

    def _change_algorithm(self, step: Step) -> None:
        if step.algorithm == SUCCESSOR:
            self.findings.append(note(f"it is {SUCCESSOR} already", name="algorithm"))
        elif step.algorithm in PREDECESSORS:
            self.run(algorithm.RULES, step)
            self.step = replace(self.step, algorithm=SUCCESSOR)
        else:
            raise UnsupportedError(
                f"{step.algorithm or 'this agent'} cannot go on as {SUCCESSOR}; "
                f"{', '.join(PREDECESSORS)} can",
                hint="leave out --algorithm",
            )


class EditedJourney(_Reshaping):
    def open(self) -> None:
        before, edits = roster.ids(self.agent), self.options.edits
        if self.step.algorithm == "MADDPG" and edits.reshapes:
            raise UnsupportedError(
                "each of MADDPG's critics is made for all its policies, in their order",
                hint="take one policy out with rlckpt export",
            )
        super().open()

        def judge(agent: Agent, step: Step) -> Iterator[Finding]:
            after = sorted({*roster.ids(agent), *edits.add})
            return judge_kind(agent, before, after, converts=bool(self.options.stack))

        self.run([Transform("single-agent", judge, does="judge the policies' number", why="")])

    def settle(self) -> None:
        """Donors take their own way here, and join once nothing more is done to stored code."""
        options, mappings = self.options, Mappings(self.selection, self.options.replace)
        donors = [] if self.is_stuck else [self._donor(*each) for each in options.edits.add.items()]
        for donor in donors:
            self.findings += donor.obstacles()
            self.is_stuck |= donor.is_stuck
        taken = {name for donor in donors for name in donor.options.replace}
        taken -= matching(self.agent, options.replace).keys() if taken else set()
        if SETTING in options.replace and options.edits.reshapes:
            Replace("replace", options.replace, why="")  # It refuses what names nothing.
            self.run([mappings.replace])
            taken.add(SETTING)
        left = {name: each for name, each in options.replace.items() if name not in taken}
        self.options = replace(options, replace=left)
        super().settle()
        followed = tuple(f"--add-policy {name}=" for name in options.edits.add)
        self.findings = [f for f in self.findings if not (f.hint or "").startswith(followed)]
        if options.edits.reshapes:
            self.run([STATE_SPACES] if self.selection.heirs or options.replace else ())
            self.run([mappings.follow, *(donor.joining() for donor in donors)])
            count = len(self.findings)
            self.run([*self.asked(), libraries.LSTM_INPUT] if donors else ())
            self.findings[count:] = [
                f for f in self.findings[count:] if f.edits
            ]  # The rest is said.
            self.run([libraries.NUMPY])
        self.run([algorithm.ENVIRONMENT] if options.edits.algorithm else ())

    def close(self) -> None:
        super().close()
        self.run([SIZES] if self.options.edits.strip else ())

    def _donor(self, name: str, given: str) -> _Donor:
        agent = self.agent
        if agent.kind != "algorithm":
            hint = "name an algorithm's checkpoint"
            raise UnsupportedError(f"{agent.root} is a {agent.kind}, and takes in no other", hint)
        self.require_one_stack()
        if agent.stack == "new":
            self.require_target(NEW_STACK_FORM, "the modules' specs differ before that")
        if name == DEFAULT_POLICY and any(each.name == "shared-policy" for each in self.findings):
            (name,) = roster.ids(agent)  # The conversion has given that policy another id.
        donor = _Donor(name, given, self)
        donor.open()
        donor.cross_to_target()
        donor.settle()
        return donor


class _Donor(_Reshaping):
    """The checkpoint that a policy comes from, on its way to the host's release and stack."""

    def __init__(self, name: str, given: str, host: Journey) -> None:
        path, wanted = donor_of(given)
        require_whole(agent := Agent.open(path))
        for each in (agent, host.agent):
            if any(map(is_msgpack, each.policies)):
                hint = "use the pickled checkpoint that it was made from"
                raise UnsupportedError(f"{each.root} is in msgpack, which holds no classes", hint)
        source, whole, path = identify(agent.raw), host.step, shown(path)
        require_onward(agent.root, source, whole.target)
        self._name, self._policy = name, _chosen(agent, wanted, name, path)
        self._origin = f"{self._policy} of {path}" if agent.kind == "algorithm" else path
        own, ours = source.algorithm, whole.algorithm
        follows = ours == SUCCESSOR and own in PREDECESSORS
        shares_module = agent.kind == "module" and (
            own is None or host.agent.policies.of_class(agent.policies[0].class_name or "")
        )
        if not (own == ours or follows or shares_module):
            hint = f"take one from a checkpoint of {ours}"
            raise UnsupportedError(f"{self._origin} is a policy of {own}, and not of {ours}", hint)
        if host.agent.stack == "old" and agent.stack != "old":
            hint = "add --stack new --to latest"
            raise UnsupportedError(f"{self._origin} is an RLModule, unlike the others", hint)
        edits = Edits(
            keep=[self._policy], strip=host.options.edits.strip, algorithm=ours if follows else None
        )
        stack = "new" if host.agent.stack == "new" else None
        options = replace(host.options, settings={}, stack=stack, modules=None, edits=edits)
        step = Step(source.platform.release, whole.after, source.platform, whole.target, own)
        super().__init__(agent, step, options)

    def settle(self) -> None:
        self.run([adding.FORGET_SURROUNDINGS])
        self.options = replace(self.options, replace=matching(self.agent, self.options.replace))
        super().settle()

    def obstacles(self) -> Iterator[Finding]:
        """What the user has to know of its way. Its edits concern another checkpoint's files."""
        for each in self.findings:
            in_folder = (self._policy in place.split("/") for place in each.places)
            is_its_own = self.agent.kind != "algorithm" or not each.places or any(in_folder)
            is_its_own |= each.name.startswith("optimizer")
            matters = each.name in (closing.CALLS, *_REWORKED_WEIGHTS) or (
                each.kind is Kind.LOSS and each.name not in _LEFT_WITH_THE_DONOR
            )
            if each.kind is Kind.BLOCKER or (matters and is_its_own):
                summary, place = f"{self._origin}: {each.summary}", roster.folder_of(self._name)
                yield replace(each, summary=summary, places=(place,), edits=())

    def joining(self) -> Rule:
        return adding.Add("add-policy", self._name, self.agent, self._origin)


def _chosen(donor: Agent, wanted: str | None, name: str, path: str) -> str:
    """Unless one is named: the only policy, or else the one with the id that it is to have."""
    ids = [policy.id for policy in donor.policies]
    if (chosen := wanted or (name if ids[1:] else next(iter(ids), ""))) in ids:
        return chosen
    problem = f"has no policy {wanted}" if wanted else f"has {len(ids)} policies"
    hint = f"write --add-policy {name}={path}:POLICY, with one of {some(ids)}"
    raise RlckptError(f"{donor.root} {problem}", hint)
