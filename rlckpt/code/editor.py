"""Edits to one file. They are gathered first, so that each sees the text as it was."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rlckpt.code.file import SourceFile, Span
from rlckpt.code.items import Items, Part

_WIDTH = 88


@dataclass(frozen=True, eq=False)
class _Edit:
    span: Span
    parts: Sequence[Part]


class Editor:
    """New text is given in parts. One that is a Span is the old text there, with its own edits."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self._edits: list[_Edit] = []
        self._lists: dict[ast.AST, Items] = {}
        self._removed: list[ast.stmt] = []

    def replace(self, where: ast.AST | Span, *parts: Part) -> None:
        """Of two edits to one span, the later wraps the earlier."""
        self._edits.append(
            _Edit(where if isinstance(where, Span) else self.file.span(where), parts)
        )

    def insert(self, offset: int, *parts: Part) -> None:
        self.replace(Span(offset, offset), *parts)

    def wrap(self, node: ast.AST, before: str, after: str) -> None:
        self.replace(node, before, self.file.span(node), after)

    def items(self, node: ast.AST) -> Items:
        """The arguments, entries, parameters, bases or imported names of `node`."""
        if node not in self._lists:
            self._lists[node] = Items(self.file, node)
        return self._lists[node]

    def rename(self, node: ast.AST, name: str) -> None:
        """Of a name, attribute, keyword, parameter or function, or of a key in quotes."""
        start, end = self.file.span(node)
        match node:
            case ast.Attribute(attr=old):
                self.replace(Span(end - len(old), end), name)
            case ast.keyword(arg=str(old)) | ast.arg(arg=old):
                self.replace(Span(start, start + len(old)), name)
            case ast.FunctionDef(name=old):
                start = self.file.text.index(old, start + len("def"))
                self.replace(Span(start, start + len(old)), name)
            case ast.Name():
                self.replace(node, name)
            case _:
                self.replace(node, self.literal(name, node))

    def literal(self, value: object, near: ast.AST | None = None) -> str:
        """A plain value as this file would write it there."""
        mark = self.file.quote(near)
        if isinstance(near, ast.Constant) and isinstance(near.value, str):
            mark = self.file.source(near)[-1]
        return repr(value).replace("'", mark) if '"' not in repr(value) else repr(value)

    def prepend(self, block: ast.ClassDef | ast.FunctionDef, *lines: str) -> None:
        """Begin its body with these, after any docstring. A tab in one is a level of indent."""
        file, first = self.file, block.body[0]
        start = file.span(first).start
        outer = file.indent(file.span(block).start)
        indent = file.indent(start) if file.begins_line(start) else f"{outer}    "
        step = indent.removeprefix(outer)
        text = "".join(indent + line.replace("\t", step) + "\n" for line in lines)
        if isinstance(first, ast.FunctionDef):
            decorated = [*first.decorator_list, first][0]
            self.insert(file.line_start(file.span(decorated).start), text, "\n")
        elif not file.begins_line(start):
            self.insert(start, "\n", text, indent)
        elif ast.get_docstring(block) is not None and block.body[1:]:
            self.insert(file.next_line(file.span(first).end), text)
        else:
            self.insert(file.line_start(start), text)

    def remove(self, statement: ast.stmt) -> None:
        self._removed.append(statement)

    def dot(self, attribute: ast.Attribute) -> int:
        return self.file.text.rindex(".", 0, self.file.span(attribute).end)

    def chain(self, call: ast.expr, calls: Sequence[tuple[str, Sequence[Sequence[Part]]]]) -> None:
        """Call more methods on what `call` returns, laid out as its chain is."""
        links = (self.file.parents.get(call), getattr(call, "func", None))
        dots = [self.dot(each) for each in links if isinstance(each, ast.Attribute)]
        dot = next(filter(self.file.begins_line, dots), None)
        indent = self.file.indent(self.file.span(call).end if dot is None else dot)
        lead = ""
        if dot is not None:
            continued = self.file.text[: self.file.line_start(dot)].rstrip().endswith("\\")
            lead = (" \\\n" if continued else "\n") + indent
        parts: list[Part] = [self.file.span(call)]
        for method, arguments in calls:
            parts += [f"{lead}.{method}", *self.bracketed("()", arguments, indent)]
        self.replace(call, *parts)

    def bracketed(self, pair: str, items: Sequence[Sequence[Part]], indent: str) -> list[Part]:
        """On one line if they are short, and else one to a line."""
        texts = [p if isinstance(p, str) else self.file.source(p) for item in items for p in item]
        if len(indent) + sum(map(len, texts)) < _WIDTH - 20 and "\n" not in "".join(texts):
            return [pair[0], *[part for item in items for part in (", ", *item)][1:], pair[1]]
        inner = indent + ("\t" if "\t" in indent else "    ")
        lines: list[Part] = []
        for item in items:
            is_comment = [isinstance(part, str) and part.startswith("#") for part in item]
            indented = (f"{p}{inner}" if c else p for p, c in zip(item, is_comment, strict=True))
            lines += [f"\n{inner}", *indented, ","]
        return [pair[0], *lines, f"\n{indent}{pair[1]}"]

    def unchain(self, call: ast.Call) -> None:
        """Leave out a method that returns its object."""
        assert isinstance(call.func, ast.Attribute)
        parent, start = self.file.parents[call], self.dot(call.func)
        if isinstance(parent, ast.Expr) and not isinstance(call.func.value, ast.Call):
            return self.remove(parent)
        if "#" not in self.file.text[self.file.span(call.func.value).end : start]:
            start = len(self.file.text[:start].rstrip(" \t\r\n\\"))
        return self.replace(Span(start, self.file.span(call).end))

    def texts(self) -> list[str]:
        """The new text of each part of the file."""
        edits = [*self._edits, *map(self._removal, self._removed)]
        edits += [_Edit(*edit) for each in self._lists.values() for edit in each.edits()]
        order = {edit: index for index, edit in enumerate(edits)}

        def rank(edit: _Edit) -> tuple[int, bool, int, int]:
            start, end = edit.span
            return start, start < end, -end, -order[edit] if start < end else order[edit]

        edits.sort(key=rank)
        return [self._render(part, edits, edges=True) for part in self.file.parts]

    def _render(self, span: Span, edits: list[_Edit], edges: bool = False) -> str:
        pieces, position = [], span.start
        for edit in edits:
            start, end = edit.span
            at_edge = start == end and start in span
            if position <= start and end <= span.end and (edges or not at_edge):
                others = [each for each in edits if each is not edit]
                pieces.append(self.file.text[position:start])
                pieces += (
                    part.replace("\n", self.file.newline)
                    if isinstance(part, str)
                    else self._render(part, others)
                    for part in edit.parts
                )
                position = end
        return "".join(pieces) + self.file.text[position : span.end]

    def _removal(self, statement: ast.stmt) -> _Edit:
        file = self.file
        start, end = span = file.span(statement)
        parent = file.parents[statement]
        block = next(b for _, b in ast.iter_fields(parent) if type(b) is list and statement in b)
        is_needed = statement is block[0] and all(each in self._removed for each in block)
        rest = file.text[end : file.next_line(end)]
        if is_needed or not file.begins_line(start) or re.match(r"\s*;", rest):
            return _Edit(span, ["pass"])
        if rest.strip():
            return _Edit(Span(start, end + rest.index("#")), [])
        limit = next(part.end for part in file.parts if end <= part.end)
        return _Edit(Span(file.line_start(start), min(file.next_line(end), limit)), [])
