"""Whole files as editable values: pickle, torch's archive, msgpack and JSON."""

from __future__ import annotations

import io
import json
import struct
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

from rlckpt.formats.arrays import Array, as_array, make_scalar, payload
from rlckpt.formats.blob import Blob, FormatError
from rlckpt.formats.graph import Call, Found, Pickle, find, mapping
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import pickle_chunks, pieces
from rlckpt.formats.values import same, show


class Document:
    """A file's content. `write` copies the source byte for byte unless `value` was edited."""

    value: Any

    @property
    def graph(self) -> Any:
        """Everything in the file, for `walk`: more than `value`, if calls were discarded."""
        return self.value

    @cached_property
    def found(self) -> Found:
        """What it held when it was read. Whoever edits it keeps this true, or sets it anew."""
        return find(self.graph)

    def write(self, file: IO[bytes]) -> None:
        raise NotImplementedError


@dataclass
class PickleFile(Document):
    pickle: Pickle
    fold: Collection[str] = ()

    @property
    def value(self) -> Any:
        return self.pickle.value

    @value.setter
    def value(self, value: Any) -> None:
        self.pickle.value = value

    @property
    def graph(self) -> Any:
        return self.pickle

    @cached_property
    def found(self) -> Found:
        return self.pickle.found if self.pickle.source else find(self.pickle)

    def write(self, file: IO[bytes]) -> None:
        file.writelines(pieces(pickle_chunks(self.pickle, self.fold)))


@dataclass
class TorchArchive(PickleFile):
    """What `torch.save` writes: a zip of one pickle and its storages, uncompressed."""

    source: Blob = field(kw_only=True)
    members: dict[str, Blob] = field(kw_only=True)

    @classmethod
    def read(cls, source: Blob) -> TorchArchive:
        import zipfile

        origin, members = source.origin, {}
        try:
            with (
                io.BytesIO(origin) if isinstance(origin, bytes) else origin.open("rb") as file,
                zipfile.ZipFile(file) as archive,
            ):
                for entry in archive.infolist():
                    if entry.compress_type != zipfile.ZIP_STORED:
                        raise FormatError("it is a compressed zip file, which torch does not write")
                    file.seek(entry.header_offset + 26)
                    start = entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
                    members[entry.filename] = source.slice(start, entry.file_size)
            (main,) = (blob for name, blob in members.items() if name.endswith("/data.pkl"))
        except (zipfile.BadZipFile, NotImplementedError, struct.error, ValueError) as error:
            raise FormatError(f"it is not a whole torch archive ({error})") from error
        return cls(read_pickle(main), source=source, members=members)

    def write(self, file: IO[bytes]) -> None:
        import zipfile

        chunks = [*pickle_chunks(self.pickle)]
        if chunks == [self.pickle.source]:
            file.writelines(self.source.pieces())
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, blob in self.members.items():
                with archive.open(
                    zipfile.ZipInfo(name), "w", force_zip64=blob.size >> 30 > 0
                ) as out:
                    out.writelines(pieces(chunks if blob is self.pickle.source else [blob]))


@dataclass
class _PlainFile(Document):
    """A format that a library reads whole."""

    value: Any
    source: Blob | None = None

    @classmethod
    def read(cls, source: Blob) -> Document:
        try:
            return cls(cls._decode(source.read()), source)
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise FormatError(f"it is damaged or cut off ({error})") from error

    def write(self, file: IO[bytes]) -> None:
        if self.source and same(self.value, self._decode(self.source.read())):
            file.writelines(self.source.pieces())
        else:
            file.write(self._encode())

    @staticmethod
    def _decode(data: bytes) -> Any:
        raise NotImplementedError

    def _encode(self) -> bytes:
        raise NotImplementedError


class JsonFile(_PlainFile):
    @staticmethod
    def _decode(data: bytes) -> Any:
        return json.loads(data)

    def _encode(self) -> bytes:
        return json.dumps(self.value).encode()


class MsgpackFile(_PlainFile):
    """msgpack with msgpack-numpy's arrays, which become the same nodes as in a pickle."""

    @staticmethod
    def _decode(data: bytes) -> Any:
        import msgpack

        def numpy_node(entries: list[tuple[Any, Any]]) -> Any:
            # A tuple that was a key comes back as a list.
            stored = {tuple(key) if type(key) is list else key: value for key, value in entries}
            if b"nd" not in stored or stored.get(b"kind"):
                return stored
            if stored[b"nd"]:
                return Array(stored[b"type"], tuple(stored[b"shape"]), stored[b"data"]).node()
            return make_scalar(stored[b"type"], stored[b"data"])

        return msgpack.unpackb(data, object_pairs_hook=numpy_node, strict_map_key=False)

    def _encode(self) -> bytes:
        import msgpack

        def plain(node: Any) -> Any:
            array = as_array(node)
            if array and node.func.name == "scalar":
                return {b"nd": False, b"type": array.dtype, b"data": payload(array.data)}
            if array and not array.fortran:
                layout = {b"type": array.dtype, b"kind": b"", b"shape": array.shape}
                return {b"nd": True, **layout, b"data": payload(array.data)}
            if isinstance(node, Call) and node.path.startswith("collections."):
                return node.items if node.path == "collections.deque" else mapping(node)
            raise FormatError(f"msgpack cannot hold {show(node)}")

        return msgpack.packb(self.value, default=plain)  # type: ignore[no-any-return]


def read_document(name: str, source: Blob, fold: Collection[str] = ()) -> Document:
    """Read a file by its ending; any other is a pickle, or torch's archive of one."""
    if name.endswith(".json"):
        return JsonFile.read(source)
    if name.endswith((".msgpack", ".msgpck")):
        return MsgpackFile.read(source)
    if name.endswith(".pt") and source.read(0, 2) == b"PK":
        return TorchArchive.read(source)
    return PickleFile(read_pickle(source, fold), fold)


def new_document(name: str, value: Any) -> Document:
    if name.endswith(".json"):
        return JsonFile(value)
    if name.endswith((".msgpack", ".msgpck")):
        return MsgpackFile(value)
    return PickleFile(Pickle(value))
