"""Show a setting without the credentials in it.

No list of patterns finds every secret, so text is masked unless it is plainly harmless. That
depends on the text, and on the place where it stands. Numbers and booleans are never masked.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import Any

from rlckpt.agent.secrets_words import COMMON_WORDS, NAMING_WORDS, SUFFIXES
from rlckpt.formats.values import MASK, show

_LONGEST = 300
_SECRET_KEY = re.compile(
    r"token(?!i[sz]er)|secret|passw(or)?d?|passphrase|credential|connection.?string|signature|webhook"
    r"|(?<![a-z])(pass|pwd?|pin|otp|salt|creds?|o?auth|authori[sz]ation|authentication|bearer|jwt"
    r"|login|dsn|cookies?|(api|access|private)?keys?)(?![a-z])"
)
_KEY_OF_A_DICT = re.compile(
    r"(mask|obs|observations?|actions?|rewards?|state|metrics?|agent|group|info).keys?$"
    r"|^model_keys$"
)
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
_PLACEHOLDER = re.compile(r"\{\w{0,20}\}|%[sd]")
_NAME = re.compile(r"(?:[\w.]+:(?=[\w/.-]+-v\d+$))?[\w./-]+(?: \w[\w.-]*){0,3}(?::\d{1,2})?")
_VERSION = re.compile(r"\d{1,2}(\.\d{1,2}){1,2}(\.dev\d)?")
_PATH = re.compile(
    r"(~?/|\.\.?/|[A-Za-z]:[/\\]|(s3|gs|file|local|hdfs)://)[\w./\\&*-]*"
    r"|[\w./\\&*-]+\.(csv|json|jsonl|ya?ml|toml|xml|txt|np[yz]|pkl|pth?|h5|parquet|urdf|png|py)"
)
_LOCAL_PATH = re.compile(r"(~|/(home|Users|root|tmp|mnt|data|opt|scratch)|[A-Za-z]:)[/\\]")
_SERVER = re.compile(r"([a-z][a-z\d+]{1,20}://)(?:([\w.-]+)(:\d{1,5})?(?=[/?][^@]*$|$))?")


class Place(Enum):
    """Where text stands, as far as the keys above it tell."""

    SECRET = "under a key such as `token`, where nothing is shown"
    UNKNOWN = "where only common words, versions and paths are shown"
    NAME = "under a key such as `env` or `layout`, where names are shown too"

    def below(self, key: Any) -> Place:
        """The place of the value that `key` holds here."""
        if self is Place.SECRET or not isinstance(key, str):
            return self
        return _place_of(key[-_LONGEST:])

    def among(self, items: Iterable[Any]) -> Place:
        """The place of a list's items. In a command line or a header, one item names the next."""
        labels = (item for item in items if isinstance(item, str))
        return Place.SECRET if any(map(_labels_a_secret, labels)) else self

    def of_keys(self) -> Place:
        return self if self is Place.SECRET else Place.NAME

    def shows(self, text: str | bytes | bytearray) -> bool:
        if not text:
            return True
        return isinstance(text, str) and len(text) <= _LONGEST and _is_harmless(text, self)

    def spell(self, text: str | bytes | bytearray) -> str:
        """As Python would print it, or else masked. Of a URL, the server is left."""
        if self.shows(text):
            return repr(text)
        url = self is not Place.SECRET and isinstance(text, str) and _SERVER.match(text)
        if not url:
            return MASK
        return repr(f"{url[0]}/{MASK}" if url[2] and _reads_as_words(url[2]) else url[1] + MASK)


def display(key: str, value: Any, width: int = 200) -> str:
    """The value of the setting `key` as text for a report.

    The key may be dotted. It is empty for what is no setting, such as a file's name.
    """
    if value is None or type(value) is bool:  # as most settings are
        return repr(value)
    return show(value, width, Place.UNKNOWN.below(key) if key else Place.NAME)


def display_name(text: str) -> str:
    """The name of an environment, a policy or a model, without quotes."""
    return text if Place.NAME.shows(text) else Place.NAME.spell(text).strip("'")


def is_secret(key: Any) -> bool:
    """Whether the key itself says that it holds a credential."""
    return Place.UNKNOWN.below(key) is Place.SECRET


@lru_cache(maxsize=4096)
def _place_of(key: str) -> Place:
    words = _words(key)
    joined = "_".join(words)
    if _KEY_OF_A_DICT.search(joined):
        joined, words = joined.rpartition("_")[0], ["name"]
    if _SECRET_KEY.search(joined):
        return Place.SECRET
    last = next((word for word in reversed(words) if word not in SUFFIXES), "")
    return Place.NAME if _is_among(last, NAMING_WORDS) else Place.UNKNOWN


@lru_cache(maxsize=4096)
def _is_harmless(text: str, place: Place) -> bool:
    if place is Place.SECRET:
        return False
    if (len(text) <= 3 and text.isprintable()) or _VERSION.fullmatch(text):
        return True
    if url := _SERVER.fullmatch(text.removesuffix("/")):
        return bool(url[2]) and _reads_as_words(url[2])
    if _PATH.fullmatch(text):
        return bool(_LOCAL_PATH.match(text)) or _reads_as_words(text)
    text = _PLACEHOLDER.sub("_", text)
    if not (_NAME.fullmatch(text) and _reads_as_words(text)) or (" " in text and is_secret(text)):
        return False
    if place is Place.NAME or text.startswith("ray."):
        return True
    return all(_is_among(word, COMMON_WORDS) or len(word) == 1 for word in _words(text))


def _reads_as_words(text: str) -> bool:
    """A generated key changes case, or between letters and digits, far more often than a name."""
    for run in re.findall(r"[^\W_]+", text):
        pieces = _PIECE.findall(run)
        if len(pieces) > 4 and len(run) < 3 * len(pieces):
            return False
        if any(len(piece) > (8 if piece.isdigit() else 20) for piece in pieces):
            return False
    return not re.search(r"[\da-f]{4}-[\da-f]{12}|(?=\d*[a-f]+\d)[\da-f]{12}", text, re.IGNORECASE)


def _labels_a_secret(text: str) -> bool:
    is_option = text.startswith("-") and text.lstrip("-")[:1].isalpha()
    return is_option or bool(_SECRET_KEY.fullmatch(text[:40].lower().replace("_", "")))


def _words(text: str) -> list[str]:
    return [piece.lower() for piece in _PIECE.findall(text) if not piece.isdigit()]


def _is_among(word: str, words: frozenset[str]) -> bool:
    return word in words or word.removesuffix("s") in words
