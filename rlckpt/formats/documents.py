"""Whole files as editable values: pickle, torch's archive, msgpack and JSON."""

from __future__ import annotations

import json
import struct
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

from rlckpt.formats.blob import Blob, FormatError, LimitError
from rlckpt.formats.budget import Budget
from rlckpt.formats.graph import Found, Pickle, find
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import Chunk, pickle_chunks, pieces
from rlckpt.formats.values import same


class Document:
    """A file's content. `write` copies the source byte for byte unless `value` was edited."""

    value: Any
    is_edited = False
    """Set by whoever knows. An edit is found without it too, at the cost of reading again."""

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

    def chunks(self) -> Iterable[Chunk]:
        return pickle_chunks(self.pickle, self.fold, self.is_edited)

    def write(self, file: IO[bytes]) -> None:
        file.writelines(pieces(self.chunks()))


@dataclass
class TorchArchive(PickleFile):
    """What `torch.save` writes: a zip of one pickle and its storages, uncompressed."""

    source: Blob = field(kw_only=True)
    members: dict[str, Blob] = field(kw_only=True)

    @classmethod
    def read(cls, source: Blob, budget: Budget) -> TorchArchive:
        import zipfile

        members = {}
        try:
            with source.open() as file, zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():
                    if entry.compress_type != zipfile.ZIP_STORED:
                        raise FormatError("it is a compressed zip file, which torch does not write")
                    file.seek(entry.header_offset + 26)
                    start = entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
                    members[entry.filename] = source.slice(start, entry.file_size)
            (main,) = (blob for name, blob in members.items() if name.endswith("/data.pkl"))
        except (zipfile.BadZipFile, NotImplementedError, struct.error, ValueError) as error:
            raise FormatError(f"it is not a whole torch archive ({error})") from error
        return cls(read_pickle(main, (), budget), source=source, members=members)

    def write(self, file: IO[bytes]) -> None:
        import zipfile

        chunks = [*self.chunks()]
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
    """A format that a library reads and writes."""

    value: Any
    source: Blob | None = None

    @classmethod
    def read(cls, source: Blob, budget: Budget) -> Document:
        try:
            return cls(cls._decode(source, budget), source)
        except LimitError:
            raise
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise FormatError(f"it is damaged or cut off ({error})") from error

    def write(self, file: IO[bytes]) -> None:
        with suppress(LimitError):  # too large to hold twice
            if self.source and same(self.value, self._decode(self.source, Budget.half())):
                return file.writelines(self.source.pieces())
        return file.writelines(self._encode())

    @staticmethod
    def _decode(source: Blob, budget: Budget) -> Any:
        raise NotImplementedError

    def _encode(self) -> Iterable[bytes]:
        raise NotImplementedError


class JsonFile(_PlainFile):
    @staticmethod
    def _decode(source: Blob, budget: Budget) -> Any:
        budget.spend(size=source.size)
        count = (data := source.read()).count
        budget.spend(4 * (count(b",") + count(b":")), count(b"{") + count(b"["))
        return json.loads(data)

    def _encode(self) -> Iterable[bytes]:
        return [json.dumps(self.value).encode()]


class MsgpackFile(_PlainFile):
    @staticmethod
    def _decode(source: Blob, budget: Budget) -> Any:
        from rlckpt.formats.msgpack_codec import decode

        return decode(source, budget)

    def _encode(self) -> Iterable[bytes]:
        from rlckpt.formats.msgpack_codec import encode

        return encode(self.value)


def read_document(
    name: str, source: Blob, fold: Collection[str] = (), budget: Budget | None = None
) -> Document:
    """Read a file by its ending; any other is a pickle, or torch's archive of one."""
    budget = budget or Budget()
    if name.endswith(".json"):
        return JsonFile.read(source, budget)
    if name.endswith((".msgpack", ".msgpck")):
        return MsgpackFile.read(source, budget)
    if name.endswith(".pt") and source.read(0, 2) == b"PK":
        return TorchArchive.read(source, budget)
    return PickleFile(read_pickle(source, fold, budget), fold)


def new_document(name: str, value: Any) -> Document:
    if name.endswith(".json"):
        return JsonFile(value)
    if name.endswith((".msgpack", ".msgpck")):
        return MsgpackFile(value)
    return PickleFile(Pickle(value))
