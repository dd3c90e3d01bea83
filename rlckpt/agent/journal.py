"""What has been done to a checkpoint, and the words in which a rule reports it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from rlckpt.agent.layouts.configs import MULTI_AGENT, is_config
from rlckpt.agent.secrets import display
from rlckpt.findings import Edit, Finding, Kind, shared_finding
from rlckpt.formats.graph import ATOMS, Global

ABSENT: Any = object()
"""In the place of a value that is not there."""
PLAIN = ATOMS | {type(ABSENT)}
SETTINGS = "settings"
RECORDED_WIDTH = 10_000
"""How much of a setting's value the migration record keeps."""


class Journal:
    """Shared by a checkpoint's files, which write each edit into it."""

    def __init__(self) -> None:
        self.edits: list[tuple[str, Edit]] = []
        """Those that no finding has claimed yet, each with its file."""
        self.rearranged: set[str] = set()
        """The files in which a copy of the config may have come or gone."""
        self.names: set[str] = set()
        """Each dotted name that the files hold, or once held."""
        self._text = ""
        self._joined = 0

    def mentions(self, text: str) -> bool:
        """False only if no dotted name has `text` in it."""
        if self._joined != len(self.names):
            self._text, self._joined = " ".join(self.names), len(self.names)
        return text in self._text

    def write_name(self, file: str, subject: str, old: str | None, new: str | None) -> None:
        """A file, a key or a dotted name has come, gone or changed."""
        self.edits.append((file, _shared_edit(subject, old or new, old, new)))


def edit(subject: str, key: str, old: Any, new: Any) -> Edit:
    return _shared_edit(subject, key, _text(subject, key, old), _text(subject, key, new))


# The same edit is made to each copy of the config, and to each checkpoint of a store.
plain_edit = lru_cache(maxsize=8192, typed=True)(edit)
_shared_edit = lru_cache(maxsize=8192)(Edit)


def _text(subject: str, key: str, value: Any) -> str | None:
    """A setting is kept whole. Other structures can be as large as the checkpoint."""
    if value is ABSENT:
        return None
    if type(value) is dict and (is_config(value) or key == MULTI_AGENT):
        return "…"
    if subject == SETTINGS or type(value) in ATOMS or type(value) is Global:
        return display(key, value, RECORDED_WIDTH)
    return "…"


def _reporter(kind: Kind) -> Callable[..., Finding]:
    def report(
        summary: str,
        *places: str,
        name: str = "",
        why: str = "",
        old: Any = ABSENT,
        new: Any = ABSENT,
        hint: str | None = None,
    ) -> Finding:
        """`name` and `why` default to the rule's; `places`, `old` and `new` to its edits'."""
        old = None if old is ABSENT else display(name, old, RECORDED_WIDTH)
        new = None if new is ABSENT else display(name, new, RECORDED_WIDTH)
        return shared_finding(kind, summary, name, why, places, old, new, hint)

    return report


blocker = _reporter(Kind.BLOCKER)
loss = _reporter(Kind.LOSS)
change = _reporter(Kind.CHANGE)
tidy = _reporter(Kind.TIDY)
note = _reporter(Kind.NOTE)
