"""Imports and dotted names that moved."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from rlckpt.code.file import SourceFile
from rlckpt.code.imports import Binding
from rlckpt.code.values import Imported, Module, only
from rlckpt.findings import Kind
from rlckpt.releases import known
from rlckpt.rules.source import SupplyClass
from rlckpt.upgrade.port.route import Move, way_without
from rlckpt.upgrade.port.work import Work

_NAMED = ("ray", "numpy")


def port_names(work: Work) -> None:
    borrowed: dict[Path, set[str]] = defaultdict(set)
    for path, name in _borrowings(work):
        borrowed[path].add(name)
    for file in work.flow.files.values():
        _Names(work, file, borrowed[file.path]).port()


def _borrowings(work: Work) -> Iterator[tuple[Path, str]]:
    """Each name that a file takes from another of the project, with that other."""
    for _, node in work.each(ast.Attribute):
        yield from ((each.path, node.attr) for each in only(Module, work.flow.of(node.value)))
    for file, statement in work.each(ast.ImportFrom):
        names = {each.name for each in statement.names}
        for module in only(Module, work.flow.of(statement)):
            if "*" in names:
                names = {each.id for each in file.nodes if isinstance(each, ast.Name)}
            yield from ((module.path, name) for name in names)


class _Names:
    def __init__(self, work: Work, file: SourceFile, borrowed: set[str]) -> None:
        self.borrowed = borrowed
        self.work, self.file, self.route = work, file, work.route
        self.editor, self.imports = work.editor(file), work.imports(file)
        self.bindings = [b for b in self.imports.bindings if b.path.split(".")[0] in _NAMED]
        self.for_tune = not any(
            isinstance(value, Imported)
            and value.path.startswith("ray.train.")
            and "Trainer" in value.path
            for node in file.nodes
            if isinstance(node, ast.expr)
            for value in work.flow.of(node)
        )
        self._stars = [each.path for each in self.bindings if each.path.endswith("*")]
        self.kept: Counter[str] = Counter()
        self.replaced: Counter[str] = Counter()
        """With `kept`, how many uses of each imported name still go through it."""

    def port(self) -> None:
        moves = {each: self._move(each.path.removesuffix(".*")) for each in self.bindings}
        renamed = {(b.local, b.path): self._repoint(b, moves[b]) for b in self.bindings}
        for node in self.file.nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                if path := self._path(node):
                    self._use(node, path, renamed)
                elif node not in self.work.objects.default_dicts:
                    self.kept[node.id] += 1
            elif isinstance(node, ast.Constant) and str(node.value).startswith("ray."):
                self._text(node, str(node.value))
        for each in self.bindings:
            self._settle(each, moves[each])

    def _path(self, node: ast.AST) -> str | None:
        paths = {each.path for each in only(Imported, self.work.flow.of(node))}
        named = [path for path in paths if path.split(".")[0] in _NAMED]
        return named[0] if named and len(paths) == 1 else None

    def _move(self, path: str) -> Move | None:
        return self.route.moved(path, self.for_tune)

    def _repoint(self, binding: Binding, move: Move | None) -> str:
        """Returns what its uses are now to be called."""
        old = binding.path
        if move and move.to:
            binding.path = move.to + ".*" * old.endswith(".*")
            self._report(binding.alias, old, move)
            name = binding.path.rpartition(".")[2] if binding.is_from else binding.path
            if not binding.alias.asname and self._may_rename(binding, name):
                binding.local = name
        return binding.local

    def _may_rename(self, binding: Binding, name: str) -> bool:
        is_free = self.imports.is_free(name, binding.path) and not self._is_one_of_several(binding)
        return not binding.is_from or (is_free and not self._is_shared(binding.local))

    def _is_one_of_several(self, binding: Binding) -> bool:
        """Whether its name is also bound to something else, so that no use is its alone."""
        written = [each for each in self.imports.bindings if each.alias.name == binding.alias.name]
        aliased = [each for each in self.imports.bindings if each.alias.asname == binding.local]
        modules = {getattr(each.statement, "module", "") for each in written + aliased}
        stored = (n for n in self.file.nodes if isinstance(getattr(n, "ctx", None), ast.Store))
        return len(modules) > 1 or any(getattr(n, "id", None) == binding.local for n in stored)

    def _has_fallback(self, binding: Binding) -> bool:
        block = self.file.parents[binding.statement]
        return isinstance(block, ast.Try) and binding.statement in block.body

    def _is_shared(self, local: str) -> bool:
        """Whether a string, or another file, knows an imported name as this file's."""
        is_quoted = any(isinstance(n, ast.Constant) and n.value == local for n in self.file.nodes)
        return is_quoted or local in self.borrowed or self.file.path.stem == "__init__"

    def _use(self, root: ast.Name, root_path: str, renamed: dict[tuple[str, str], str]) -> None:
        node, path = max(self._chain(root, root_path), key=lambda each: len(each[1]))
        own = [each for each in self.bindings if (each.alias.asname or each.alias.name) == root.id]
        is_starred = any(root_path == each[:-1] + root.id for each in self._stars) and not own
        if own and (local := renamed.get((root.id, root_path), root.id)) != root.id:
            self.editor.rename(root, local)
        if node in self.work.objects.default_dicts:
            self.replaced[root.id] += 1
            return
        if self._supply(node, path):
            self.replaced[root.id] += 1
            return
        self._doubt_train(node, path)
        move = self._move(path) if node is not root or is_starred else None
        root_move = self._move(root_path)
        reached = ((root_move and root_move.to) or root_path) + path.removeprefix(root_path)
        is_starred &= self.route.knows(root_path)
        if is_starred:
            reached = f"{self.route.target_path(root_path.rpartition('.')[0])}.{root.id}"
        new = move.to if move else path
        if move and new is None:
            self._report(node, path, move)
        elif new and new != reached and (node is not root or is_starred):
            self._respell(node, path, new, reached, root)
            if cause := move or root_move:
                self._report(node, path, Move(new, cause.release, cause.why, cause.breaks))
            return
        self.kept[root.id] += 1

    def _supply(self, node: ast.expr, path: str) -> bool:
        """Whether the script is given a class of its own for one that is gone."""
        for release, rule in self.route.rules(SupplyClass):
            is_meant = path.startswith(f"{rule.package}.") and path.endswith(f".{rule.name}")
            if is_meant and self._may_define(rule, path):
                self.imports.define(rule.source, node, replacing=path)
                self.editor.replace(node, rule.name)
                summary = f"define {rule.name} here"
                self.work.say(Kind.CHANGE, self.file, node, summary, release, rule.why)
                return True
        return False

    def _may_define(self, rule: SupplyClass, path: str) -> bool:
        classes = (each for each in self.file.nodes if isinstance(each, ast.ClassDef))
        is_base = any(self._path(base) == path for each in classes for base in each.bases)
        is_free = self.imports.is_free(rule.name, path) and rule.name not in self.borrowed
        return is_free and (rule.as_base or not is_base)

    def _doubt_train(self, node: ast.expr, path: str) -> None:
        for_tune = None if self.for_tune else self.route.moved(path, True)
        if (
            for_tune
            and for_tune != self._move(path)
            and re.search(r"Tuner|tune\.run", self.file.text)
        ):
            summary, hint = f"{path} may serve Train or Tune", f"for Tune, use {for_tune.to}"
            self.work.say(Kind.NOTE, self.file, node, summary, for_tune.release, for_tune.why, hint)

    def _respell(self, node: ast.expr, old: str, new: str, reached: str, root: ast.Name) -> None:
        module, _, name = new.rpartition(".")
        if isinstance(node, ast.Attribute) and module == reached.rpartition(".")[0]:
            self.editor.rename(node, name)
            self.kept[root.id] += 1
            return
        self.replaced[root.id] += 1
        if isinstance(node, ast.Attribute) and module.count(".") <= 1:
            self.editor.replace(node, f"{self.imports.name_for(module, node)}.{name}")
        else:
            self.editor.replace(node, self.imports.name_for(new, node))

    def _chain(self, node: ast.expr, path: str) -> Iterator[tuple[ast.expr, str]]:
        """Each longer dotted name that is a module, or a name in one."""
        yield node, path
        parent = self.file.parents[node]
        if isinstance(parent, ast.Attribute):
            longer = f"{path}.{parent.attr}"
            for found in self._chain(parent, longer):
                if self.route.knows(found[1]) or self._move(found[1]):
                    yield found

    def _text(self, node: ast.Constant, path: str) -> None:
        if (move := self._move(path)) and move.breaks:
            if move.to:
                self.editor.rename(node, move.to)
            self._report(node, path, move)

    def _settle(self, binding: Binding, move: Move | None) -> None:
        """An import goes with its last use, or if it is gone and was never used."""
        local = (binding.alias.asname or binding.alias.name).partition(".")[0]
        is_gone = move is not None and move.to is None and not self._has_fallback(binding)
        is_spent = self.replaced[local] or is_gone
        is_wanted = self.kept[local] or local == "*" or binding in self.imports.lent
        if is_spent and not is_wanted and local != "ray" and not self._is_shared(local):
            binding.dropped = True
        elif is_gone and local == "ray" and not self._is_named(binding.path):
            binding.path = binding.local = "ray"
        elif move and is_gone:
            return self._report(binding.alias, binding.path, move)
        if move and is_gone:
            summary = f"drop the import of {binding.alias.name}"
            self.work.say(Kind.CHANGE, self.file, binding.alias, summary, move.release, "removed")
        return None

    def _is_named(self, module: str) -> bool:
        paths = filter(None, map(self._path, self.file.nodes))
        moves = (self._move(path) for path in paths if path.startswith(f"{module}."))
        return any(move and move.to is None for move in moves)

    def _removed_algorithm(self, path: str) -> str | None:
        """The one in whose package the name is."""
        package, route = ".".join(path.split(".")[:4]), self.route
        own = (n for n, f in route.source.algorithms.items() if f.path.startswith(f"{package}."))
        return None if route.after.is_module(package) else next(own, None)

    def _report(self, node: ast.AST, path: str, move: Move) -> None:
        say = self.work.say
        if move.to:
            summary = f"{path} becomes {move.to}"
            say(Kind.CHANGE, self.file, node, summary, move.release, move.why, breaks=move.breaks)
            return
        last = max(release for release in known() if release < move.release)
        hint = f"copy it from Ray {last} into your project, or stay on that release"
        if not path.startswith("ray.rllib."):
            hint = f"see what Ray {self.route.target.minor} offers in its place"
        elif algorithm := self._removed_algorithm(path):
            hint = way_without(algorithm)
        hint = self.route.removal_hint([path]) or hint
        say(Kind.BLOCKER, self.file, node, f"{path} is gone", move.release, move.why, hint)
