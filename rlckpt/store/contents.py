"""What a folder holds, as it is stored and as it would be written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from rlckpt.formats.blob import Blob
from rlckpt.formats.documents import Document
from rlckpt.store.storage import Location


class Stored(Protocol):
    @property
    def sources(self) -> Mapping[str, Blob]:
        """The files as they are stored."""


class Contents(Stored, Protocol):
    """Everything goes by its name relative to `root`, with forward slashes."""

    @property
    def root(self) -> Location: ...

    @property
    def files(self) -> Mapping[str, Blob | Document]:
        """The files as they would be written."""

    @property
    def links(self) -> Mapping[str, str]:
        """Symbolic links that stay links, with their targets."""

    @property
    def own_folders(self) -> Sequence[str]:
        """Those that are written even if they are empty."""
