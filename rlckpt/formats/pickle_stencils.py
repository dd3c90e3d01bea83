"""Edit the items of a long list without parsing each one.

Replay steps mostly have the same opcodes, and differ only in their payloads. So one is parsed,
edited and written, and that is the stencil for every step that looks like it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from rlckpt.formats.arrays import payload
from rlckpt.formats.blob import Blob, FormatError
from rlckpt.formats.graph import Fold
from rlckpt.formats.pickle_reader import read_item

_MAX_ITEM, _MAX_FOLD = 1 << 14, 1 << 24
_MAX_STENCILS, _MAX_FAILURES = 32, 8
_BUILD, _FRAME_SIZE = re.compile(b"b"), 9


class _Stencil(NamedTuple):
    pattern: re.Pattern[bytes]
    """The opcodes of an item, with a group for each payload."""
    template: bytes
    groups: list[int]
    """Which of them go into the template, in its order."""


class _DependsOnPayloadError(Exception):
    pass


class _Unreadable:
    """Where the payloads of a model item lie. An edit that reads one may differ for each item."""

    def open(self, mode: str) -> NoReturn:
        raise _DependsOnPayloadError


@dataclass
class Stencils:
    """For the folds of one list."""

    write: Callable[[Any], list[bytes | Blob]]
    """Gives the opcodes of a value, which must add nothing to the memo."""
    known: list[_Stencil] = field(default_factory=list)
    failures: int = 0

    def edited(self, fold: Fold) -> bytes | None:
        """The opcodes of its items after its edits, or None if it has to be parsed."""
        if fold.wanted or fold.earlier or fold.source.size > _MAX_FOLD:
            return None
        framed = fold.source.read()
        starts = [0, *(frame + _FRAME_SIZE for frame in fold.frames)]
        data = b"".join(framed[a:b] for a, b in zip(starts, [*fold.frames, -1], strict=True))
        items, at = [], 0
        while at < len(data):
            for pattern, template, groups in self.known:
                if match := pattern.match(data, at):
                    items.append(template % tuple(map(match.group, groups)))
                    at = match.end()
                    break
            else:
                if not self._learn(fold, data[at : at + _MAX_ITEM]):
                    return None
        return b"".join(items)

    def _learn(self, fold: Fold, data: bytes) -> bool:
        """From the first object in `data`, if it refers to nothing but what all items share."""
        if len(self.known) == _MAX_STENCILS or self.failures == _MAX_FAILURES:
            return False
        with suppress(_DependsOnPayloadError):
            for end in _BUILD.finditer(data):
                model = data[: end.end()]
                with suppress(FormatError):  # it ends at a later BUILD, if at all
                    item = read_item(fold, model, _Unreadable())
                    self.known.append(_stencil(model, self.write(item)))
                    return True
        self.failures += 1
        return False


def _stencil(model: bytes, chunks: list[bytes | Blob]) -> _Stencil:
    holes = [each for each in chunks if type(each) is Blob and type(each.origin) is _Unreadable]
    spans = sorted({(hole.offset, hole.size) for hole in holes})
    pattern, at = b"", 0
    for start, size in spans:
        pattern += re.escape(model[at:start]) + b"(.{%d})" % size
        at = start + size
    template = b"".join(
        b"%b" if each in holes else payload(each).replace(b"%", b"%%") for each in chunks
    )
    groups = [spans.index((hole.offset, hole.size)) + 1 for hole in holes]
    return _Stencil(re.compile(pattern + re.escape(model[at:]), re.DOTALL), template, groups)
