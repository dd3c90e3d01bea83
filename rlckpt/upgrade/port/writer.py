"""Writes a setting in the form that its place calls for: an argument, an entry or a statement."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rlckpt.code.file import SourceFile, Span
from rlckpt.code.items import Part
from rlckpt.findings import Kind
from rlckpt.releases import Release
from rlckpt.rules import ABSENT
from rlckpt.rules.source import WrapSetting
from rlckpt.upgrade.port.configs import Config, Site
from rlckpt.upgrade.port.keys import Keys
from rlckpt.upgrade.port.members import renamed_member
from rlckpt.upgrade.port.route import Route
from rlckpt.upgrade.port.work import Work

Parts = Sequence[Part]
Tree = dict[str, Any]
"""Each value is Parts, or a Tree for a nested dict."""


def builder_for(
    route: Route, config: Config, keys: Keys, key: str, here: str = "", written: str = ""
) -> tuple[str, str] | None:
    """The target's method and argument for a setting. `here` is the method to prefer."""
    facts = keys.facts(route.target)
    spellings = (key, key.lstrip("_"), keys.spelling(key))
    names = [written] * (keys.attribute(route.target, written) == key) + [*spellings]
    methods = [here, *(each.groups[key] for each in facts if key in each.groups)]
    for path in (config.instance.cls.after or "", *(each.config_path for each in facts)):
        builders = route.after.builders(path)
        for method in (*methods, *builders):
            if name := next((each for each in names if each in builders.get(method, ())), None):
                return method, name
    return None


class SettingsWriter:
    def __init__(self, work: Work) -> None:
        self.work = work
        self.names: dict[Site, str] = {}
        """What each argument is now called."""
        self._entries: dict[tuple[SourceFile, ast.AST], Tree] = defaultdict(dict)
        self._leading: set[tuple[ast.AST, str]] = set()
        """The entries that go before those of the script."""
        self._comments: dict[tuple[ast.AST, str], list[str]] = {}
        self._chained: dict[tuple[SourceFile, ast.expr], Tree] = defaultdict(dict)
        self._calls: dict[ast.Call, tuple[SourceFile, str]] = {}
        self._suffixes: dict[ast.expr, str] = {}
        self._wrapped: set[ast.AST] = set()
        self.pinned: set[ast.AST] = set()
        self.mirrored: set[Site] = set()

    def remove(self, site: Site) -> None:
        editor = self.work.editor(site.file)
        if site.form in ("argument", "entry"):
            editor.items(site.holder).remove(site.node)
        elif _is_whole_statement(statement := site.file.statement(site.node), site.holder):
            editor.remove(statement)

    def beside(self, site: Site, name: str, value: Parts) -> None:
        self._entries[site.file, site.holder][name] = value

    def put(self, config: Config, keys: Keys, anchor: Site, key: str, value: Parts) -> None:
        """Set `key` where `anchor` sets another."""
        if self._into_nested(config, keys, key, value, anchor.holder):
            return
        if anchor.form == "argument" and isinstance(anchor.holder, ast.Call):
            self.chain(config, keys, anchor.file, anchor.holder, key, value)
        elif anchor.form == "entry":
            _nest(self._entries[anchor.file, anchor.holder], keys.spelling(key), value)
        else:
            self._statement(anchor, keys, key, value)

    def put_first(self, config: Config, keys: Keys, key: str, value: Parts) -> None:
        """Set `key` as the config is made, so that whatever the script sets later wins."""
        origin = config.instance.origin
        assert origin
        if self._into_nested(config, keys, key, value):
            return
        if not config.is_dict:
            self.chain(config, keys, origin.file, self._link_for(config, keys, key), key, value)
            return
        node = origin.node
        if config.is_wrapped:
            self._wrapped.add(node)
        _nest(self._entries[origin.file, node], keys.spelling(key), value)
        self._leading.add((node, keys.spelling(key).partition(".")[0]))

    def _link_for(self, config: Config, keys: Keys, key: str) -> ast.expr:
        """The script's own call of the right method, if no earlier link could set the key."""
        origin, route = config.instance.origin, self.work.route
        assert origin
        head = key.partition(".")[0]
        found = builder_for(route, config, keys, head)
        is_named = any(keys.follow(site.key, ABSENT).key == head for site in config.sites)
        for link in () if is_named or not found else [*origin.file.ancestors(origin.node)][1::2]:
            if not isinstance(link, ast.Call) or (origin.file, link) not in config.calls:
                break
            if not all(each.arg for each in link.keywords):
                break
            method = renamed_member(route, config.instance.cls, getattr(link.func, "attr", ""))[0]
            if found and method == found[0] != "api_stack":
                return link
        return origin.node

    def chain(
        self, config: Config, keys: Keys, file: SourceFile, call: ast.expr, key: str, value: Parts
    ) -> None:
        head, dot, rest = key.partition(".")
        if found := builder_for(self.work.route, config, keys, head):
            _nest(self._chained[file, call], ".".join(found) + dot + rest, value)

    def end_chain(self, node: ast.expr, suffix: str) -> None:
        self._suffixes[node] = suffix

    def _into_nested(
        self, config: Config, keys: Keys, key: str, value: Parts, holder: ast.AST | None = None
    ) -> bool:
        """A dict that the script gives replaces one given before, so it takes the key itself."""
        parent, _, name = key.rpartition(".")
        given = [
            site
            for site in config.sites
            if isinstance(site.value, ast.Dict) and keys.follow(site.key, ABSENT).key == parent
            if site.holder is holder or (holder is None and config.is_certain(site))
        ]
        for site in given:
            assert site.value
            self._entries[site.file, site.value][name] = value
        return bool(given)

    def _statement(self, anchor: Site, keys: Keys, key: str, value: Parts) -> None:
        file, editor = anchor.file, self.work.editor(anchor.file)
        owner = getattr(getattr(anchor.holder, "func", anchor.holder), "value", anchor.holder)
        head, _, inner = key.partition(".")
        if anchor.form == "attribute":
            target = f".{head}"
        elif inner:
            target = f".setdefault({editor.literal(head)}, {{}})"
        else:
            target = f"[{editor.literal(keys.spelling(head))}]"
        target += f"[{editor.literal(inner)}]" if inner else ""
        start = file.span(file.statement(anchor.node)).start
        line = [file.source(owner), target, " = ", *value]
        if file.begins_line(start):
            editor.insert(file.line_start(start), file.indent(start), *line, "\n")
        else:
            editor.insert(start, *line, "; ")

    def wrap(self, site: Site, rule: WrapSetting, release: Release) -> None:
        assert site.value
        call = self.work.helper(site.file, site.value, rule.helper)
        if not site.file.source(site.value).startswith(call):
            self.work.editor(site.file).wrap(site.value, call, ")")
            summary = f"pass {site.key} through {call})"
            self.work.say(Kind.CHANGE, site.file, site.node, summary, release, rule.why)

    def regroup(
        self, file: SourceFile, call: ast.Call, method: str, homes: dict[Site, str]
    ) -> None:
        """Give a builder's call its new name, and send each argument to the method that has it."""
        items = self.work.editor(file).items(call)
        wanted = set(homes.values())
        stays = items.spans.keys() - items.removed - {site.node for site in homes}
        if len(wanted) == 1 and not stays and not call.args:
            method = wanted.pop()
        for site, home in homes.items():
            if home != method:
                self._comments[call, self.names[site]] = items.take(site.node)
                self._chained[file, call].setdefault(home, {})[self.names[site]] = [
                    _value_span(file, site, items.spans[site.node])
                ]
        self._calls[call] = file, method

    def finish(self) -> None:
        for (file, holder), tree in self._entries.items():
            self._write_entries(file, holder, tree)
        for call, (file, method) in self._calls.items():
            self._write_call(file, call, method)
        for (file, node), methods in self._chained.items():
            indent = file.indent(file.span(node).end) + "    "
            calls = [
                (name, self._commented(file, node, tree, indent)) for name, tree in methods.items()
            ]
            self.work.editor(file).chain(node, calls)
        for file, node in self.work.each(ast.expr) if self._suffixes else ():
            if node in self._suffixes:
                self.work.editor(file).wrap(node, "", self._suffixes[node])

    def _write_call(self, file: SourceFile, call: ast.Call, method: str) -> None:
        editor, chained = self.work.editor(file), self._chained.get((file, call), {})
        items = editor.items(call)
        has_comments = any(self._comments.get((call, n)) for tree in chained.values() for n in tree)
        if items.spans and items.emptied and chained and not has_comments:
            method = next(iter(chained))
        last = [file.span(call).end, *(span.start for span in items.spans.values())][-1]
        for parts in self._keywords(file, chained.pop(method, {}), file.indent(last)):
            items.add(*parts)
        if items.spans and items.emptied and not items.keeps_comments:
            editor.unchain(call)
        elif items.spans and items.emptied:
            editor.rename(call.func, "training")  # Any method will hold the comments.
        elif method != getattr(call.func, "attr", ""):
            editor.rename(call.func, method)

    def _write_entries(self, file: SourceFile, holder: ast.AST, tree: Tree) -> None:
        editor = self.work.editor(file)
        if holder in self._wrapped:
            indent = file.indent(file.span(holder).start)
            leading = {name: tree.pop(name) for name in [*tree] if (holder, name) in self._leading}
            around: list[Parts] = [*self._pairs(file, leading, indent), ["**", file.span(holder)]]
            editor.replace(holder, *editor.bracketed("{}", around, indent))
        first = next(iter(getattr(holder, "keywords", ())), None)
        if isinstance(holder, ast.Dict) and holder.keys:
            first = holder.keys[0] or holder.values[0]
        indent = file.indent(file.span(first or holder).start)
        if isinstance(holder, ast.Dict):
            entries = self._pairs(file, tree, indent)
        elif not tree or not isinstance(holder, ast.Call):
            return
        elif getattr(holder.func, "id", getattr(holder.func, "attr", "")) in _DICT_MAKERS:
            entries = self._keywords(file, tree, indent)
        else:
            name = "param_space" if ast.unparse(holder.func).endswith("Tuner") else "config"
            entries = self._keywords(file, tree := {name: tree}, indent)
        for name, parts in zip(tree, entries, strict=True):
            before = first if (holder, name) in self._leading else None
            editor.items(holder).add(*parts, before=before)

    def _commented(self, file: SourceFile, call: ast.AST, tree: Tree, indent: str) -> list[Parts]:
        pairs = zip(tree, self._keywords(file, tree, indent), strict=True)
        return [[*self._comments.get((call, name), ()), *parts] for name, parts in pairs]

    def _keywords(self, file: SourceFile, tree: Tree, indent: str) -> list[Parts]:
        return [[f"{name}=", *self._value(file, value, indent)] for name, value in tree.items()]

    def _pairs(self, file: SourceFile, tree: Tree, indent: str) -> list[Parts]:
        literal = self.work.editor(file).literal
        return [[literal(k), ": ", *self._value(file, v, indent)] for k, v in tree.items()]

    def _value(self, file: SourceFile, value: Tree | Parts, indent: str) -> Parts:
        if not isinstance(value, dict):
            return value
        return self.work.editor(file).bracketed("{}", self._pairs(file, value, indent), indent)


_DICT_MAKERS = {"dict", "update", "overrides"}


def _value_span(file: SourceFile, site: Site, item: Span) -> Span:
    """With its parentheses."""
    start = file.text.index("=", item.start) + 1 if site.node is not site.value else item.start
    return Span(start, item.end)


def _is_whole_statement(statement: ast.stmt, node: ast.AST) -> bool:
    return getattr(statement, "targets", [getattr(statement, "value", None)]) == [node]


def _nest(tree: Tree, key: str, value: Parts) -> None:
    *parents, name = key.split(".")
    for parent in parents:
        tree = tree.setdefault(parent, {})
    tree[name] = value
