"""A checkpoint in memory: its files as editable values. Nothing here writes."""

from __future__ import annotations

from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeVar

from rlckpt.agent.config import Config, find_configs
from rlckpt.agent.index import Index
from rlckpt.agent.layouts import layout
from rlckpt.agent.layouts.listing import list_files
from rlckpt.agent.layouts.locate import locate
from rlckpt.errors import RlckptError
from rlckpt.formats.blob import Blob, FormatError, LimitError
from rlckpt.formats.documents import Document, new_document, read_document
from rlckpt.formats.graph import Call, Global
from rlckpt.store.storage import Location, PathLike

BULK = frozenset({"_storage", "episodes", "_indices"})
"""Keys under which replay buffers keep their steps. Only the start of such a list is parsed."""

_LFS_POINTER = b"version https://git-lfs"
_Node = TypeVar("_Node")


class Checkpoint:
    """Files go by their relative names, with forward slashes: `checkpoint["state.pkl"]`."""

    def __init__(self, root: Location, without: tuple[str, ...] = ()) -> None:
        """`without` names folders in it to leave out, each ending in a slash."""
        self.root = root
        listing = list_files(root, without)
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
        self._indexes: dict[str, Index] = {}
        self._configs: dict[Index, list[Config]] = {}
        for name in layout.ray_files(self.files, self.kind):
            self.document(name)

    @classmethod
    def open(cls, path: PathLike) -> Checkpoint:
        """Read the checkpoint that `path` is, lies in, or has below it."""
        return cls(locate(path))

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def __getitem__(self, name: str) -> Any:
        return self.document(name).value

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(existing := self.files.get(name), Document):
            existing.value = value
        else:
            self.files[name] = new_document(name, value)
        self._relist(name)

    def __delitem__(self, name: str) -> None:
        del self.files[name]
        self._relist(name)

    def get(self, name: str | None) -> Any:
        return self[name] if name is not None and name in self else None

    def glob(self, pattern: str) -> list[str]:
        """The names that match; `*` crosses folders."""
        return sorted(name for name in self.files if fnmatchcase(name, pattern))

    def state_file(self, stem: str) -> str | None:
        """The file that Ray would load for `algorithm_state`, `env_runner/state` and the like."""
        endings = layout.STATE_ENDINGS[:: -1 if layout.CONSTRUCTOR in self else 1]
        return next((stem + ending for ending in endings if stem + ending in self), None)

    def state(self, stem: str) -> Any:
        return self.get(self.state_file(stem))

    def move(self, old: str, new: str) -> None:
        """Rename a file; its format stays. To change that too: `self[new] = self[old]`."""
        self.files[new] = self.files.pop(old)
        self._relist(old, new)

    def document(self, name: str) -> Document:
        held = self.files[name]
        if isinstance(held, Blob):
            held = self.files[name] = self._read(name, held)
            self._relist(name)
        return held

    def refresh(self, *files: str) -> None:
        """Forget what was found in these files, or in all, after any kind of edit."""
        for file in files or [*self._indexes]:
            self._indexes.pop(file, None)
        for cached in ("indexes", "configs"):
            vars(self).pop(cached, None)

    def _relist(self, *files: str) -> None:
        vars(self).pop("documents", None)
        self.refresh(*files)

    @cached_property
    def documents(self) -> dict[str, Document]:
        """The files that have been read, in order of authority."""
        names = dict.fromkeys([*layout.ray_files(self.files, self.kind), *self.files])
        return {name: held for name in names if isinstance(held := self.files[name], Document)}

    @cached_property
    def indexes(self) -> dict[str, Index]:
        """What each document holds."""
        self._indexes = {
            name: self._indexes.get(name) or Index(name, document)
            for name, document in self.documents.items()
        }
        return {**self._indexes}

    def naming(self, text: str) -> list[Index]:
        """Those that may hold a dotted name with `text` in it."""
        return [index for index in self.indexes.values() if text in index.names]

    def each(self, kind: type[_Node]) -> list[tuple[str, _Node]]:
        """Every node of one kind, with its file."""
        return [(name, node) for name, index in self.indexes.items() for node in index.of(kind)]

    @cached_property
    def configs(self) -> list[Config]:
        """Every copy of the config, and every set of overrides."""
        self._configs = {
            index: self._configs[index] if index in self._configs else find_configs(index)
            for index in self.indexes.values()
        }
        return [config for configs in self._configs.values() for config in configs]

    @property
    def config(self) -> Config | None:
        """The copy that Ray builds from. An RLModule's checkpoint has none."""
        return next(iter(self.configs), None)

    def config_in(self, file: str) -> Config | None:
        """The outermost copy in one file, such as a policy's own."""
        return next((each for each in self.configs if each.file == file), None)

    @property
    def globals(self) -> dict[str, list[tuple[str, Global]]]:
        """Each dotted name that loading would import, with its file and node at each use."""
        found: dict[str, list[tuple[str, Global]]] = defaultdict(list)
        for name, index in self.indexes.items():
            for path, nodes in index.globals.items():
                found[path] += [(name, node) for node in nodes]
        return dict(found)

    def instances(self, class_name: str) -> list[tuple[str, Call]]:
        """Each stored object of a class, by its bare name, with its file."""
        indexes = self.naming(f".{class_name}")
        return [(each.file, call) for each in indexes for call in each.calls.get(class_name, ())]

    def _read(self, name: str, source: Blob) -> Document:
        try:
            return read_document(name, source, BULK)
        except LimitError as error:
            raise RlckptError(
                f"{source.origin!s} is refused: {error}", hint="docs/formats.md states the limits"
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
