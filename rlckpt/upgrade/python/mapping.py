"""A stored `policy_mapping_fn` must suit the way in which the target calls it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.findings import Finding
from rlckpt.formats.by_value import StoredFunction, view
from rlckpt.formats.bytecode.code import UntranslatableError
from rlckpt.formats.code_objects import write_code
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import Step, Transform, blocker, change, note
from rlckpt.upgrade.python.stored import Names, describe, files_with_code
from rlckpt.upgrade.python.translation import NoInterpreterError, compile_for

_KEYS = ("policy_mapping_fn", "eval_policy_mapping_fn", "agent_to_module_mapping_fn")
# The calls, each as its number of positional arguments and its keywords.
_OLD_STACK, _NEW_STACK, _ID_ALONE = (2, ("worker",)), (2, ()), (1, ())
_ARGUMENTS = {
    _OLD_STACK: "agent_id, episode, worker=worker",
    _NEW_STACK: "agent_id, episode",
    _ID_ALONE: "agent_id",
}
# What an episode offered before connectors, and what it offers only on the old stack.
_BEFORE_CONNECTORS = {
    "last_observation_for", "last_raw_obs_for", "last_action_for", "prev_action_for",
    "last_reward_for", "prev_reward_for", "rnn_state_for", "last_extra_action_outs_for",
}  # fmt: skip
_OLD_STACK_ONLY = {"episode_id", "user_data", "policy_for", "last_info_for", "get_agents"}


def _suit_mappings(agent: Agent, step: Step) -> Iterator[Finding]:
    yield from _remind_of_imported(agent, step)
    adapters: dict[StoredFunction, Call | None] = {}
    for holder, key in _holders(agent) if files_with_code(agent) else ():
        if not isinstance(function := view(holder[key]), StoredFunction):
            continue
        file = holder.place
        new_stack = agent.stack == "new"
        try:
            if missing := _missing(function, step, new_stack):
                yield blocker(
                    f"{describe(function)} uses {missing}, which the target does not give it",
                    file,
                    hint=Names(agent).hint(function),
                )
            elif arguments := _arguments_to_pass(function, step, new_stack):
                holder[key] = adapters[function] = adapters.get(function) or _adapter(
                    function, arguments, step
                )
                yield change(f"call {describe(function)} with ({arguments})")
        except NoInterpreterError as error:
            yield error.finding(step.target, file)
        except UntranslatableError:
            continue  # The step before has blocked on it.


def _holders(agent: Agent) -> list[tuple[Entries, str]]:
    return [(holder, key) for key in _KEYS for holder in agent.having(key, "code")]


def _arguments_to_pass(function: StoredFunction, step: Step, new_stack: bool) -> str | None:
    """The call that it is used to, if the target's would not come to the same."""
    if not new_stack and not step.changes_ray:
        return None
    target_call = _NEW_STACK if new_stack else _OLD_STACK
    # Up to Ray 2.38, the old stack tried again with the id alone if its own call failed.
    was_old = not new_stack or step.source.release.version.release < (2, 10)
    calls = (_OLD_STACK, _ID_ALONE, _NEW_STACK) if was_old else (_NEW_STACK, _OLD_STACK, _ID_ALONE)
    usual = next((call for call in calls if function.accepts(*call)), None)
    if usual is None or (usual != _ID_ALONE and function.accepts(*target_call)):
        return None
    return _ARGUMENTS[usual]


def _missing(function: StoredFunction, step: Step, new_stack: bool) -> str | None:
    """What it reads of the episode or the worker that is no longer there."""
    variables, attributes = _reads(function, step)
    gone = set()
    if step.changes_ray and step.target.release.version.release >= (2, 40):
        gone |= _BEFORE_CONNECTORS
    # A function that knows `id_` was written with the new stack in mind.
    if new_stack and "id_" not in attributes:
        gone |= _OLD_STACK_ONLY
    if used := attributes & gone:
        return f"episode.{min(used)}"
    needs_worker = new_stack and "worker" in variables and not function.accepts(*_NEW_STACK)
    return "worker" if needs_worker else None


def _reads(function: StoredFunction, step: Step) -> tuple[set[str], set[str]]:
    """The variables and the episode's attributes that it reads, or that it may, if unreadable."""
    code = function.code
    try:
        nodes = list(ast.walk(function.tree(step.target.python)))
    except UntranslatableError:
        return set(code.varnames), set(code.names)
    episode = code.varnames[1:2]
    loads = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load)]
    return {node.id for node in loads if isinstance(node, ast.Name)}, {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in episode
    }


def _remind_of_imported(agent: Agent, step: Step) -> Iterator[Finding]:
    """A function that is stored by name cannot be seen, so its owner is told."""
    config = agent.config
    function = config.get("policy_mapping_fn") if config else None
    if config and isinstance(function, Global) and not function.module.startswith("ray."):
        new_stack = agent.stack == "new"
        if step.changes_ray and step.source.release.version.release < (2, 10 if new_stack else 3):
            arguments = _ARGUMENTS[_NEW_STACK if new_stack else _OLD_STACK]
            yield note(f"{function.path} must accept the call ({arguments})", config.file)


def _adapter(function: StoredFunction, arguments: str, step: Step) -> Call:
    """A function, stored as `function` is, that takes any of Ray's calls and passes it on."""
    text = f"def f(agent_id, episode=None, worker=None, **kwargs): return mapping_fn({arguments})"
    tree: Any = ast.parse(text).body[0]
    tree.args.defaults = []
    like = replace(function.code, name="suited_mapping_fn", freevars=())
    code = write_code(compile_for(step.target, tree, like), function.node.args[0].func)
    adapter = Call(function.node.func, (code, {"__name__": function.home}, None, None, None))
    attributes: dict[str, Any] = {
        "__name__": like.name,
        "__qualname__": like.name,
        "__module__": function.module,
        "__defaults__": (None, None),
        "__closure__": None,
        "_cloudpickle_submodules": [],
        "__globals__": {"mapping_fn": function.node},
    }
    adapter.effects = [Call(function.node.effects[0].func, (adapter, ({}, attributes)))]
    return adapter


MAPPING_FUNCTIONS = Transform(
    "policy_mapping_fn",
    _suit_mappings,
    does="call the stored mapping as it is used to",
    why="the target calls it with other arguments",
)
