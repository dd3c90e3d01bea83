"""The code cells of a Jupyter notebook, read and replaced without touching the rest of its JSON."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

_SOURCE = re.compile(r'"source"\s*:\s*')
_MAGIC = re.compile(r"^([ \t]*)((?:[\w, ]+= *)?[%!][A-Za-z%!./].*|\?.*|[\w.]+\?\??)$", re.MULTILINE)
_WRITES_PYTHON = re.compile(r"%%(write)?file .*\.py\b")
_TIMED = re.compile(r"%%?(time|timeit|capture|prun)\b")
"""The magics whose argument is Python."""


@dataclass(frozen=True)
class Cell:
    number: int
    """From 1, counting cells of every kind."""
    text: str
    start: int
    end: int
    """With `start`, where its source stands in the JSON."""


def code_cells(document: str) -> list[Cell]:
    """Raises ValueError for what is no notebook."""
    found, position = [], 0
    try:
        for number, cell in enumerate(json.loads(document)["cells"], 1):
            start, position = _locate(document, cell["source"], position)
            if cell["cell_type"] == "code":
                found.append(Cell(number, "".join(cell["source"]), start, position))
    except (KeyError, TypeError) as error:
        raise ValueError("it is not a notebook of format 4") from error
    return found


def _locate(document: str, source: object, position: int) -> tuple[int, int]:
    for match in _SOURCE.finditer(document, position):
        value, end = json.JSONDecoder().raw_decode(document, match.end())
        if value == source:
            return match.end(), end
    raise KeyError("source")


def as_python(cell: str) -> str:
    """The same length of text, with what only IPython understands blanked out."""
    if cell.startswith("%%") and not (_TIMED.match(cell) or _WRITES_PYTHON.match(cell)):
        return blank(cell)

    def masked(line: re.Match[str]) -> str:
        indent, magic = line.groups()
        if (timed := _TIMED.match(magic)) and magic[1] != "%" and magic[timed.end() :][1:2] != "-":
            return indent + "0;".ljust(timed.end()) + magic[timed.end() :]
        return indent + "0".ljust(len(magic))

    return _MAGIC.sub(masked, cell)


def blank(text: str) -> str:
    return re.sub(r"[^\r\n]", " ", text)


def with_cells(document: str, texts: dict[Cell, str]) -> str:
    for cell in sorted(texts, key=lambda cell: -cell.start):
        old = document[cell.start : cell.end]
        new = _like(old, texts[cell], escaped=document.isascii())
        document = document[: cell.start] + new + document[cell.end :]
    return document


def _like(old: str, text: str, escaped: bool) -> str:
    """`text` as JSON, laid out as `old` is."""
    if not (layout := re.fullmatch(r"\[(\s*).*?(\s*)\]", old, re.DOTALL)):
        return json.dumps(text, ensure_ascii=escaped)
    lines = (json.dumps(line, ensure_ascii=escaped) for line in re.findall(r".*\n|.+", text))
    return f"[{layout[1]}{(',' + (layout[1] or ' ')).join(lines)}{layout[2]}]"
