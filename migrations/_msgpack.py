"""The old stack's msgpack checkpoints, which Ray writes more readily than it reads them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.arrays import as_array
from rlckpt.formats.graph import Call, Global, dig, mapping
from rlckpt.rules import Step, Transform, change, default_of, note, tidy

_ENDING = ".msgpck"
_PLACEHOLDER = "__not_serializable__"


def _make_loadable(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    files = [name for name in checkpoint.documents if name.endswith(_ENDING)]
    for file in files:
        for connector in dig(checkpoint[file], "connector_configs", "agent", 1) or ():
            # It is a pickle, with bytecode of Ray's own.
            if dig(connector, 0) == "StateBufferConnector" and isinstance(dig(connector, 1), bytes):
                connector[1] = None
                why = "those episodes ended with the process"
                yield tidy("empty the state buffer of episodes under way", file, why=why)
    if all(_reads_back(checkpoint[file]) for file in files):
        return
    for file in files:
        state, pickled = checkpoint[file], file.removesuffix(_ENDING) + ".pkl"
        checkpoint[pickled] = state
        del checkpoint[file]
        folder, slash, name = pickled.rpartition("/")
        label = mapping(checkpoint.get(f"{folder}{slash}rllib_checkpoint.json"))
        label.update(format="cloudpickle", state_file=name)
        yield change("write pickle in place of msgpack", file, old=file, new=pickled)
    yield from _restore_objects(checkpoint, step)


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


def _restore_objects(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """What Ray fills in only when it reads msgpack."""
    state = agent.algorithm_state(checkpoint)
    if isinstance(counters := state.get("counters"), dict):
        factory = (Global("builtins", "int"),)
        state["counters"] = Call(Global("collections", "defaultdict"), factory, entries=counters)
    worker = mapping(state.get("worker"))
    if not worker:
        return
    if worker.get("policy_ids") != [agent.DEFAULT_POLICY]:
        yield note(
            "pass policy_mapping_fn, and any policies_to_train, to from_checkpoint",
            why="msgpack did not store them",
        )
        return
    worker["is_policy_to_train"] = None
    for holder in (worker, *checkpoint.configs):
        if holder.get("policy_mapping_fn") == _PLACEHOLDER:
            holder["policy_mapping_fn"] = default_of(step.new, "policy_mapping_fn")
    yield tidy("set policy_mapping_fn to Ray's default", why="msgpack did not store it")


LOADABLE_MSGPACK = Transform(
    "msgpack",
    _make_loadable,
    why="Ray cannot read an optimizer's state or a class back from msgpack",
)
