"""A bound on the memory that parsed values take."""

from __future__ import annotations

from dataclasses import dataclass

from rlckpt.formats.blob import LimitError

MAX_MEMORY = 2 * 10**9


@dataclass(slots=True)
class Budget:
    """Counts what is parsed at what it costs in `migrate`, which holds a file twice and writes it.

    The files of one checkpoint share a budget.
    """

    spent: int = 0

    def spend(self, values: int = 0, objects: int = 0, size: int = 0) -> None:
        """`objects` are the values with an identity; a call, dict or set counts as two."""
        self.spent += 80 * values + 256 * objects + 9 * size
        if self.spent > MAX_MEMORY:
            raise LimitError(f"its values would take more than {MAX_MEMORY // 10**9} GB of memory")
