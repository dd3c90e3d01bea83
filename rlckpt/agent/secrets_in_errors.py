"""Pass on another program's error without the credentials that it quotes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlckpt.agent.secrets import Place
from rlckpt.agent.secrets_in_code import Speller
from rlckpt.formats.by_value import nearest
from rlckpt.formats.values import MASK, show

_MOST_TEXT = 1_000_000
_SHORTEST = 4
_LOGIN = re.compile(r"(?<=://)[^\s'\"]+(?=@)|(?<=\?)\w+=[^\s'\"]+")


def without_secrets(text: str, configs: Iterable[Mapping[str, Any]]) -> str:
    """With a mask for each text that a report would mask in `configs`, and for its words."""
    hidden = {part for each in _masked_texts(configs) for part in _parts(each)}
    for part in sorted(hidden, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", MASK, text)
    return _LOGIN.sub(MASK, text)


def _parts(text: str) -> list[str]:
    """An error may quote only the password out of a URL or a command line."""
    parts = [text, *re.findall(r"[^\W_]+", text)]
    return [
        part
        for part in parts
        if _SHORTEST <= len(part) < 10_000 and (part is text or not Place.UNKNOWN.shows(part))
    ]


def _masked_texts(configs: Iterable[Mapping[str, Any]]) -> set[str]:
    found: set[str] = set()

    def record(value: Any, place: Place) -> str:
        return show(value, _MOST_TEXT, _Recorder(place, found))

    for config in configs:
        for key, value in config.items():
            place = Place.UNKNOWN.below(key)
            record(value, place)
            for code in nearest([value]):
                if not code.module.startswith("ray."):
                    code.source(speller=Speller(place, record))
    return found


@dataclass(frozen=True)
class _Recorder:
    """Goes through a value as its place would, and keeps the text that is not shown."""

    place: Place
    found: set[str]

    def spell(self, text: str | bytes | bytearray) -> str:
        if not self.place.shows(text):
            self.found.add(text if isinstance(text, str) else text.decode(errors="replace"))
        return MASK

    def below(self, key: Any) -> _Recorder:
        return replace(self, place=self.place.below(key))

    def among(self, items: Iterable[Any]) -> _Recorder:
        return replace(self, place=self.place.among(items))

    def of_keys(self) -> _Recorder:
        return replace(self, place=self.place.of_keys())
