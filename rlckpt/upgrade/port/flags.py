"""Scripts that take their arguments from the parser of Ray's examples."""

from __future__ import annotations

import ast

from rlckpt.code.file import SourceFile
from rlckpt.code.values import only
from rlckpt.findings import Kind
from rlckpt.releases import Release
from rlckpt.rules.source import FlipFlag
from rlckpt.upgrade.port.keys import literal_of
from rlckpt.upgrade.port.objects import Instance
from rlckpt.upgrade.port.pins import MODULES
from rlckpt.upgrade.port.work import Work


def port_example_flags(work: Work) -> None:
    def is_of(owner: ast.expr, name: str) -> bool:
        return any(name in each.cls.names for each in only(Instance, work.flow.of(owner)))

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
