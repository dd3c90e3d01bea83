"""Attributes and methods of Ray's objects."""

from __future__ import annotations

import ast
import fnmatch
import re

from rlckpt.code.file import SourceFile
from rlckpt.code.values import only
from rlckpt.findings import Kind
from rlckpt.releases import Release
from rlckpt.rules.source import RenameMember, Review
from rlckpt.upgrade.port.objects import Member
from rlckpt.upgrade.port.route import RayClass, Route
from rlckpt.upgrade.port.work import Work

Cause = tuple[Release, str]


def renames(route: Route, cls: RayClass, name: str) -> list[tuple[Release, RenameMember]]:
    """The rules for a member. One from before the source counts while the old name lingers."""
    lingers = bool(cls.before and route.before.has_member(cls.before, name))
    return [
        (release, rule)
        for release, rule in route.rules(RenameMember, earlier_too=lingers)
        if rule.member.split(".")[1].removesuffix("()") == name
        and fnmatch.filter(cls.names, rule.member.split(".")[0])
    ]


def renamed_member(route: Route, cls: RayClass, name: str) -> tuple[str, Cause | None]:
    """Its name on the target."""
    cause = None
    for _ in route.hops[:3]:
        plain = [each for each in renames(route, cls, name) if each[1].member.endswith(f".{name}")]
        for release, rule in plain[:1]:
            name, cause = rule.to, (release, rule.why)
    return name, cause


def port_members(work: Work) -> None:
    for file, node in work.each(ast.Attribute):
        if node in work.claimed and isinstance(file.parents[node], ast.Call):
            continue
        if node.attr.startswith("__") or work.flow.own_attribute(
            work.flow.of(node.value), node.attr
        ):
            continue
        owners = {each.owner.cls for each in only(Member, _members(work, node))}
        for cls in sorted(owners, key=lambda each: sorted(each.names)):
            _review(work, file, node, cls)
            if _rename(work, file, node, cls):
                break
        else:
            _report_gone(work, file, node, owners)
        if not work.flow.of(node.value):
            _doubt(work, file, node)


def _members(work: Work, node: ast.Attribute) -> list[Member]:
    """Also of one that is assigned to."""
    found = work.flow.attribute(work.flow.of(node.value), node.attr)
    return [each for each in only(Member, found) if each.name == node.attr]


def _rename(work: Work, file: SourceFile, node: ast.Attribute, cls: RayClass) -> bool:
    editor = work.editor(file)
    for release, rule in renames(work.route, cls, node.attr):
        written = rule.member.split(".", 1)[1]
        whole: ast.AST = node
        while len(ast.unparse(whole)) < len(f"{ast.unparse(node.value)}.{written}"):
            whole = file.parents[whole]
            if not isinstance(whole, ast.Attribute | ast.Call):
                break
        if not ast.unparse(whole).endswith(f".{written}"):
            continue
        new = rule.to if whole is not node else renamed_member(work.route, cls, node.attr)[0]
        start = file.span(node).end - len(node.attr)
        editor.replace(file.span(whole)._replace(start=start), new)
        breaks = not (cls.after and work.route.after.has_member(cls.after, node.attr))
        summary = f"{written} becomes {new}"
        work.say(Kind.CHANGE, file, node, summary, release, rule.why, breaks=breaks)
        return True
    return False


def _report_gone(work: Work, file: SourceFile, node: ast.Attribute, owners: set[RayClass]) -> None:
    route, name = work.route, node.attr
    known = [cls for cls in owners if cls.before and cls.after]
    had = [cls for cls in known if route.before.has_member(cls.before or "", name)]
    has = any(route.after.has_member(cls.after or "", name) for cls in known)
    is_own = any(not isinstance(each, Member) for each in work.flow.of(node))
    if had and not has and not is_own and node not in work.claimed and type(node.ctx) is ast.Load:
        path = had[0].after or ""
        release = route.last_change(
            had[0].paths, lambda interface, cls: interface.has_member(cls, name)
        )
        hint = route.removal_hint(had[0].names, name) or f"see what {path} offers in its place"
        summary = f"{path.rpartition('.')[2]}.{name} is gone"
        work.say(Kind.BLOCKER, file, node, summary, release, "removed", hint)


def _review(work: Work, file: SourceFile, node: ast.Attribute, cls: RayClass) -> None:
    stacks = work.stacks_of(file)
    for release, rule in work.route.rules(Review):
        owner, _, name = rule.subject.partition(".")
        if name != node.attr or not re.search(rule.matching, ast.unparse(file.statement(node))):
            continue
        if owner in cls.names and (not rule.stacks or stacks & {*rule.stacks}):
            work.say(Kind.BLOCKER, file, node, f"{name} needs a look", release, rule.why, rule.hint)


def _doubt(work: Work, file: SourceFile, node: ast.Attribute) -> None:
    """Nothing but Ray's objects has such a method."""
    if node.attr not in ("rollouts", "foreach_worker", "local_worker"):
        return
    is_called = getattr(file.parents[node], "func", None) is node
    for release, rule in work.route.rules(RenameMember) * is_called:
        if rule.member.removesuffix("()").endswith(f".{node.attr}"):
            hint = f"if it is Ray's, write {rule.to}; or annotate it with its class, and port again"
            summary = f"{node.attr} is called on something that cannot be followed"
            work.say(Kind.BLOCKER, file, node, summary, release, rule.why, hint)
