"""A checkpoint in memory: its files as editable values. Nothing here writes."""

from __future__ import annotations

from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeVar

from rlckpt.checkpoint import layout
from rlckpt.checkpoint.config import Config, find_configs
from rlckpt.checkpoint.index import Index
from rlckpt.checkpoint.listing import list_files
from rlckpt.checkpoint.locate import locate
from rlckpt.checkpoint.storage import Location, PathLike
from rlckpt.errors import RlckptError
from rlckpt.formats.blob import Blob, FormatError, LimitError
from rlckpt.formats.documents import Document, new_document, read_document
from rlckpt.formats.graph import Call, Global

BULK = frozenset({"_storage", "episodes", "_indices"})
"""Keys under which replay buffers keep their steps. Only the start of such a list is parsed."""

_LFS_POINTER = b"version https://git-lfs"
_Node = TypeVar("_Node", Call, Global, dict[Any, Any])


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
        self.refresh()

    def __delitem__(self, name: str) -> None:
        del self.files[name]
        self._refresh_files(name)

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
        self._refresh_files(old, new)

    def document(self, name: str) -> Document:
        held = self.files[name]
        if isinstance(held, Blob):
            held = self.files[name] = self._read(name, held)
            self._refresh_files(name)
        return held

    def refresh(self, configs: bool = True) -> None:
        """Forget what was found in the graph, after an edit that may have added or removed some."""
        self._indexes.clear()
        self._forget("documents", *["configs"] * configs)

    def refresh_settings(self) -> None:
        """The same after edits through `configs` alone, most of which touch only plain data."""
        for config in vars(self).get("configs", ()):
            if config.edited_names:
                config.edited_names = False
                self.refresh(configs=False)

    def refresh_names(self) -> None:
        """The same after classes were renamed where they stand."""
        self._forget()

    def _refresh_files(self, *names: str) -> None:
        for name in names:
            self._indexes.pop(name, None)
        self._forget("documents", "configs")

    def _forget(self, *others: str) -> None:
        for cached in ("nodes", "globals", "names_as_text", "_instances", *others):
            vars(self).pop(cached, None)

    @cached_property
    def documents(self) -> dict[str, Document]:
        """The files that have been read, in order of authority."""
        names = dict.fromkeys([*layout.ray_files(self.files, self.kind), *self.files])
        return {name: held for name in names if isinstance(held := self.files[name], Document)}

    def index(self, name: str) -> Index:
        if name not in self._indexes:
            self._indexes[name] = Index(self.documents[name].graph)
        return self._indexes[name]

    @cached_property
    def nodes(self) -> dict[str, list[Any]]:
        """Every node of each document."""
        return {name: self.index(name).nodes for name in self.documents}

    def each(self, kind: type[_Node]) -> list[tuple[str, _Node]]:
        """Every Call, Global or dict, with its file."""
        return [(name, node) for name in self.documents for node in self.index(name).of(kind)]

    @cached_property
    def configs(self) -> list[Config]:
        """Every copy of the config, and every set of overrides."""
        return [each for name in self.documents for each in find_configs(name, self.index(name))]

    @property
    def config(self) -> Config | None:
        """The copy that Ray builds from. An RLModule's checkpoint has none."""
        return next(iter(self.configs), None)

    def config_in(self, file: str) -> Config | None:
        """The outermost copy in one file, such as a policy's own."""
        return next((each for each in self.configs if each.file == file), None)

    @cached_property
    def globals(self) -> dict[str, list[tuple[str, Global]]]:
        """Each dotted name that loading would import, with its file and node at each use."""
        found = defaultdict(list)
        for use in self.each(Global):
            found[use[1].path].append(use)
        return dict(found)

    @cached_property
    def names_as_text(self) -> list[tuple[str, dict[Any, Any], Any]]:
        """Ray's classes given as text, as in JSON and msgpack: the file, dict and key of each."""
        return [
            (name, node, key)
            for name, node in self.each(dict)
            for key, value in node.items()
            if type(value) is str and value.startswith("ray.")
        ]

    def instances(self, class_name: str) -> list[tuple[str, Call]]:
        """Each stored object of a class, by its bare name, with its file."""
        return self._instances.get(class_name, [])

    @cached_property
    def _instances(self) -> dict[str, list[tuple[str, Call]]]:
        found = defaultdict(list)
        for use in self.each(Call):
            if type(func := use[1].func) is Global:
                found[func.name].append(use)
        return found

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
