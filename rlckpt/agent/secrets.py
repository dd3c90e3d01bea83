"""Show a setting without showing the credentials in it."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from rlckpt.formats.values import MASK, show

_SECRET_KEY = re.compile(
    r"token(?![a-z])|secret|passw|passphrase|credential|connection.?string|(hf|api|access).tokens"
    r"|(?<![a-z])(pass|pwd|auth|authorization|cookies?|(api|access|private)?key)(?![a-z])"
)
_NOT_SECRET = re.compile(r"(mask|obs|observation|action|reward|state|metric|agent|group).key$")
"""Keys of a dict, as RLlib's own `action_mask_key` is."""
_SECRET_IN_TEXT = re.compile(
    r"""(://)[^/\s'"]+(?=@)"""
    r"""|((?:token|key|secret|password|sig|signature)=|bearer\ )[^&\s'"]+"""
    r"""|((?:"(?:\w*(?:token|secret|password)|api_?key)":\ ?"|'--(?:token|password|api-key)',\ ')"""
    r""")[^'"]+""",
    re.IGNORECASE,
)
_SIGNS = re.compile(r"://|=|[rR] |\":|'--")
"""Each of those has one, and they are far quicker to look for."""


def is_secret(key: Any) -> bool:
    return isinstance(key, str) and _names_a_secret(key[:200])


@lru_cache(maxsize=4096)
def _names_a_secret(key: str) -> bool:
    # `authToken` has two words, and `tokenizer` is no token.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
    return bool(_SECRET_KEY.search(words)) and not _NOT_SECRET.search(words)


def mask_text(text: str) -> str:
    """Without the credentials of any URL, header, command line or JSON in it."""
    if not _SIGNS.search(text):
        return text
    return _SECRET_IN_TEXT.sub(lambda found: (found[1] or found[2] or found[3]) + MASK, text)


def display(key: str, value: Any, width: int = 200) -> str:
    """The value of the setting `key` as text for a report."""
    if value is None or value is False:  # as most settings are
        return repr(value)
    if value and is_secret(key):
        return MASK
    # Cutting comes last, or it could hide the end of a pattern and leave its secret.
    text = mask_text(show(value, width + 1000, hide=is_secret))
    return text if len(text) <= width else text[: width - 1] + "…"
