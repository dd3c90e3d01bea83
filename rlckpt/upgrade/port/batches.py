"""Tuples that Ray passes to an override, and that have gained a first element."""

from __future__ import annotations

import ast

from rlckpt.code.file import SourceFile
from rlckpt.code.values import only
from rlckpt.findings import Kind
from rlckpt.rules.source import LengthenTuples
from rlckpt.upgrade.port.keys import literal_of
from rlckpt.upgrade.port.objects import AgentBatch
from rlckpt.upgrade.port.work import Work


def port_agent_batches(work: Work) -> None:
    """Code that unpacks two elements was written for pairs."""
    for release, rule in work.route.rules(LengthenTuples):
        for file, node in work.each(ast.Tuple):
            if len(node.elts) == 2 and _is_unpacked(work, file, node, rule):
                work.editor(file).insert(file.span(node.elts[0]).start, "*_, ")
                work.say(Kind.CHANGE, file, node, "unpack the last two", release, rule.why)
        for file, item in work.each(ast.Subscript):
            if literal_of(item.slice) in (0, 1) and _is_one(work, item.value, rule):
                summary = "this may be another element now"
                hint = "count from the end: [-2] is the policy, and [-1] the batch"
                work.say(Kind.NOTE, file, item, summary, release, rule.why, hint)


def _is_one(work: Work, node: ast.expr, rule: LengthenTuples) -> bool:
    return any(each.parameter in rule.parameters for each in only(AgentBatch, work.flow.of(node)))


def _is_unpacked(work: Work, file: SourceFile, target: ast.Tuple, rule: LengthenTuples) -> bool:
    if type(target.ctx) is not ast.Store or any(type(e) is ast.Starred for e in target.elts):
        return False
    return _is_one(work, target, rule)
