"""`--keep-policy`, `--drop-policy` and `--rename-policy`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import grafting, roster
from rlckpt.agent.settings import DEFAULT_POLICY
from rlckpt.agent.stock_environments import is_stock_environment
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding
from rlckpt.rules import Step, Transform, blocker, change, loss, note
from rlckpt.upgrade.editing import by_module
from rlckpt.upgrade.editing.belongings import own_settings, spec_of
from rlckpt.upgrade.editing.spaces import fits
from rlckpt.upgrade.edits import Edits
from rlckpt.upgrade.python.ray_code import trained_ids

_MOST_NAMED = 5


class Selection:
    """Which policies stay, and under which ids. Each option names them as they are stored."""

    def __init__(self, edits: Edits) -> None:
        self._edits = edits
        self.renamed: dict[str, str] = {}
        self.heirs: dict[str, str | None] = {}
        """By each dropped policy: the new id of one with its spaces, if any is left."""
        self.rules = [
            Transform("drop-policy", self._drop, does="drop policies", why="as you asked"),
            Transform("rename-policy", self._rename, does="rename policies", why="as you asked"),
        ]

    def _drop(self, agent: Agent, step: Step) -> Iterator[Finding]:
        keep, drop, everyone = self._edits.keep, self._edits.drop, roster.ids(agent)
        kept = matching(agent, keep, everyone) if keep else {*everyone}
        kept -= matching(agent, drop, everyone)
        if not kept:
            raise RlckptError(f"no policy of {agent.root} would be left", _listing(everyone))
        for pattern in (*keep, *drop):
            if not matching(agent, [pattern], everyone):
                yield note(f"{pattern} matches no policy", why=_listing(everyone))
        if not (dropped := [each for each in everyone if each not in kept]):
            return
        self.heirs = _heirs(agent, dropped, self._edits.add)
        relabel(agent, dict.fromkeys(dropped))
        yield change(f"drop {some(dropped)}", why=f"as you asked; that leaves {some(sorted(kept))}")
        if agent.kind == "algorithm" and agent.config and not agent.config.policy_ids:
            for policy in agent.worker_policies:
                overrides = agent.config.differing(own_settings(agent, policy, step.old))
                grafting.enlist(agent, policy.id, (*spec_of(policy, step.before), overrides))
            why = "they were added during training, and Ray needs some policy to start with"
            yield change("list the policies that are left in the config", why=why)
        if not any(is_trained(agent, each) for each in kept):
            yield note(
                "no policy that is left is among those that train",
                name="policies_to_train",
                why="it lists only policies that are dropped",
                hint="to train them all: --set policies_to_train=None",
            )

    def _rename(self, agent: Agent, step: Step) -> Iterator[Finding]:
        names = {old: new for old, new in self._edits.rename.items() if old != new}
        everyone = roster.ids(agent)
        if names and roster.is_alone(agent):
            hint = "it gets one when it joins an algorithm: --add-policy ID=CHECKPOINT"
            raise RlckptError(f"{agent.root} is one {agent.kind}, which has no id", hint)
        for old in names.keys() - everyone:
            raise RlckptError(f"{agent.root} has no policy {old} to rename", _listing(everyone))
        later = [names.get(each, each) for each in everyone]
        for new in (each for each in names.values() if later.count(each) > 1):
            hint = "give it another id, or leave one out with --drop-policy"
            raise RlckptError(f"two policies would have the id {new}", hint)
        self.renamed = names
        self.heirs = {old: names.get(heir or "", heir) for old, heir in self.heirs.items()}
        if names:
            relabel(agent, names)
            yield change(", ".join(f"{old} becomes {new}" for old, new in names.items()))


def relabel(agent: Agent, names: roster.Names) -> None:
    """Also in the code whose tables are known: Ray's, and what `--stack new` has written."""
    for holder, key in roster.trained_places(agent):
        if (listed := trained_ids(holder[key])) is not None:
            holder[key] = listed
    by_module.relabel(agent, names)
    roster.relabel(agent, names)


def matching(agent: Agent, patterns: Sequence[str], everyone: list[str]) -> set[str]:
    """A wildcard may match none, as in a league's early checkpoints. A plain id may not."""
    found = set()
    for pattern in patterns:
        if pattern in everyone:
            found.add(pattern)
        elif any(sign in pattern for sign in "*?["):
            found.update(each for each in everyone if fnmatchcase(each, pattern))
        else:
            raise RlckptError(f"{agent.root} has no policy {pattern}", _listing(everyone))
    return found


def is_trained(agent: Agent, policy_id: str) -> bool:
    """False only if a list leaves it out."""
    stated = [holder[key] for holder, key in roster.trained_places(agent)]
    last = next((each for each in reversed(stated) if each is not None), None)
    listed = trained_ids(last) or last
    return not isinstance(listed, list | tuple | set | frozenset) or policy_id in listed


def judge_kind(
    agent: Agent, before: list[str], after: list[str], converts: bool
) -> Iterator[Finding]:
    """Ray takes an agent for a single one exactly if its one policy has the default id."""
    was_single, is_single = before == [DEFAULT_POLICY], after == [DEFAULT_POLICY]
    if agent.kind != "algorithm" or was_single == is_single:
        return
    name, why = "single-agent", f"it does so unless {DEFAULT_POLICY} is the only policy"
    summary = "Ray would take the environment for a multi-agent one"
    if is_single and (converts or agent.stack == "new"):
        hint = "give the policy any other id, with --rename-policy"
        why = f"it does so if {DEFAULT_POLICY} is the only module"
        yield blocker(summary.replace("multi", "single"), name=name, why=why, hint=hint)
    elif was_single and (agent.stack == "new" or is_stock_environment(agent.setting("env"))):
        hint = f"keep that id; --add-policy {DEFAULT_POLICY}=CHECKPOINT puts another in its place"
        yield blocker(summary, name=name, why=why, hint=hint)
    elif was_single:
        yield loss(summary, name=name, why=why, hint="accept it if that is a MultiAgentEnv")


def _heirs(agent: Agent, dropped: list[str], refilled: Collection[str]) -> dict[str, str | None]:
    """One that trains comes first. A module with no weights tells nothing of its spaces."""
    gone, stored = {*dropped}, {policy.id: policy for policy in agent.policies}
    left = [policy for policy in agent.policies if policy.id not in gone]
    left.sort(key=lambda policy: not is_trained(agent, policy.id))
    return {
        name: next((h.id for h in left if name not in stored or fits(h, stored[name])), None)
        for name in dropped
        if name not in refilled
    }


def some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _listing(everyone: list[str]) -> str:
    return f"its policies are {some(everyone)}"
