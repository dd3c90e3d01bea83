"""A file before and after its edits."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from difflib import SequenceMatcher, unified_diff
from pathlib import Path

from rlckpt.code.file import SourceFile
from rlckpt.errors import RlckptError


def diff(old: SourceFile, new: SourceFile, name: str) -> str:
    """A unified diff. That of a notebook compares its cells."""
    lines: list[str] = []
    cells = [f" cell {cell.number}" for cell in old.cells] or [""]
    for cell, before, after in zip(cells, old.parts, new.parts, strict=True):
        texts = _lines(old.source(before)), _lines(new.source(after))
        lines += unified_diff(*texts, f"a/{name}{cell}", f"b/{name}{cell}")
    unended = "\n" if old.cells else "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)


def new_lines(old: SourceFile, new: SourceFile) -> dict[tuple[int | None, int], int]:
    """By cell and line, where each line of the old text now is."""
    found = {}
    cells: list[int | None] = [*(cell.number for cell in old.cells)] or [None]
    for cell, before, after in zip(cells, old.parts, new.parts, strict=True):
        texts = _lines(old.source(before)), _lines(new.source(after))
        for _, start, end, first, last in SequenceMatcher(None, *texts, False).get_opcodes():
            for line in range(start, end):
                found[cell, line + 1] = max(min(first + line - start, last - 1), first) + 1
    return found


def write(old: SourceFile, new: SourceFile) -> None:
    """The file is replaced whole, through any link, and keeps its permissions."""
    path = old.path.resolve()
    handle, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as staged:
            staged.write(new.raw)
            staged.flush()
            os.fsync(staged.fileno())
        shutil.copymode(path, name)
        if path.read_bytes() != old.raw:
            raise RlckptError(f"{old.path} changed while it was ported", hint="run port again")
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)


def _lines(text: str) -> list[str]:
    return re.findall(r".*\n|.+", text)
