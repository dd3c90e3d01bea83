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
        if name == "nothing":
            node = at[target] if target else node
        else:
            following = None if name in ("return", "throw") else node
            jump = at[target]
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
