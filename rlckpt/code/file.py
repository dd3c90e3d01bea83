"""One source file: its text, its tree, and where each node stands."""

from __future__ import annotations

import ast
import io
import re
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from rlckpt.code import notebook

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_LINE_END = re.compile(r"\r\n|\r|\n")


class Span(NamedTuple):
    start: int
    end: int


class UnreadableError(Exception):
    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


class SourceFile:
    """A notebook's text is its code cells, one after another."""

    def __init__(self, path: Path, raw: bytes) -> None:
        self.path, self.raw = path, raw
        self.cells: dict[notebook.Cell, Span] = {}
        self.unparsed: list[notebook.Cell] = []
        try:
            self.encoding = tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
            self.text = self._document = self._python = raw.decode(self.encoding)
            if path.suffix == ".ipynb":
                self._read_cells()
            self.tree = parse(self._python)
        except SyntaxError as error:
            raise UnreadableError(error.msg, error.lineno or 1) from error
        except (ValueError, RecursionError, MemoryError) as error:
            raise UnreadableError(str(error) or "it is nested too deeply") from error
        first = _LINE_END.search(self.text)
        self.newline = first[0] if first else "\n"
        self._starts = [0, *(each.end() for each in _LINE_END.finditer(self.text))]

    def _read_cells(self) -> None:
        cells = notebook.code_cells(self._document)
        starts = accumulate((len(cell.text) + 1 for cell in cells), initial=0)
        self.cells = {
            cell: Span(start, start + len(cell.text))
            for cell, start in zip(cells, starts, strict=False)
        }
        self.text = "".join(f"{cell.text}\n" for cell in cells)
        self._python = "".join(f"{self._cell_as_python(cell)}\n" for cell in cells)

    def _cell_as_python(self, cell: notebook.Cell) -> str:
        for text in (cell.text, notebook.as_python(cell.text)):
            if parses(text):
                return text
        self.unparsed.append(cell)
        return notebook.blank(cell.text)

    def encoded(self, texts: list[str]) -> bytes:
        """The file's bytes, given a new text for each of its `parts`."""
        if not self.cells:
            return "".join(texts).encode(self.encoding) if texts else self.raw
        pairs = zip(self.cells, texts, strict=True)
        changed = {cell: text for cell, text in pairs if text != cell.text}
        return notebook.with_cells(self._document, changed).encode(self.encoding)

    @property
    def parts(self) -> list[Span]:
        is_notebook = self.path.suffix == ".ipynb"
        return list(self.cells.values()) if is_notebook else [Span(0, len(self.text))]

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt))

    def span(self, node: Any) -> Span:
        start = self._offset(node.lineno, node.col_offset)
        return Span(start, self._offset(node.end_lineno, node.end_col_offset))

    def _offset(self, line: int, column: int) -> int:
        """`ast` counts columns in bytes of UTF-8."""
        start = self._starts[min(line, len(self._starts)) - 1]
        head = self._python[start : start + column]
        return start + (column if head.isascii() else len(head.encode()[:column].decode()))

    def source(self, where: ast.AST | Span) -> str:
        start, end = where if isinstance(where, Span) else self.span(where)
        return self.text[start:end]

    def line_start(self, offset: int) -> int:
        return self._starts[bisect_right(self._starts, offset) - 1]

    def next_line(self, offset: int) -> int:
        index = bisect_right(self._starts, offset)
        return self._starts[index] if index < len(self._starts) else len(self.text)

    def begins_line(self, offset: int) -> bool:
        return not self.text[self.line_start(offset) : offset].strip()

    def indent(self, offset: int) -> str:
        line = self.text[self.line_start(offset) : self.next_line(offset)]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def position(self, offset: int) -> tuple[int | None, int]:
        """The number of the cell, if it has cells, and of the line in that."""
        line = bisect_right(self._starts, offset)
        for cell, span in self.cells.items():
            if offset <= span.end:
                return cell.number, line - bisect_right(self._starts, span.start) + 1
        return None, line

    def quote(self, near: ast.AST | None = None) -> str:
        """The mark that a new string takes: that of the file, unless an f-string forbids it."""
        around = [each for each in self.ancestors(near or self.tree) if type(each) is ast.JoinedStr]
        if around:
            return "'" if self.source(around[-1]).endswith('"') else '"'
        return "'" if self.text.count("'") > self.text.count('"') else '"'


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as a bad escape, which is not ours to report.
        return ast.parse(text)


def parses(text: str) -> bool:
    try:
        parse(text)
    except (SyntaxError, ValueError):
        return False
    return True
