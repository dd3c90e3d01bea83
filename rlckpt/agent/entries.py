"""The view through which every part of an agent is edited."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from rlckpt.agent.index import File
from rlckpt.agent.journal import ABSENT, PLAIN
from rlckpt.formats.graph import Call, Pickle, dig


class Entries(MutableMapping[Any, Any]):
    """A stored dict, or a stored object's attributes. Each edit is recorded, and indexed.

    A view of something that is missing is empty, and refuses edits.
    """

    __slots__ = ("file", "prefix", "stored", "subject")

    def __init__(
        self, value: Any, file: File | None = None, subject: str = "", prefix: str = ""
    ) -> None:
        """Without `file`, it is for reading only."""
        if type(value) is Pickle:
            value = value.value
        if type(value) is Call:
            is_dict = value.entries or value.path.startswith("collections.")
            value = value.entries if is_dict else value.state
        exists = type(value) is dict
        self.stored: dict[Any, Any] = value if exists else {}
        self.file = file if exists else None
        self.subject, self.prefix = subject, prefix

    @property
    def exists(self) -> bool:
        return self.file is not None

    @property
    def place(self) -> str:
        """The name of its file."""
        return self.file.name if self.file else ""

    def at(self, *keys: Any) -> Any:
        """The value below these keys, attributes and indices, for reading. None if missing."""
        return dig(self.stored, *keys)

    def part(self, *keys: Any, subject: str = "") -> Entries:
        """A view of that value. With a `subject` of its own, its edits go by their bare keys."""
        prefix = "" if subject else f"{self.prefix}{'.'.join(map(str, keys))}."
        return Entries(dig(self.stored, *keys), self.file, subject or self.subject, prefix)

    def rename(self, names: Mapping[Any, Any]) -> None:
        """Rename keys where they stand. The order of weights is that of an optimizer's entries."""
        if moved := [key for key in self.stored if names.get(key, key) != key]:
            file = self._writable()
            renamed = {names.get(key, key): value for key, value in self.stored.items()}
            if len(renamed) < len(self.stored):
                raise KeyError(f"two of the {self.subject} would get one name")
            self.stored.clear()
            self.stored.update(renamed)
            for key in moved:
                file.record_rename(
                    self.subject, f"{self.prefix}{key}", f"{self.prefix}{names[key]}"
                )

    def move(self, old: Any, new: Any) -> None:
        """Give a key's value to another key."""
        self.pop(new, None)
        self.stored[new] = self.stored.pop(old)
        self._writable().record_rename(self.subject, f"{self.prefix}{old}", f"{self.prefix}{new}")

    def replace(self, entries: Mapping[Any, Any]) -> None:
        """Hold these instead, in their order, as one edit."""
        file, old = self._writable(), {**self.stored}
        self.stored.clear()
        self.stored.update(entries)
        file.record(self.subject, self.prefix.rstrip("."), old, self.stored)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.put(key, value, f"{self.prefix}{key}")

    def put(self, key: Any, value: Any, recorded_as: str) -> None:
        file, stored = self._writable(), self.stored
        old = stored.get(key, ABSENT)
        if old is value or (type(old) is type(value) and type(old) in PLAIN and old == value):
            return
        stored[key] = value
        file.record(self.subject, recorded_as, old, value)
        if old is ABSENT and len(stored) == 1:  # a walk passes over an empty dict
            file.include(recorded_as, stored)

    def __delitem__(self, key: Any) -> None:
        self.remove(key, f"{self.prefix}{key}")

    def remove(self, key: Any, recorded_as: str) -> None:
        old = self.stored[key]
        self._writable().record(self.subject, recorded_as, old)
        del self.stored[key]

    def __getitem__(self, key: Any) -> Any:
        return self.stored[key]

    def get(self, key: Any, default: Any = None) -> Any:
        return self.stored.get(key, default)

    def __contains__(self, key: object) -> bool:
        return key in self.stored

    def __iter__(self) -> Iterator[Any]:
        return iter([*self.stored])

    def __len__(self) -> int:
        return len(self.stored)

    def _writable(self) -> File:
        if self.file is None:
            raise LookupError(f"there is no {self.prefix.rstrip('.') or self.subject} to edit")
        return self.file
