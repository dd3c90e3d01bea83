"""Show a setting without showing the credentials in it."""

from __future__ import annotations

import re
from typing import Any

from rlckpt.formats.values import MASK, show

_SECRET_KEY = re.compile(
    r"(?<![a-z])(token|secret|passw(or)?d|passphrase|pwd|credentials?|auth(orization)?|cookie)(?![a-z])"
    r"|(api|access|private|secret|account|license|wandb).?key|connection.?string"
)
_SECRET_IN_TEXT = re.compile(
    r"(?<=://)[^/\s'@]+(?=@)|(?:(?<=token=)|(?<=key=)|(?<=password=)|(?<=signature=))[^&\s']+", re.I
)


def is_secret(key: Any) -> bool:
    # `authToken` has two words, and `tokenizer` is no token.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key[:200]).lower() if isinstance(key, str) else ""
    return bool(_SECRET_KEY.search(words))


def mask_text(text: str) -> str:
    """Without the credentials of any URL in it."""
    return _SECRET_IN_TEXT.sub(MASK, text)


def display(key: str, value: Any, width: int = 200) -> str:
    """The value of the setting `key` as text for a report."""
    if is_secret(key) and value:
        return MASK
    # Cutting comes last, or it could hide the end of a pattern and leave its secret.
    text = mask_text(show(value, width + 1000, hide=is_secret))
    return text if len(text) <= width else text[: width - 1] + "…"
