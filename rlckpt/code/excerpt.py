"""One call out of a script, with the statements that it needs in order to run alone."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from rlckpt.code.file import FunctionNode, SourceFile

_Definition = ast.FunctionDef | ast.ClassDef
_Import = ast.Import | ast.ImportFrom
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class InseparableError(Exception):
    """The call needs a value that only running the script gives."""


def excerpt(file: SourceFile, call: ast.Call, starting: Collection[str]) -> str:
    """As the source of a module. Nothing is taken that calls a function named in `starting`."""
    needed: list[ast.stmt | ast.expr] = [call, *filter(_prepares_imports, file.tree.body)]
    bound: dict[str, list[ast.AST]] = {}
    for each in needed:
        for name in sorted(_free_names(each)):
            binders = _binders(file, each, name)
            if bound.setdefault(name, binders) != binders:
                raise InseparableError(f"{name} has two meanings")
            found = _statements(file, name, binders, starting)
            needed += [statement for statement in found if statement not in needed]
    # The top of the file has run by the time that a function is called.
    needed.sort(key=lambda node: (len(_scopes(file, node)), node.lineno, node.col_offset))
    return "".join(f"{ast.unparse(each)}\n" for each in needed)


def constant(file: SourceFile, node: ast.expr) -> object:
    """A literal's value, also by way of a name that is assigned once."""
    if isinstance(node, ast.Name) and len(binders := _binders(file, node, node.id)) == 1:
        node = getattr(file.parents[binders[0]], "value", node)
    return node.value if isinstance(node, ast.Constant) else None


def _prepares_imports(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or statement.names[0].name == "*"
    return isinstance(statement, ast.Expr) and ast.unparse(statement).startswith("sys.path.")


def _statements(
    file: SourceFile, name: str, binders: list[ast.AST], starting: Collection[str]
) -> list[ast.stmt]:
    """Those that give a name its value. A builtin has none."""
    found = [each if isinstance(each, _Definition) else file.parents[each] for each in binders]
    if all(isinstance(each, _Import) for each in found):
        return [each for each in found[:1] if isinstance(each, ast.stmt)]
    while isinstance(found[0], ast.Tuple):
        found[0] = file.parents[found[0]]
    match found:
        case [ast.FunctionDef() | ast.ClassDef() as definition]:
            return [definition]
        case [ast.Assign() | ast.AnnAssign() as assignment]:
            calls = (each.func for each in ast.walk(assignment) if isinstance(each, ast.Call))
            called = {ast.unparse(each).rpartition(".")[2] for each in calls}
            if called.isdisjoint(starting) and not _is_altered(file, name, binders):
                return [assignment]
    raise InseparableError(f"{name} gets its value as the script runs")


def _is_altered(file: SourceFile, name: str, binders: list[ast.AST]) -> bool:
    """As by `name[key] = value`, `name.update(...)`, or a function that declares it global."""
    for node in file.nodes:
        if isinstance(node, ast.Global | ast.Nonlocal) and name in node.names:
            return True
        if isinstance(node, ast.Name) and node.id == name:
            part: ast.AST = node
            while getattr(outer := file.parents[part], "value", None) is part and isinstance(
                outer, ast.Attribute | ast.Subscript
            ):
                part = outer
            is_called = getattr(outer, "func", None) is part
            is_statement = is_called and isinstance(file.parents[outer], ast.Expr)
            is_written = is_statement or isinstance(getattr(part, "ctx", None), ast.Store)
            if part is not node and is_written and _binders(file, node, name) == binders:
                return True
    return False


def _scopes(file: SourceFile, node: ast.AST) -> list[ast.AST]:
    return [each for each in file.ancestors(node) if isinstance(each, FunctionNode | ast.Module)]


def _binders(file: SourceFile, reader: ast.AST, name: str) -> list[ast.AST]:
    """What binds it in the nearest scope around `reader` that does."""
    by_scope = (
        [node for node in _own_nodes(scope) if _bound_name(node) == name]
        for scope in _scopes(file, reader)
    )
    return sorted(next(filter(None, by_scope), []), key=lambda node: getattr(node, "lineno", 0))


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Those that are in no scope within it."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, FunctionNode | ast.ClassDef | _Comprehension):
            yield from _own_nodes(node)


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.alias(name=name, asname=local):
            return local or name.partition(".")[0]
    return None


def _free_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    read = set[str]().union(*map(_free_names, ast.iter_child_nodes(node)))
    if not isinstance(node, FunctionNode | _Comprehension):
        return read
    # A default such as `size=size` is read outside.
    defaults = [] if isinstance(node, _Comprehension) else node.args.defaults
    own = set(map(_bound_name, _own_nodes(node)))
    return set[str]().union(read - own, *map(_free_names, defaults))
