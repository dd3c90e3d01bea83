"""What a file imports, and changes to that."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from rlckpt.code.editor import Editor
from rlckpt.code.file import Span


def helper_name(source: str) -> str:
    return re.split(r"[ (:]", source, maxsplit=2)[1]


@dataclass(eq=False)
class Binding:
    """One imported name. Setting `path` or `local` rewrites its import."""

    statement: ast.Import | ast.ImportFrom
    alias: ast.alias
    path: str
    local: str
    """The whole path, after a plain `import a.b`."""
    dropped: bool = False

    @property
    def written(self) -> str:
        name = self.path.rpartition(".")[2] if self.is_from else self.path
        return name if name == self.local else f"{name} as {self.local}"

    @property
    def is_from(self) -> bool:
        return isinstance(self.statement, ast.ImportFrom) and "." in self.path

    @property
    def head(self) -> str:
        return f"from {self.path.rpartition('.')[0]} import" if self.is_from else "import"


class Imports:
    def __init__(self, editor: Editor) -> None:
        self.editor, self.file = editor, editor.file
        self.bindings = [
            Binding(node, alias, _path(node, alias), alias.asname or alias.name)
            for node in self.file.nodes
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level)
            for alias in node.names
        ]
        self._before = {each: (each.head, each.written) for each in self.bindings}
        self.lent: set[Binding] = set()
        """Those that new code has come to use."""
        self._added: dict[str, tuple[str, ast.stmt]] = {}
        self._helpers: dict[str, ast.stmt] = {}

    def is_free(self, name: str, path: str) -> bool:
        """Whether `name` can come to mean `path` here."""
        imported = [each.path for each in self.bindings if each.local == name]
        imported += [each for each, (local, _) in self._added.items() if local == name]
        defined = (
            getattr(node, "id", None) or getattr(node, "arg", None) or getattr(node, "name", None)
            for node in self.file.nodes
            if isinstance(getattr(node, "ctx", None), ast.Store)
            or isinstance(node, ast.arg | ast.FunctionDef | ast.ClassDef)
        )
        return set(imported) <= {path} and name not in defined

    def name_for(self, path: str, node: ast.AST) -> str:
        """What to call `path` at `node`. It is imported if need be."""
        top = [node, *self.file.ancestors(node)][-2]
        assert isinstance(top, ast.stmt)
        for each in self.bindings:
            is_visible = self.file.parents[each.statement] in self.file.ancestors(node)
            if each.path == path and is_visible and each.statement.lineno <= top.end_lineno:  # type: ignore[operator]
                self.lent.add(each)
                return each.local
        name = path.rpartition(".")[2]
        while not self.is_free(name, path):
            name += "_"
        if path not in self._added or top.lineno < self._added[path][1].lineno:
            self._added[path] = name, top
        return name

    def define(self, helper: str, node: ast.AST, replacing: str = "") -> None:
        """Put a definition above the statement at the top that holds `node`.

        It may have the name of the import that it is `replacing`.
        """
        top = [node, *self.file.ancestors(node)][-2]
        if self.is_free(helper_name(helper), replacing) and isinstance(top, ast.stmt):
            self._helpers[helper] = min(top, self._helpers.get(helper, top), key=self.file.span)

    def finish(self) -> None:
        for statement in dict.fromkeys(each.statement for each in self.bindings):
            self._rewrite(
                statement, [each for each in self.bindings if each.statement is statement]
            )
        for path, (local, user) in sorted(self._added.items()):
            module, _, name = path.rpartition(".")
            line = f"from {module} " * bool(module) + f"import {name}"
            line += f" as {local}" * (local != name)
            self.editor.insert(self._place(path, user), f"{line}\n")
        for helper, user in self._helpers.items():
            start = self._above(user)
            top = max(part.start for part in self.file.parts if part.start <= start)
            above = self.file.text[top:start]
            blank = above[len(above.rstrip()) :].count("\n") if above.strip() else 3
            self.editor.insert(start, "\n" * (3 - blank), f"{helper}\n\n")

    def _place(self, path: str, user: ast.stmt) -> int:
        """Among the imports of the same package if there are any, and else before all."""
        earlier = [
            each
            for each in self.bindings
            if each.statement in self.file.tree.body
            and each.statement.lineno < user.lineno
            and not each.path.startswith("__future__")
        ]
        akin = [each for each in earlier if each.path.split(".")[0] == path.split(".")[0]]
        akin = akin or earlier
        if not akin:
            return self._above(user)
        last = akin[0].statement
        if (akin[0].is_from, akin[0].path) > ("." in path, path):
            return self.file.line_start(self.file.span(last).start)
        for each in akin:
            is_apart = each.statement.lineno > (last.end_lineno or 0) + 1
            if is_apart or (each.is_from, each.path) > ("." in path, path):
                break
            last = each.statement
        end = self.file.next_line(self.file.span(last).end)
        is_in_cell = any(part.start < end <= part.end for part in self.file.parts)
        return end if is_in_cell else self.file.line_start(self.file.span(last).start)

    def _above(self, statement: ast.stmt) -> int:
        """Before its decorators and its comments."""
        first = [*getattr(statement, "decorator_list", ()), statement][0]
        start = self.file.line_start(self.file.span(first).start)
        floor = max(part.start for part in self.file.parts if part.start <= start)
        while (above := self.file.line_start(max(start - 1, 0))) > floor:
            if self.file.text[above] != "#":
                break
            start = above
        return start

    def _rewrite(self, statement: ast.Import | ast.ImportFrom, bindings: list[Binding]) -> None:
        if all(self._before[b] == (b.head, b.written) and not b.dropped for b in bindings):
            return None
        groups: dict[str, list[Binding]] = {}
        for each in bindings:
            group = groups.get(each.head, [])
            if not each.dropped and each.written not in [other.written for other in group]:
                groups[each.head] = [*group, each]
        if not groups:
            return self.editor.remove(statement)
        old_head = self._before[bindings[0]][0]
        head = old_head if old_head in groups else next(iter(groups))
        staying = groups.pop(head)
        start = self.file.span(statement).start
        if head != old_head:
            end = self.file.text.rindex("import", start, self.file.span(statement.names[0]).start)
            self.editor.replace(Span(start, end + len("import")), head)
        for each in bindings:
            if each not in staying:
                self.editor.items(statement).remove(each.alias)
            elif each.written != self._before[each][1]:
                self.editor.replace(each.alias, each.written)
        joint = f"\n{self.file.indent(start)}" if self.file.begins_line(start) else "; "
        for head, group in groups.items():
            self.editor.insert(start, f"{head} {', '.join(b.written for b in group)}{joint}")
        return None


def _path(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    return alias.name if isinstance(statement, ast.Import) else f"{statement.module}.{alias.name}"
