"""Scripts that take their arguments from a parser, such as that of Ray's examples."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlckpt.code.file import SourceFile
from rlckpt.code.values import Imported, argument, only
from rlckpt.findings import Kind
from rlckpt.releases import Release, algorithm_name, known
from rlckpt.rules.source import AddFlags, FlipFlag
from rlckpt.upgrade.port.keys import literal_of
from rlckpt.upgrade.port.objects import BY_NAME, Instance
from rlckpt.upgrade.port.pins import MODULES
from rlckpt.upgrade.port.work import Work


def port_example_flags(work: Work) -> None:
    def is_of(owner: ast.expr, name: str) -> bool:
        return any(name in each.cls.names for each in only(Instance, work.flow.of(owner)))

    for file, declaration, flags in _declarations(work):
        if is_of(getattr(declaration.func, "value", declaration), "ExampleParser"):
            for release, added in work.route.rules(AddFlags):
                for flag in flags.intersection(added.flags):
                    _let_prevail(work, file, declaration, flag, release, added.why)
    for release, rule in work.route.rules(FlipFlag):
        for file, keyword in work.each(ast.keyword):
            call = file.parents[keyword]
            owner = getattr(getattr(call, "func", None), "value", None)
            if keyword.arg == rule.flag and owner and is_of(owner, "ExampleParser"):
                work.editor(file).items(call).remove(keyword)
                work.say(Kind.CHANGE, file, keyword, f"drop {rule.flag}", release, rule.why)
                if literal_of(keyword.value):
                    work.on_new_stack.add(file)
        reads = [
            (file, node)
            for file, node in work.each(ast.Attribute)
            if node.attr == rule.flag and is_of(node.value, "ExampleArguments")
        ]
        work.on_new_stack.update(file for file, node in reads if _is_required(file, node))
        for file, node in reads:
            if file in work.on_new_stack or work.route.source.base.facts["defaults"].get(MODULES):
                _flip(work, file, node, rule, release)
            else:
                hint = "it now keeps to the old API stack; pass the flag no more"
                work.say(Kind.NOTE, file, node, f"{rule.flag} is refused", release, rule.why, hint)
        work.on_new_stack.update(
            file
            for file, node in work.each(ast.Attribute)
            if node.attr == rule.to and is_of(node.value, "ExampleArguments")
        )


def option_defaults(work: Work) -> Iterator[tuple[SourceFile, ast.Call, str]]:
    """Calls that take an algorithm's name from an option, each with that option's default."""
    algorithms = {name for release in known() for name in release.algorithms}
    defaults = {
        (file, flag.lstrip("-").replace("-", "_")): algorithm_name(default)
        for file, call, flags in _declarations(work)
        for default in work.flow.texts(work.flow.of(argument(call, None, "default")))
        for flag in flags
    }
    for file, call in work.each(ast.Call):
        default = defaults.get((file, getattr(argument(call, 0), "attr", "")))
        if default in algorithms and _ray_names(work, call) & {*BY_NAME, "Tuner", "run"}:
            yield file, call, default


def _ray_names(work: Work, call: ast.Call) -> set[str]:
    paths = (each.path for each in only(Imported, work.flow.of(call.func)))
    return {path.rpartition(".")[2] for path in paths if path.startswith("ray.")}


def _declarations(work: Work) -> Iterator[tuple[SourceFile, ast.Call, frozenset[str]]]:
    for file, call in work.each(ast.Call):
        if getattr(call.func, "attr", "") == "add_argument":
            yield file, call, work.flow.texts(frozenset().union(*map(work.flow.of, call.args)))


def _let_prevail(
    work: Work, file: SourceFile, declaration: ast.Call, flag: str, release: Release, why: str
) -> None:
    """argparse refuses a second declaration, unless the parser is made to take the later one."""
    calls = (call for place, call in work.each(ast.Call) if place is file)
    makers = [call for call in calls if "add_rllib_example_script_args" in _ray_names(work, call)]
    if any("conflict_handler" in file.source(each) for each in makers):
        return
    if len(makers) != 1 or argument(makers[0], 0, "parser"):
        hint = "call set_defaults in place of this"
        work.say(Kind.BLOCKER, file, declaration, f"{flag} is taken", release, why, hint)
        return
    if makers[0] not in work.claimed:
        work.claimed.add(makers[0])
        module = work.imports(file).name_for("argparse", makers[0])
        handler = work.editor(file).literal("resolve", makers[0])
        parser = f"parser={module}.ArgumentParser(conflict_handler={handler})"
        work.editor(file).items(makers[0]).add(parser)
    work.say(Kind.CHANGE, file, declaration, f"let this {flag} prevail", release, why)


def _is_required(file: SourceFile, node: ast.Attribute) -> bool:
    parent = file.parents[node]
    return isinstance(parent, ast.Assert) or isinstance(node.ctx, ast.Store)


def _flip(
    work: Work, file: SourceFile, node: ast.Attribute, rule: FlipFlag, release: Release
) -> None:
    editor, parent = work.editor(file), file.parents[node]
    editor.rename(node, rule.to)
    if isinstance(parent, ast.Assign) and node in parent.targets:
        editor.wrap(parent.value, "not (", ")")
    elif isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not):
        editor.replace(parent, file.span(node))
    elif isinstance(parent, ast.Compare | ast.BinOp):
        editor.wrap(node, "(not ", ")")
    else:
        editor.wrap(node, "not ", "")
    work.say(Kind.CHANGE, file, node, f"{rule.flag} becomes not {rule.to}", release, rule.why)
