"""A pickle as inert values.

None, bool, int, float, str, bytes, bytearray, list, dict, tuple, set and frozenset stand for
themselves. Everything that would import or run something is one of the nodes below. Nodes compare
and hash by identity, and sharing one in two places shares the object that Python would load.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from rlckpt.formats.blob import Blob

ATOMS = frozenset({type(None), bool, int, float, str, bytes})


@dataclass(eq=False, slots=True)
class Global:
    """A class or function, by name."""

    module: str
    name: str

    @classmethod
    def of(cls, path: str) -> Global:
        """From `module.name`, or from `module:Outer.inner` where the name has dots of its own."""
        module, _, name = path.rpartition(":" if ":" in path else ".")
        return cls(module, name)

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, slots=True, repr=False)
class Call:
    """The object that `func(*args)` makes, or `func.__new__(func, *args, **kwargs)` if `new`."""

    func: Any
    args: Any = ()
    new: bool = False
    kwargs: Any = None
    state: Any = None
    """What `__setstate__` gets: usually the object's `__dict__`."""
    items: list[Any] = field(default_factory=list)
    """What is appended to it, as to a deque."""
    entries: dict[Any, Any] = field(default_factory=dict)
    """What is set in it by key, as in an OrderedDict."""
    effects: list[Call] = field(default_factory=list)
    """Calls on it whose result is discarded. cloudpickle fills in functions and classes so."""

    @classmethod
    def instance(cls, path: str, state: Any = None) -> Call:
        """An ordinary object of the class `path`, with `state` as its attributes."""
        return cls(Global.of(path), new=True, state=state)

    @property
    def path(self) -> str:
        """The dotted name of what is called; empty if that is itself stored by value."""
        return self.func.path if isinstance(self.func, Global) else ""

    def __repr__(self) -> str:
        return f"<{self.path or 'object'}>"


@dataclass(eq=False, slots=True)
class Persistent:
    """A reference to data outside the pickle, as torch makes for a storage."""

    key: Any


@dataclass(eq=False, slots=True, repr=False)
class Fold:
    """Items of a huge list that were skipped, not parsed."""

    source: Blob
    """The opcodes after a MARK, up to and with its APPENDS."""
    memo: range
    """The memo entries that its opcodes define."""
    shared: dict[int, Any]
    """The parsed values that its opcodes refer to, by memo entry."""
    earlier: list[Fold]
    """The other folds that it refers into."""
    frames: list[int]
    """Where frame headers lie among its opcodes."""
    wanted: set[int] = field(default_factory=set)
    """Its memo entries that later folds refer to."""
    edits: list[Callable[[Any], object]] = field(default_factory=list)
    """What is to be done to each item, whenever it is parsed."""
    defined: dict[int, Any] = field(default_factory=dict)
    """Its values by memo entry: all once `items` is set, and before that at most those wanted."""
    items: list[Any] | None = None
    """Filled in if it has been parsed for good."""


@dataclass(eq=False, slots=True, repr=False)
class Found:
    """What a graph holds, in the order of reading: a dict before its values, a call after its
    arguments. Nested pickles count, and skipped items do not.
    """

    globals: list[Global] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    dicts: list[dict[Any, Any]] = field(default_factory=list)
    """Empty ones too, and the `entries` of each call that has some, after their values."""
    folds: list[Fold] = field(default_factory=list)

    def extend(self, other: Found) -> None:
        self.globals += other.globals
        self.calls += other.calls
        self.dicts += other.dicts
        self.folds += other.folds


@dataclass(eq=False, slots=True, repr=False)
class Pickle:
    """One pickle: a whole file, or bytes inside another pickle."""

    value: Any
    protocol: int = 4
    before: list[Any] = field(default_factory=list)
    after: list[Any] = field(default_factory=list)
    """With `before`: what is built and discarded, and is no effect on an object."""
    rest: Pickle | Blob | None = None
    """What follows it. torch's older format is five pickles, and then raw bytes."""
    source: Blob | None = None
    """Where it was read from, rest included."""
    found: Found = field(default_factory=Found)
    """What the reader met in it, rest included."""


def mapping(value: Any) -> dict[Any, Any]:
    """The live entries of a dict, OrderedDict or defaultdict; an empty dict for anything else."""
    if isinstance(value, Call):
        return value.entries
    return value if isinstance(value, dict) else {}


def attributes(value: Any) -> dict[Any, Any]:
    """The live `__dict__` of a stored object; an empty dict for anything else."""
    return mapping(value.state) if isinstance(value, Call) else {}


def dig(value: Any, *keys: Any) -> Any:
    """Follow keys, attributes and indices, through nested pickles too. None if one is missing."""
    for key in keys:
        if isinstance(value, Pickle):
            value = value.value
        if isinstance(value, (list, tuple)):
            value = value[key] if isinstance(key, int) and 0 <= key < len(value) else None
        else:
            entries = mapping(value)
            value = entries[key] if key in entries else attributes(value).get(key)
    return value


def edit_items(items: list[Any], edit: Callable[[Any], object]) -> bool:
    """Edit each item of a list, the skipped ones as they are written. Whether any edit said yes.

    The skipped items have no say, and no later search of the graph sees them.
    """
    parsed = []
    for held in items:
        if type(held) is not Fold:
            parsed.append(held)
        elif held.items is None:
            held.edits.append(edit)
        else:
            parsed += held.items
    answers = [*map(edit, parsed)]  # in full, as `any` would stop at the first yes
    return any(answers)


def children(node: Any) -> Iterable[Any]:
    kind = type(node)
    if kind is dict:
        return (*node, *node.values())
    if kind is list or kind is tuple or kind is set or kind is frozenset:
        return node  # type: ignore[no-any-return]
    if kind is Call:
        if not (node.kwargs or node.items or node.entries or node.effects):
            return node.func, node.args, node.state
        extras = (node.kwargs, node.items, node.entries, node.effects)
        return (node.func, node.args, node.state, *filter(None, extras))
    if kind is Pickle:
        return (node.before, node.value, node.after, node.rest)
    if kind is Persistent:
        return (node.key,)
    if kind is Fold:
        return (node.shared if node.items is None else node.items,)
    return ()


_WALKED = frozenset({dict, list, tuple, set, frozenset, Call, Global, Pickle, Persistent, Fold})


def walk(
    *roots: Any, inside: Callable[[Call], Iterable[Any]] = children, skip: Collection[int] = ()
) -> list[Any]:
    """Every node and filled container that can be reached, once each, nested pickles included.

    From a Call, it goes on to what `inside` gives. It passes over the nodes with these ids.
    """
    found = [
        *{
            id(root): root for root in roots if type(root) in _WALKED and id(root) not in skip
        }.values()
    ]
    seen = {*skip, *map(id, found)}
    walked, only_atoms = _WALKED, ATOMS.issuperset
    for node in found:
        # The commonest nodes are spelled out: a plan runs this more than anything else.
        kind = type(node)
        if kind is tuple or kind is list:
            held = node
        elif kind is Call:
            is_plain = inside is children and not (
                node.entries or node.effects or node.items or node.kwargs
            )
            held = (node.func, node.args, node.state) if is_plain else inside(node)
        elif kind is Global:
            continue
        else:
            held = node.values() if kind is dict and only_atoms(map(type, node)) else children(node)
        for child in held:
            if child and type(child) in walked and (identity := id(child)) not in seen:
                seen.add(identity)
                found.append(child)
    return found


def find(*values: Any, skip: Collection[int] = ()) -> Found:
    """What these values hold now, outermost first."""
    kinds: dict[type, list[Any]] = {Global: [], Call: [], dict: [], Fold: []}
    for node in walk(*values, skip=skip):
        if type(node) in kinds:
            kinds[type(node)].append(node)
    tables = {id(fold.shared) for fold in kinds[Fold]}
    return Found(
        kinds[Global], kinds[Call], [d for d in kinds[dict] if id(d) not in tables], kinds[Fold]
    )


def copied(root: Any) -> Any:
    """As `deepcopy`, and several times quicker."""
    copies: dict[int, Any] = {}

    def copy(node: Any) -> Any:
        kind = type(node)
        if kind in ATOMS:
            return node
        if id(node) in copies:
            return copies[id(node)]
        if kind is Global:
            return copies.setdefault(id(node), Global(node.module, node.name))
        if kind is tuple:  # A cycle through it has made its copy by now.
            items = tuple(map(copy, node))
            return copies.setdefault(id(node), items)
        if kind is dict:
            new: Any = copies.setdefault(id(node), {})
            new.update(zip(map(copy, node), map(copy, node.values()), strict=True))
        elif kind is list:
            new = copies[id(node)] = []
            new += map(copy, node)
        elif kind is Call:
            new = copies[id(node)] = Call(None, new=node.new)
            for name in ("func", "args", "kwargs", "state", "items", "entries", "effects"):
                setattr(new, name, copy(getattr(node, name)))
        else:
            new = deepcopy(node, copies)
        return new

    return copy(root)


def calls(root: Any) -> Iterator[Call]:
    return (node for node in walk(root) if type(node) is Call)


def substitute(root: Any, swap: Callable[[Any], Any]) -> Any:
    """Put `swap(node)` wherever a Call or Global stands, editing in place. Returns the new root.

    `swap` sees each node once, and returns the node itself to keep it.
    """
    # These include the parts of what is replaced, which its replacement may hold.
    nodes = walk(root)
    named = [node for node in nodes if type(node) is Call or type(node) is Global]
    swaps = {id(node): new for node in named if (new := swap(node)) is not node}
    if not swaps:
        return root

    swapped, settled = swaps.keys(), set[int]()

    def settle(frozen: Any) -> None:
        """One that holds something swapped is itself swapped, for a copy."""
        settled.add(id(frozen))
        for item in frozen:
            if type(item) in _FROZEN and id(item) not in settled:
                settle(item)
        if not swapped.isdisjoint(map(id, frozen)):
            swaps[id(frozen)] = type(frozen)(map(updated, frozen))

    def is_affected(node: Any) -> bool:
        return not swapped.isdisjoint(map(id, children(node)))

    def updated(value: Any) -> Any:
        return swaps.get(id(value), value)

    for node in nodes:
        if type(node) in _FROZEN and id(node) not in settled:
            settle(node)
    for node in filter(is_affected, [node for node in nodes if type(node) not in _FROZEN]):
        if type(node) is list:
            node[:] = map(updated, node)
        elif type(node) in (dict, set):
            fresh = (
                [(updated(key), updated(value)) for key, value in node.items()]
                if type(node) is dict
                else [updated(item) for item in node]
            )
            node.clear()
            node.update(fresh)
        else:
            for name in _VALUE_FIELDS.get(type(node), ()):
                setattr(node, name, updated(getattr(node, name)))
    return updated(root)


_FROZEN = (tuple, frozenset)
_VALUE_FIELDS: dict[type, tuple[str, ...]] = {
    Call: ("func", "args", "state"),
    Pickle: ("value",),
    Persistent: ("key",),
}
