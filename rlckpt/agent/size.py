"""How large a checkpoint would be, if it were written now."""

from __future__ import annotations

from io import BytesIO

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.blob import Blob
from rlckpt.formats.documents import Document, PickleFile, TorchArchive


def size_of(checkpoint: Checkpoint) -> int:
    return sum(map(_size, checkpoint.files.values()))


def _size(held: Blob | Document) -> int:
    if isinstance(held, Blob):
        return held.size
    if isinstance(held, PickleFile) and not isinstance(held, TorchArchive):
        chunks = held.chunks()  # Their payloads stay unread.
        return sum(len(each) if isinstance(each, bytes) else each.size for each in chunks)
    held.write(written := BytesIO())
    return written.tell()
