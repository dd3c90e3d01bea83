"""A checkpoint's files in memory. `Agent` says what they mean. Nothing here writes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from rlckpt.agent.entries import Entries
from rlckpt.agent.index import File
from rlckpt.agent.journal import Journal
from rlckpt.agent.layouts import layout
from rlckpt.agent.layouts.listing import Listing, list_files
from rlckpt.agent.layouts.locate import locate
from rlckpt.agent.settings import Settings, find_settings
from rlckpt.errors import PAST_A_LIMIT, RlckptError
from rlckpt.formats.blob import Blob, FormatError, LimitError
from rlckpt.formats.budget import Budget
from rlckpt.formats.documents import Document, new_document, read_document
from rlckpt.store.storage import Location, PathLike

_LFS_POINTER = b"version https://git-lfs"


class Checkpoint:
    """Files go by their relative names, with forward slashes: `checkpoint["state.pkl"]`."""

    def __init__(
        self, root: Location, without: tuple[str, ...] = (), listing: Listing | None = None
    ) -> None:
        """`without` names folders in it to leave out, each ending in a slash."""
        self.root = root
        listing = listing or list_files(root, without)
        self.sources = listing.sources
        """The files as they are stored."""
        self.links = listing.links
        """Symbolic links among the user's own files. They are never followed."""
        self.own_folders = listing.own_folders
        self.kind: layout.Kind = listing.kind
        self.files: dict[str, Blob | Document] = {
            name: source for name, source in self.sources.items() if not layout.is_litter(name)
        }
        """The files as they would be written."""
        self.journal = Journal()
        self._budget = Budget()
        self._parsed: dict[str, File] = {}
        self._copies: dict[str, list[Settings]] = {}
        self._configs: list[Settings] = []
        self._opened: set[str] = set()
        self._unindexed: set[str] = set()
        for name in layout.ray_files(self.files, self.kind):
            self.file(name)

    @classmethod
    def open(cls, path: PathLike) -> Checkpoint:
        """Read the checkpoint that `path` is, lies in, or has below it."""
        return cls(locate(path))

    @classmethod
    def of(
        cls, root: Location, kind: layout.Kind, files: Mapping[str, Blob | Document]
    ) -> Checkpoint:
        """One that is made of these files, and is not listed from a folder."""
        checkpoint = cls(root, listing=Listing(kind, {}, {}, []))
        for name, held in files.items():
            checkpoint.put(name, held)
        return checkpoint

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def entries(self, name: str | None, subject: str = "state") -> Entries:
        """A view of what a file holds. It is empty if there is no such file."""
        if name not in self.files or name is None:
            return Entries(None, subject=subject)
        file = self.file(name)
        return Entries(file.document.value, file, subject)

    def state(self, stem: str, subject: str = "state") -> Entries:
        return self.entries(self.state_file(stem), subject)

    def state_file(self, stem: str) -> str | None:
        """The file that Ray would load, of those whose names differ only in their endings."""
        for ending in layout.STATE_ENDINGS[:: -1 if layout.CONSTRUCTOR in self.files else 1]:
            if stem + ending in self.files:
                return stem + ending
        return None

    def __getitem__(self, name: str) -> Any:
        """A file's bare graph. Edits to it go unrecorded, and cost a walk of the whole file."""
        value = self.file(name).document.value
        self._opened.add(name)
        self._unindexed.add(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        """Store a graph in the format that the name calls for, or a Blob as it is."""
        self.journal.write_name(name, "files", name if name in self else None, name)
        if name in self._parsed:
            self._parsed[name].document.value = value
            self._unindexed.add(name)
        else:
            self.put(name, value if type(value) is Blob else new_document(name, value))

    def __delitem__(self, name: str) -> None:
        self.journal.write_name(name, "files", name, None)
        self._drop(name)

    def move(self, old: str, new: str) -> None:
        """Rename a file; its format stays. To change that too: `self[new] = self[old]`."""
        self.journal.write_name(old, "files", old, new)
        self.put(new, self.take(old))

    def rearrange(self, names: Mapping[str, str | None]) -> None:
        """Rename files all at once, so that two can change places. None removes one."""
        moved = {new: self.take(old) for old, new in names.items() if new}
        for old, new in names.items():
            self.journal.write_name(old, "files", old, new)
            if not new:
                self._drop(old)
        for name, held in moved.items():
            self.put(name, held)

    def take(self, name: str) -> Blob | Document:
        """Lift a file out, unrecorded, to `put` it somewhere."""
        if file := self._parsed.get(name):
            file.release(is_edited=name in self._opened or name in self._unindexed)
        return self._drop(name)

    def _drop(self, name: str) -> Blob | Document:
        if self._parsed.pop(name, None):
            self.journal.rearranged.add(name)
        vars(self).pop("parsed", None)
        return self.files.pop(name)

    def put(self, name: str, held: Blob | Document) -> None:
        self.files[name] = held
        if isinstance(held, Document):
            self._parsed[name] = File(name, held, self.journal)
        vars(self).pop("parsed", None)

    def file(self, name: str) -> File:
        """Parsed now, if it is not one of Ray's own."""
        if name not in self._parsed:
            held = self.files[name]
            self.put(name, self._read(name, held) if isinstance(held, Blob) else held)
        return self._parsed[name]

    @cached_property
    def parsed(self) -> dict[str, File]:
        """In order of authority. It is a new dict once a file has come or gone."""
        names = (*layout.ray_files(self.files, self.kind), *self.files)
        return {name: self._parsed[name] for name in names if name in self._parsed}

    @property
    def indexed(self) -> list[File]:
        """The parsed files, ready to be searched."""
        self._catch_up()
        return [*self.parsed.values()]

    def mentions(self, text: str) -> bool:
        """False only if no stored dotted name has `text` in it."""
        self._catch_up()
        return self.journal.mentions(text)

    @property
    def configs(self) -> list[Settings]:
        """Every copy of the config, and every set of overrides."""
        if self._unindexed or self.journal.rearranged:
            self._find_configs()
        return self._configs

    @property
    def config(self) -> Settings | None:
        configs = self.configs
        return configs[0] if configs else None

    def config_in(self, name: str) -> Settings | None:
        """The outermost copy in one file, such as a policy's own."""
        copies = self._copies.get(name) if self.configs else None
        return copies[0] if copies else None

    def close(self) -> None:
        """Whoever asked for a bare graph is done with it."""
        self._unindexed |= self._opened
        self._opened.clear()

    def _catch_up(self) -> None:
        while self._unindexed:
            if file := self._parsed.get(self._unindexed.pop()):
                file.reindex()

    def _find_configs(self) -> None:
        self._catch_up()
        for name in self.journal.rearranged & self._parsed.keys():
            self._copies[name] = find_settings(self._parsed[name])
        self.journal.rearranged.clear()
        self._copies = {name: self._copies[name] for name in self.parsed}
        self._configs = [config for copies in self._copies.values() for config in copies]

    def _read(self, name: str, source: Blob) -> Document:
        try:
            return read_document(name, source, layout.BULK, self._budget)
        except LimitError as error:
            raise RlckptError(
                f"{source.origin!s} is refused: {error}", hint=PAST_A_LIMIT
            ) from error
        except FormatError as error:
            if _LFS_POINTER in source.read(0, 64):
                raise RlckptError(
                    f"{source.origin!s} is a Git LFS pointer, not the file itself",
                    hint="git lfs pull",
                ) from error
            raise RlckptError(
                f"cannot read {source.origin!s}: {error}",
                hint="copy it again, as binary, from where it was saved",
            ) from error
