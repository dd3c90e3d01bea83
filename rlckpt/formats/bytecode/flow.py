"""A function's operations as a graph without cycles, and where its branches meet again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlckpt.formats.bytecode.code import Code, Python, UntranslatableError
from rlckpt.formats.bytecode.operations import operations

MAX_OPERATIONS = 5000


@dataclass(eq=False)
class Node:
    """An operation and all that follows it. None, for a node, is the end of the function."""

    name: str
    operand: Any
    next: Node | None
    #: Where a branch jumps to; a loop's body, which ends in `repeat`.
    jump: Node | None
    #: The first node that every path from this one passes through.
    meeting: Node | None
    #: Larger than that of every node that follows.
    rank: int
    #: Whether paths meet here in the bytecode itself, and not just by sharing an equal ending.
    is_join: bool = False

    def meetings(self) -> Iterator[Node | None]:
        node: Node | None = self
        while node:
            node = node.meeting
            yield node


def flow(code: Code, python: Python) -> Node | None:
    """Equal endings become one node, which undoes the copies that Python 3.10 and later make."""
    listed = list(operations(code, python))
    if len(listed) > MAX_OPERATIONS:
        raise UntranslatableError("it is too long")
    targets = {operation.target for _, operation in listed}
    shared: dict[tuple[Any, ...], Node] = {}
    at: dict[int | None, Node | None] = {None: None}
    node = None
    for offset, (name, operand, target) in reversed(listed):
        if target is not None and target <= offset:
            key: tuple[Any, ...] = ("repeat", target, None, None)
            jump: Node | None = shared.setdefault(
                key, Node("repeat", target, None, None, None, len(shared))
            )
        else:
            jump = at[target]
        if name == "nothing":
            node = jump or node
        else:
            following = None if name in ("return", "throw", "refuse") else node
            if name == "loop":
                following, jump = jump, following
            # By identity for constants, since 1, 1.0 and True are equal.
            key = (name, id(operand) if name == "constant" else operand, following, jump)
            if key not in shared:
                meeting = _meeting(following, jump) if name == "branch" else following
                shared[key] = Node(name, operand, following, jump, meeting, len(shared))
            node = shared[key]
        at[offset] = node
    for target in targets:
        if joined := at[target]:
            joined.is_join = True
    return node


def _meeting(one: Node | None, other: Node | None) -> Node | None:
    while one and other and one is not other:
        if one.rank > other.rank:
            one = one.meeting
        else:
            other = other.meeting
    return one and other
