"""The Ray that a project's own files pin."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_FILES = (
    *("requirements*.txt", "requirements/*.txt", "constraints*.txt", "pyproject.toml", "setup.py"),
    *("setup.cfg", "environment*.y*ml", "Pipfile", "uv.lock", "poetry.lock"),
)
_PIN = re.compile(
    r"""^[^#\n]*?(?<![\w.-])ray(?:-rllib|-all|-tune)?
        (?: \s*(?:\[[^]]*\])?\s*(?:==|~=|=)\s*(?:\{[^}]*?version\s*=\s*)?["']?[=^~]*
          | "\s+version\s*=\s*" )
        (\d+\.\d+(?:\.\d+)?)""",
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Pin:
    version: str
    file: Path
    line: int


def pins(folder: Path) -> list[Pin]:
    """Those of the nearest folder that has any, up to the top of the repository."""
    for each in (folder, *folder.parents):
        if found := list(_pins_in(each)):
            return found
        if (each / ".git").exists() or each == Path.cwd():
            break
    return []


def _pins_in(folder: Path) -> Iterator[Pin]:
    for file in (file for pattern in _FILES for file in sorted(folder.glob(pattern))):
        raw = file.read_bytes() if file.is_file() else b""
        # PowerShell's `pip freeze > requirements.txt` writes UTF-16.
        text = raw.decode("utf-16" if raw[:2] == b"\xff\xfe" else "utf-8-sig", errors="replace")
        for match in _PIN.finditer(text):
            yield Pin(match[1], file, text.count("\n", 0, match.start(1)) + 1)
