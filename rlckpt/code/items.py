"""A list with commas: arguments, entries of a dict, parameters, bases or imported names."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from rlckpt.code.file import SourceFile, Span

Part = str | Span
# Between two nodes there is only punctuation, space and comments.
_MARK = re.compile(r"#[^\r\n]*|\*\*?|[^\s\\]")
_COMMENT = re.compile(r"\s*(?P<comma>,)?\s*#.*\s*")


class Items:
    """Gathers removals and additions, since each decides where the other's commas go."""

    def __init__(self, file: SourceFile, node: ast.AST) -> None:
        self.file, self.node = file, node
        self.spans: dict[ast.AST, Span] = {}
        """By the item's first node: the keyword, the key, the parameter."""
        self.removed: set[ast.AST] = set()
        self._added: list[tuple[ast.AST | None, Sequence[Part]]] = []
        self._lines: dict[ast.AST, Span] = {}
        """Of items that leave with their comments."""
        self._start = self._opening()
        position = self._start
        pairs = sorted(_items(node), key=lambda pair: file.span(pair[0]))
        for first, last in pairs:
            self.spans[first] = span = self._widened(position, file.span(first), file.span(last))
            position = span.end

    def remove(self, item: ast.AST) -> None:
        self.removed.add(item)

    def add(self, *parts: Part, before: ast.AST | None = None) -> None:
        """At the end, unless it is to go before an item."""
        self._added.append((before, parts))

    def take(self, item: ast.AST) -> list[str]:
        """Remove an item with its comments, and return those, each ending its line."""
        self.remove(item)
        text, (start, end) = self.file.text, self.spans[item]
        after = self._after_comma(end)
        rest = text[after : self.file.next_line(after)].strip()
        if not self.file.begins_line(start) or rest[:1] not in ("", "#"):
            return []
        previous = max(
            span.end for span in (Span(0, self._start), *self.spans.values()) if span.end <= start
        )
        first = self.file.next_line(previous)
        comments = [*re.findall(r"#[^\r\n]*", text[first:start]), *filter(None, [rest])]
        if comments:
            self._lines[item] = Span(first, self.file.next_line(after))
        return [f"{each}\n" for each in comments]

    @property
    def keeps_comments(self) -> bool:
        inside = self.file.source(Span(self._start, self.file.span(self.node).end))
        taken = (*self._lines.values(), *(s for i, s in self.spans.items() if i not in self._lines))
        return inside.count("#") > sum(self.file.source(span).count("#") for span in taken)

    @property
    def emptied(self) -> bool:
        return not self._added and self.removed >= self.spans.keys()

    def edits(self) -> Iterator[tuple[Span, Sequence[Part]]]:
        order = list(self.spans)
        kept = [item for item in order if item not in self.removed]
        yield from ((span, []) for span in self._removals(order, kept))
        is_appended = False
        for index, (before, parts) in enumerate(self._added):
            later = (
                [item for item in order[order.index(before) :] if item in kept] if before else []
            )
            if later:
                start = self.spans[later[0]].start
                yield Span(start, start), [*parts, self._separator(later[0])]
            elif kept:
                yield self._appended(kept[-1], parts)
                is_appended = True
            else:
                lead = ", " if index else " " * isinstance(self.node, ast.Lambda)
                yield Span(self._start, self._start), [lead, *parts]
        if is_appended and (rest := self._commented(kept[-1])) and not rest["comma"]:
            yield Span(rest.start(), rest.start()), [","]

    def _commented(self, item: ast.AST) -> re.Match[str] | None:
        """The rest of its line, if that is a comment after which the list may go on."""
        end = self.spans[item].end
        line_end = self.file.next_line(end)
        rest = _COMMENT.fullmatch(self.file.text, end, line_end)
        return rest if line_end <= self.file.span(self.node).end else None

    def _appended(self, last: ast.AST, parts: Sequence[Part]) -> tuple[Span, list[Part]]:
        end = self.spans[last].end
        if rest := self._commented(last):
            indent = self.file.indent(self.spans[last].start)  # The comment stays with its item.
            return Span(rest.end(), rest.end()), [indent, *parts, ",\n"]
        return Span(end, end), [self._separator(last), *parts]

    def _separator(self, item: ast.AST) -> str:
        start = self.spans[item].start
        return f",\n{self.file.indent(start)}" if self.file.begins_line(start) else ", "

    def _removals(self, order: list[ast.AST], kept: list[ast.AST]) -> Iterator[Span]:
        text = self.file.text
        trailing = list(takewhile(self.removed.__contains__, reversed(order)))
        if trailing:
            start = self.spans[kept[-1]].end if kept else self._start
            end = self.spans[order[-1]].end
            if "#" not in text[start : self.file.next_line(end)]:
                yield Span(start, end if kept else self._after_comma(end, space=r"\s*"))
                order = order[: -len(trailing)]
        for item in filter(self.removed.__contains__, order):
            start, end = self.spans[item].start, self._after_comma(self.spans[item].end)
            ends_line = not text[end : self.file.next_line(end)].strip()
            if ends_line and self.file.begins_line(start):
                start, end = self.file.line_start(start), self.file.next_line(end)
            elif ends_line and (not kept or order[order.index(item) - 1] in kept):
                start = len(text[:start].rstrip(" \t"))
            yield self._lines.get(item, Span(start, end))

    def _after_comma(self, offset: int, space: str = "[ \t]*") -> int:
        match = re.compile(rf"(\s*,)?{space}").match(self.file.text, offset)
        return match.end() if match else offset

    def _opening(self) -> int:
        """Where the first item may begin."""
        start = self.file.span(self.node).start
        match self.node:
            case ast.Dict():
                return start + 1
            case ast.Lambda():
                return start + len("lambda")
            case ast.Call(func=func):
                start = self.file.span(func).end
            case ast.Import() | ast.ImportFrom():
                head = re.compile(r"\bimport\b\s*\(?").search(self.file.text, start)
                return head.end() if head else start
        return next(offset for offset, mark in self._marks(start) if mark == "(") + 1

    def _widened(self, position: int, first: Span, last: Span) -> Span:
        """With its stars, and with the parentheses that its nodes leave out."""
        marks = list(takewhile(lambda each: each[0] < first.start, self._marks(position)))
        own = list(takewhile(lambda each: each[1] != ",", reversed(marks)))
        depth = sum(mark == "(" for _, mark in own)
        if first != last:
            inner = takewhile(lambda each: each[0] < last.start, self._marks(first.end))
            depth += sum((mark == "(") - (mark == ")") for _, mark in inner)
        end = last.end
        for (offset, _), _ in zip(self._marks(end), range(depth), strict=False):
            end = offset + 1
        return Span(own[-1][0] if own else first.start, end)

    def _marks(self, start: int) -> Iterator[tuple[int, str]]:
        found = _MARK.finditer(self.file.text, start)
        return ((each.start(), each[0]) for each in found if each[0][0] != "#")


def _items(node: ast.AST) -> list[tuple[ast.AST, ast.AST]]:
    """The first and last node of each."""
    match node:
        case ast.Dict(keys=keys, values=values):
            return [(key or value, value) for key, value in zip(keys, values, strict=True)]
        case ast.Call(args=listed, keywords=named) | ast.ClassDef(bases=listed, keywords=named):
            return [(each, each) for each in (*listed, *named)]
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return [(each, each) for each in names]
        case ast.FunctionDef(args=spec) | ast.Lambda(args=spec):
            return [(each, default or each) for each, default in parameters(spec).items()]
    raise TypeError(node)


def parameters(spec: ast.arguments) -> dict[ast.arg, ast.expr | None]:
    """All of them in order, each with its default."""
    positional = [*spec.posonlyargs, *spec.args]
    defaults = dict(zip(positional[::-1], spec.defaults[::-1], strict=False))
    given = {**defaults, **dict(zip(spec.kwonlyargs, spec.kw_defaults, strict=True))}
    ordered = filter(None, [*positional, spec.vararg, *spec.kwonlyargs, spec.kwarg])
    return {each: given.get(each) for each in ordered}
