"""A bound on the memory that parsed values take."""

from __future__ import annotations

from dataclasses import dataclass

from rlckpt.formats.blob import LimitError

MAX_MEMORY = 2 * 10**9


@dataclass(slots=True)
class Budget:
    """Counts what is parsed at what it costs in `migrate`, which holds it and writes it.

    The files of one checkpoint share a budget.
    """

    spent: int = 0

    @classmethod
    def half(cls) -> Budget:
        """For what is parsed while a checkpoint is in memory already."""
        return cls(MAX_MEMORY // 2)

    def spend(self, slots: int = 0, objects: int = 0, size: int = 0) -> None:
        """A value takes a slot in a list, and several in a hash table. One with an identity is also
        an object, and a call, dict or set is two. `size` is the number of bytes parsed.
        """
        self.spent += 20 * slots + 170 * objects + 7 * size
        if self.spent > MAX_MEMORY:
            raise LimitError(f"its values would take more than {MAX_MEMORY // 10**9} GB of memory")
