"""The ids of environments that the target's gymnasium knows by another."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from packaging.version import Version

from rlckpt.code.file import SourceFile
from rlckpt.code.values import Imported, Text, argument, only
from rlckpt.findings import Kind
from rlckpt.releases import Release
from rlckpt.upgrade.libraries.spaces import current_environment
from rlckpt.upgrade.port.configs import Config
from rlckpt.upgrade.port.work import Work

_MAKERS = {Imported(f"{p}.{name}") for p in ("gym", "gymnasium") for name in ("make", "make_vec")}


def registered_ids(work: Work) -> set[str]:
    """Those that the project gives to environments of its own."""
    calls = (call for _, call in work.each(ast.Call) if _called(call) == "register")
    return {
        name for call in calls for name in work.flow.texts(work.flow.of(argument(call, 0, "id")))
    }


def port_environment_ids(work: Work, configs: list[Config]) -> None:
    """An id changes where it is written, or where it is used if it has other uses too."""
    own = registered_ids(work)
    given = {node: file for file, node in _given(work, configs)}
    for file, node in work.each(ast.Constant):
        if not isinstance(old := node.value, str) or old in own:
            continue
        new, release = _followed(work, old)
        if new == old:
            continue
        uses = [(f, each) for f, each in work.each(ast.expr) if _holds(work, each, node)]
        if any(_called(f.parents[each]) == "register_env" for f, each in uses):
            # Ray knows it by the project's own name, and only gymnasium needs the new one.
            places = [(f, e) for f, e in uses if e in given and _is_maker(work, f.parents[e])]
        elif ":" in new or any(_builds_text(f.parents[each]) for f, each in uses):
            places = [(f, each) for f, each in uses if each in given]
        else:
            places = [(file, node)]
        for place, each in places:
            why, editor = "its gymnasium no longer knows that id", work.editor(place)
            if len(work.flow.of(each)) > 1:
                work.say(
                    Kind.BLOCKER, place, each, f"{old} is now {new}", release, why, "name that"
                )
            else:
                editor.replace(each, editor.literal(new, each))
                work.say(Kind.CHANGE, place, each, f"{old} becomes {new}", release, why)


def _followed(work: Work, name: str) -> tuple[str, Release | None]:
    """Its id on the target, and the release that brings the last change."""
    cause = None
    for _, release in work.route.hops if "-v" in name else ():
        gymnasium = release.libraries.get("gymnasium")
        if gymnasium and (new := current_environment(name, Version(gymnasium))) != name:
            name, cause = new, release
    return name, cause


def _given(work: Work, configs: list[Config]) -> Iterator[tuple[SourceFile, ast.expr]]:
    """The expressions that name an environment to Ray or to gymnasium."""
    for site in (site for config in configs for site in config.sites):
        if site.key == "env" and site.value:
            yield site.file, site.value
    for file, call in work.each(ast.Call):
        if _is_maker(work, call):
            node = argument(call, 0, "id")
        else:
            builds = work.objects.algorithms(work.flow.of(call.func))
            node = argument(call, 1, "env") if builds else None
        if node:
            yield file, node


def _is_maker(work: Work, node: ast.AST) -> bool:
    return bool(work.flow.of(getattr(node, "func", None)) & _MAKERS)


def _holds(work: Work, node: ast.expr, literal: ast.Constant) -> bool:
    return any(each.node is literal for each in only(Text, work.flow.of(node)))


def _builds_text(node: ast.AST) -> bool:
    """It may name the folder of a checkpoint, which keeps its name."""
    is_joined = isinstance(node, ast.JoinedStr | ast.FormattedValue | ast.BinOp)
    return is_joined or _called(node) in ("join", "format", "Path")


def _called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")
