"""Checkpoints in msgpack, which Ray writes more readily than it reads them."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.journal import change, note, tidy
from rlckpt.agent.layouts.optimizers import LEARNER_STATE
from rlckpt.agent.settings import DEFAULT_POLICY
from rlckpt.findings import Finding
from rlckpt.formats.arrays import as_array
from rlckpt.formats.graph import Call, Global, mapping

_ENDING = ".msgpck"
NOT_STORED = "__not_serializable__"


def make_loadable(agent: Agent, default_mapping: Any) -> Iterator[Finding]:
    """For the old stack's."""
    checkpoint = agent.raw
    if not (files := [name for name in checkpoint.parsed if name.endswith(_ENDING)]):
        return
    for policy in agent.worker_policies:
        # It is a pickle, with bytecode of Ray's own.
        if dict(policy.connectors("agent")).get("StateBufferConnector") is not None:
            policy.empty_state_buffer()
    why = "those episodes ended with the process"
    yield tidy("empty the state buffer of episodes under way", why=why)
    if all(_reads_back(checkpoint.entries(file).stored) for file in files):
        return
    for file in files:
        _convert(checkpoint, file, pickled := file.removesuffix(_ENDING) + ".pkl")
        folder, slash, name = pickled.rpartition("/")
        if label := checkpoint.entries(f"{folder}{slash}rllib_checkpoint.json", "label"):
            label.update(format="cloudpickle", state_file=name)
    yield change("write pickle in place of msgpack")
    yield from _restore_objects(agent, default_mapping)


def pickle_learner(agent: Agent) -> None:
    """So that its state can hold objects."""
    if (file := agent.raw.state_file(LEARNER_STATE)) and not file.endswith(".pkl"):
        _convert(agent.raw, file, f"{LEARNER_STATE}.pkl")


def pack_learner(agent: Agent) -> None:
    """Undo that, in a checkpoint that is otherwise in msgpack."""
    if f"{LEARNER_STATE}.pkl" in agent.raw and "algorithm_state.msgpack" in agent.raw:
        _convert(agent.raw, f"{LEARNER_STATE}.pkl", f"{LEARNER_STATE}.msgpack")


def _convert(checkpoint: Checkpoint, old: str, new: str) -> None:
    checkpoint[new] = checkpoint[old]
    del checkpoint[old]


def _reads_back(state: Any) -> bool:
    """Ray's reader takes only text for a key, and torch numbers an optimizer's entries."""
    pending, seen = [state], set()
    for value in pending:
        if isinstance(value, Global | Call | set) and not as_array(value):
            return False
        if isinstance(value, dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            if not all(isinstance(key, str | bytes) for key in mapping(value)):
                return False
            pending += value.values() if isinstance(value, dict) else value
    return True


def _restore_objects(agent: Agent, default_mapping: Any) -> Iterator[Finding]:
    """What Ray fills in only when it reads msgpack."""
    state = agent.state
    if isinstance(counters := state.get("counters"), dict):
        factory = (Global("builtins", "int"),)
        state["counters"] = Call(Global("collections", "defaultdict"), factory, entries=counters)
        yield change("write pickle in place of msgpack")
    if not (worker := agent.worker):
        return
    if worker.get("policy_ids") != [DEFAULT_POLICY]:
        yield note(
            "pass policy_mapping_fn, and any policies_to_train, to from_checkpoint",
            why="msgpack did not store them",
        )
        return
    worker["is_policy_to_train"] = None
    for holder in (worker, *agent.configs):
        if holder.get("policy_mapping_fn") == NOT_STORED:
            holder["policy_mapping_fn"] = deepcopy(default_mapping)
    yield tidy("set policy_mapping_fn to Ray's default", why="msgpack did not store it")
