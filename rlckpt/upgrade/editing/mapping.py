"""The functions that say who plays and who trains, once policies have gone or have new ids."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import roster
from rlckpt.agent.layouts.configs import EVALUATION
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Global
from rlckpt.formats.values import same
from rlckpt.releases import resolve
from rlckpt.rules import Step, Transform, change, loss, tidy
from rlckpt.upgrade.editing.choices import may_choose
from rlckpt.upgrade.editing.policies import Selection, some
from rlckpt.upgrade.python.making import function_from
from rlckpt.upgrade.python.translation import NoInterpreterError

SETTING = "policy_mapping_fn"
REPLACE = f"--replace {SETTING}=my_module:my_function"

# The stored function goes by a key under which later migrations look for a mapping.
_MAPPING = """
def later_policy(agent_id, *args, **kwargs):
    chosen = agent_to_module_mapping_fn(agent_id, *args, **kwargs)
    return later_ids.get(chosen, chosen)"""
_TRAINED = """
def trains_as_before(policy_id, *args, **kwargs):
    return is_trained(former_ids.get(policy_id, policy_id), *args, **kwargs)"""
_MODULE = "edited_code"
_ALWAYS_WITH_WORKER = "2.3"


class Mappings:
    def __init__(self, selection: Selection, replace: Mapping[str, str]) -> None:
        self._selection, self._replace = selection, replace
        self.replace = Transform(
            SETTING, self._bind, does="replace the mapping", why="asked for with --replace"
        )
        """Before the Python steps, which the stored one then cannot block."""
        self.follow = Transform(
            SETTING, self._follow, does="have stored code follow", why="policies have other ids"
        )
        """After them, since it writes code for the target's Python."""

    def _bind(self, agent: Agent, step: Step) -> Iterator[Finding]:
        """Evaluation keeps a mapping of its own, unless that may choose a dropped policy."""
        if SETTING not in self._replace:
            return
        evaluations = [each.get(SETTING) for each in agent.configs if each.role == EVALUATION]
        dropped, python = self._selection.heirs, step.source.python
        kept = [
            each
            for each in evaluations
            if each
            and not (same(each, agent.setting(SETTING)) or may_choose(each, dropped, python))
        ]
        for holder, key in _holding_code(agent, roster.mapping_places, unset_too=True):
            if not any(same(holder[key], each) for each in kept):
                holder[key] = Global.of(self._replace[SETTING])
        yield change(f"{SETTING} becomes {self._replace[SETTING]}")

    def _follow(self, agent: Agent, step: Step) -> Iterator[Finding]:
        try:
            for holder, key in _holding_code(agent, roster.mapping_places):
                if self._is_replacement(holder[key]):
                    agent.raw.journal.write_name(holder.place, roster.SEATS, None, holder[key].path)
            yield tidy("leave the new mapping to give the new ids")
            yield from self._follow_mappings(agent, step)
            yield from self._follow_training(agent, step)
        except NoInterpreterError as error:
            yield error.finding(step.target, agent.state.place)

    def _follow_mappings(self, agent: Agent, step: Step) -> Iterator[Finding]:
        heirs, renamed = self._selection.heirs, self._selection.renamed
        later = {old: new for old, new in {**heirs, **renamed}.items() if new}
        chosen: set[str] = set()
        for holder, key in _holding_code(agent, roster.mapping_places):
            if self._is_replacement(stored := holder[key]):
                continue
            chosen.update(named := may_choose(stored, [*heirs, *renamed], step.target.python))
            if table := {old: later[old] for old in named if old in later}:
                inner = _for_either_stack(stored, agent, step)
                given = {"agent_to_module_mapping_fn": inner, "later_ids": table}
                holder[key] = function_from(_MAPPING, _MODULE, step.target, **given)
        if chosen & renamed.keys():
            yield change("have the mapping give the policies' new ids")
        for heir in dict.fromkeys(heirs[old] for old in sorted(chosen & heirs.keys())):
            yield _orphans(agent, sorted(old for old in chosen if heirs.get(old, "") == heir), heir)

    def _follow_training(self, agent: Agent, step: Step) -> Iterator[Finding]:
        former = {new: old for old, new in self._selection.renamed.items()}
        for holder, key in _holding_code(agent, roster.trained_places) if former else ():
            if not self._is_replacement(holder[key]):
                given = {"is_trained": holder[key], "former_ids": former}
                holder[key] = function_from(_TRAINED, _MODULE, step.target, **given)
        yield change("ask policies_to_train by the former ids", name="policies_to_train")

    def _is_replacement(self, stored: Any) -> bool:
        """The user's new code is written for the new ids."""
        bound = (each.replace(":", ".") for each in self._replace.values())
        return isinstance(stored, Global) and stored.path in bound


def _holding_code(
    agent: Agent, places: Callable[[Agent], Iterator[roster.Place]], unset_too: bool = False
) -> list[roster.Place]:
    """But for the mapping inside one of these wrappers, which goes by the ids of its day."""
    return [
        (holder, key)
        for holder, key in places(agent)
        if "later_ids" not in holder
        and (isinstance(holder[key], Call | Global) or (unset_too and holder[key] is None))
    ]


def _for_either_stack(stored: Any, agent: Agent, step: Step) -> Any:
    """Inside a wrapper, a conversion would not see that a function by name takes a `worker`."""
    if not isinstance(stored, Global) or step.target.release < resolve(_ALWAYS_WITH_WORKER):
        return stored
    if agent.stack == "new" and not stored.name.endswith("DEFAULT_POLICY_MAPPING_FN"):
        return stored
    return Call(
        Global("functools", "partial"), (stored,), state=(stored, (), {"worker": None}, None)
    )


def _orphans(agent: Agent, dropped: Collection[str], heir: str | None) -> Finding:
    names, why = some([*dropped]), "the stored mapping may still choose a dropped policy"
    hint = f"give a mapping for those that are left: {REPLACE}"
    if heir is None:
        summary = f"no policy that is left has the spaces of {names}, so it cannot sample or train"
        return loss(summary, name="unplayed-agents", why=why, hint=hint)
    for old in dropped:
        agent.raw.journal.write_name(agent.state.place, roster.SEATS, old, heir)
    return loss(f"{heir} will play in the place of {names}", why=why, hint=hint)
