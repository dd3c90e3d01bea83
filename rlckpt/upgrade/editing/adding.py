"""`--add-policy`: a policy of another checkpoint, which has been brought to the same release."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import grafting, roster
from rlckpt.agent.layouts.policies import Module, WorkerPolicy
from rlckpt.agent.pipeline import PIPELINES
from rlckpt.agent.policy import Policy
from rlckpt.findings import Finding
from rlckpt.formats.by_value import view
from rlckpt.formats.graph import copied, walk
from rlckpt.formats.values import name_of, same, show
from rlckpt.networks.new_stack import CAST, PREVIOUS_COLUMNS
from rlckpt.rules import Rule, Step, Transform, blocker, change, loss, note
from rlckpt.upgrade.editing import by_module
from rlckpt.upgrade.editing.belongings import SCALING, own_settings, spec_of
from rlckpt.upgrade.editing.mapping import REPLACE
from rlckpt.upgrade.editing.policies import is_trained
from rlckpt.upgrade.editing.spaces import described, fits
from rlckpt.upgrade.python.translation import CONVERTED_CODE

_FILTER = "MeanStdFilter"
_HARMLESS = (CAST, PREVIOUS_COLUMNS)
"""To a module that did not ask for them."""
_SEPARATE = {"_disable_preprocessor_api": "add --stack new, which has no such setting"}
_WITH_CONNECTORS = "migrate --to 2.39 or later, where each policy has connectors of its own"


@dataclass(frozen=True)
class Add(Rule):
    """The donor has no other policy left than the one to take."""

    policy_id: str
    donor: Agent
    origin: str
    _: KW_ONLY
    why: str = "asked for with --add-policy"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        name, donor, policy = self.policy_id, self.donor, self.donor.policies[0]
        replaces = name in roster.ids(agent)
        if obstacle := self._misfit(agent, policy) or self._mismatch(agent, policy):
            yield obstacle
            return
        settings, spec = own_settings(donor, policy, step.new), spec_of(policy, step.after)
        if isinstance(policy, WorkerPolicy):
            grafting.add_policy(agent, name, donor, policy, settings, spec)
        elif isinstance(policy, Module):
            yield from self._compare_connectors(agent, policy)
            if not policy.optimizers:
                why = "its checkpoint holds none"
                yield note(f"{name} starts with a new optimizer", name="fresh-optimizer", why=why)
            by_module.carry(agent, name, donor, policy.id)
            grafting.add_module(agent, name, donor, policy, settings, spec)
        yield change(f"{'replace' if replaces else 'add'} {name} with {self.origin}")
        if not replaces:
            trains = "" if is_trained(agent, name) else ", and policies_to_train leaves it out"
            yield note(
                f"{name} plays only once the mapping chooses it{trains}",
                why="its id is new",
                hint=REPLACE,
            )

    def _misfit(self, agent: Agent, policy: Policy) -> Finding | None:
        """It has to suit the agents of the policy that it replaces, or else those of any."""
        peers = [each for each in agent.policies if each.id == self.policy_id] or agent.policies
        if any(fits(policy, each) for each in peers):
            return None
        others = {described(each): each.id for each in reversed(peers)}
        return blocker(
            f"{self.origin} {described(policy)}",
            name="spaces",
            why="; ".join(f"{name} {spaces}" for spaces, name in others.items()),
            hint="take a policy that was trained in the same environment",
        )

    def _mismatch(self, agent: Agent, policy: Policy) -> Finding | None:
        """In what Ray decides once for all the policies of an algorithm."""
        if self.donor.framework != agent.framework:
            summary = f"{self.origin} runs on {self.donor.framework}, and not on {agent.framework}"
            return blocker(summary, name="framework", hint="add --stack new, which runs on torch")
        if not isinstance(policy, WorkerPolicy):
            return None
        kind, kinds = policy.stored_class, [each.class_name or "" for each in agent.policies]
        if isinstance(kind, str) and not any(each.endswith(kind) for each in kinds):
            summary = f"{self.origin} is a {kind}, unlike the other policies"
            return blocker(summary, name="policy_class", hint="take one of the same algorithm")
        for key in _shared_settings(agent, self.donor, policy):
            if (theirs := self.donor.setting(key)) != agent.setting(key):
                summary = f"{self.origin} has {key}={show(theirs, 40)}, unlike the other policies"
                return blocker(summary, name=key, hint=_SEPARATE.get(key, _WITH_CONNECTORS))
        if _filters(policy) and not (policy.connectors("agent") or self.donor.worker_filters):
            summary = f"{self.origin} was saved without the statistics of its filter"
            hint = "take it from its algorithm's checkpoint"
            return blocker(summary, name="filter-statistics", hint=hint)
        return None

    def _compare_connectors(self, agent: Agent, module: Module) -> Iterator[Finding]:
        """On the new stack they are the algorithm's, and stay behind but for a lone filter."""
        donor, name, place = self.donor, self.policy_id, roster.folder_of(self.policy_id)
        ours, theirs = (each.pipeline(PIPELINES[0]).state_of(_FILTER) for each in (agent, donor))
        needed = _own_connectors(donor)
        alike = needed == [c for c in _own_connectors(agent) if c in needed or c not in _HARMLESS]
        alike &= by_module.has_tables_for(agent, donor, module.id)
        if alike and ours.keys() == theirs.keys() and roster.ids(agent) == [name]:
            for state in filter(None, (each.state_of(_FILTER) for each in agent.pipelines)):
                state.replace(copied(theirs.stored))
            yield change(f"take the observation filter of {self.origin} too")
        elif not (alike and same(ours.stored, theirs.stored)):
            yield loss(
                f"{name} gets this algorithm's connectors and filter, not those it learned with",
                place,
                name="connectors",
                why="on the new API stack, they belong to the algorithm and its agents",
            )
        leaves = module.action_space.leaves if module.action_space else []
        for key in SCALING if donor.config and any(each.kind == "Box" for each in leaves) else ():
            if donor.setting(key) != agent.setting(key):
                summary = f"{name} learned with {key}={donor.setting(key)}, and acts without"
                yield loss(summary, place, name=key, why="all modules share this setting")
        if module.arguments.get("inference_only"):
            yield note(f"{name} was saved for inference only, so it cannot train")


def _shared_settings(host: Agent, donor: Agent, policy: WorkerPolicy) -> Iterator[str]:
    """Those in which the two have to agree, for the policy to see and act as it did."""
    if policy.observation_space and policy.observation_space.kind != "Box":
        yield "_disable_preprocessor_api"
    if host.setting("enable_connectors") is False:
        yield from ("observation_filter", *SCALING)
        if _filters(policy):  # With connectors, the worker's copy is not the live one.
            yield "enable_connectors"
    elif donor.setting("enable_connectors") is False and donor.setting("model.use_attention"):
        yield "enable_connectors"


def _filters(policy: Policy) -> bool:
    return bool(policy.config and policy.config.get("observation_filter") != "NoFilter")


def _forget_surroundings(donor: Agent, step: Step) -> None:
    policy = donor.policies[0]
    parts = [policy.stored_class, policy.arguments.stored, own_settings(donor, policy, step.new)]
    if isinstance(policy, WorkerPolicy):
        parts += [policy.connectors("agent"), policy.connectors("action")]
    needed = set(map(id, walk(*parts)))

    def if_needed(node: Any) -> Any:
        code = view(node)
        return None if code and code.module != CONVERTED_CODE and id(node) not in needed else node

    for file in donor.raw.indexed:
        file.substitute("code", if_needed)


def _own_connectors(agent: Agent) -> list[str]:
    """The pieces that Ray does not add by itself, and that treat all modules alike."""
    found = []
    for kind in PIPELINES:
        pipeline, defaults = agent.pipeline(kind), kind.paths([], is_multi_agent=True)
        listed = [each[0] for each in pipeline.pieces or ()]
        classes = listed or [piece.stored_class for piece in pipeline.saved_pieces]
        names = (name_of(each) or "" for each in classes)
        found += [name for name in names if name not in defaults and "AddTimeDim" not in name]
    return [name for name in found if name not in by_module.PIECES]


FORGET_SURROUNDINGS = Transform(
    "surroundings",
    _forget_surroundings,
    does="leave behind the code that is not the policy's",
    why="it could only block the way",
)
