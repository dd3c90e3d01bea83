"""Stored observation and action spaces, as gym's objects or as RLlib's dicts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rlckpt.formats.arrays import Array, as_array, dtype_of, scalar
from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import attributes, mapping
from rlckpt.formats.npy import decode_array
from rlckpt.formats.values import name_of, show

MAX_PARTS = 10_000
MAX_DEPTH = 32


@dataclass(frozen=True)
class Space:
    kind: str
    """gymnasium's class name: Box, Discrete, MultiDiscrete, Dict, Tuple and so on."""
    fields: dict[str, Any] = field(default_factory=dict)
    """As stored: `n`, `low`, `nvec` and the like."""
    parts: dict[Any, Space] = field(default_factory=dict)
    """Of a Dict or Tuple, in the stored order."""
    item: Space | None = None
    """Of Ray's Repeated."""

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.fields.get("_shape", self.fields.get("shape"))
        return tuple(map(scalar, shape)) if isinstance(shape, list | tuple) else ()

    @property
    def dtype(self) -> str | None:
        stored = self.fields.get("dtype")
        return stored if isinstance(stored, str) else dtype_of(stored)

    @property
    def leaves(self) -> list[Space]:
        """Itself, or all that a Dict or Tuple is made of."""
        return [leaf for part in self.parts.values() for leaf in part.leaves] or [self]

    def array(self, name: str) -> Array | None:
        """`low`, `high` or `nvec`."""
        stored = self.fields.get(name)
        return decode_array(stored) if isinstance(stored, str) else as_array(stored)

    def __str__(self) -> str:
        if self.kind == "Dict":
            return f"Dict({', '.join(f'{show(key)}: {part}' for key, part in self.parts.items())})"
        if self.kind == "Tuple":
            return f"Tuple({', '.join(map(str, self.parts.values()))})"
        if self.kind == "MultiDiscrete" and (counts := self.array("nvec")):
            return f"MultiDiscrete({show(counts.flat())})"
        if self.item:
            return f"Repeated({self.item}, {show(self.fields.get('max_len'))})"
        if "n" in self.fields:
            return f"{self.kind}({show(self.fields['n'])})"
        return f"{self.kind}({', '.join(map(show, self.shape))})"


def read_space(stored: Any) -> Space | None:
    """The space that the environment sees: the original, where RLlib stored a flattened one."""
    budget = iter(range(MAX_PARTS))

    def read(stored: Any, depth: int) -> Space:
        if depth > MAX_DEPTH or next(budget, None) is None:
            raise FormatError(f"a space has over {MAX_PARTS} parts or {MAX_DEPTH} levels")
        fields = mapping(stored) or attributes(stored)
        kind = fields.get("space") if isinstance(stored, dict) else None
        if inner := fields.get("original_space") or (kind if isinstance(kind, dict) else None):
            return read(inner, depth + 1)
        if isinstance(kind, str):
            kind = kind.title().replace("-", "").replace("_", "")
        else:
            kind = (name_of(getattr(stored, "func", None)) or "Space").rpartition(".")[2]
        held = fields.get("spaces")
        parts = enumerate(held) if isinstance(held, list | tuple) else mapping(held).items()
        item = read(fields["child_space"], depth + 1) if "child_space" in fields else None
        named = {scalar(key): read(part, depth + 1) for key, part in parts}
        return Space(kind, fields, named, item)

    return None if stored is None else read(stored, 0)
