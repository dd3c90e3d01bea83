"""Settings: the arguments of builder methods, the keys of dicts, and the attributes of configs."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import replace

from rlckpt.code.file import SourceFile
from rlckpt.code.imports import helper_name
from rlckpt.code.values import Function, only
from rlckpt.findings import Kind
from rlckpt.formats.values import same
from rlckpt.releases import Release, known
from rlckpt.releases.interface import Signature
from rlckpt.rules import ABSENT
from rlckpt.rules.source import CallSetting, MoveSetting, Review, ServeSetting, WrapSetting
from rlckpt.upgrade.port.configs import MULTIAGENT, Config, Configs, Site
from rlckpt.upgrade.port.flags import option_defaults
from rlckpt.upgrade.port.keys import Fate, Keys, literal_of
from rlckpt.upgrade.port.members import renamed_member
from rlckpt.upgrade.port.objects import Instance, Origin, SettingsDict
from rlckpt.upgrade.port.overrides import fit_parameters
from rlckpt.upgrade.port.pins import MODULE_SPEC, STACK_FLAGS, Pins, may_choose_stack, stack_of
from rlckpt.upgrade.port.route import way_without
from rlckpt.upgrade.port.work import Work
from rlckpt.upgrade.port.writer import SettingsWriter, builder_for

_MODEL_CONFIG = ("model_config", "_model_config")


def port_settings(work: Work) -> list[tuple[Config, Keys]]:
    found = Configs(work)
    configs = sorted(found.found.values(), key=_order)
    keyed = []
    for config in configs:
        config.sites.sort(key=lambda site: (site.file.path, site.file.span(site.node)))
        keys = Keys(work.route, config.instance.algorithm, stack_of(work, config))
        keyed.append((config, keys))
        if origin := config.instance.origin:
            for file in {origin.file, *(site.file for site in config.sites)}:
                work.stacks.setdefault(file, set()).add(keys.final_stack)
    writer = SettingsWriter(work)
    for config, keys in keyed:
        _Settings(work, writer, config, keys).port()
    writer.finish()
    for file, call, algorithm in found.runs:
        _is_gone(work, algorithm, Origin(call, file))
    for file, node, default in option_defaults(work):
        _is_gone(work, default, Origin(node, file))
    for each in found.unseen:
        _unseen(work, *each)
    return keyed


def _order(config: Config) -> tuple[bool, bool, str, int, str]:
    """Where configs share a dict, the one that is best known decides what becomes of it."""
    origin, algorithm = config.instance.origin, config.instance.algorithm
    place = (str(origin.file.path), origin.node.lineno) if origin else ("", 0)
    return not origin, not algorithm, *place, algorithm or ""


def _is_gone(work: Work, algorithm: str | None, place: Origin | None) -> bool:
    """If so, it is reported there."""
    if not algorithm or algorithm in work.route.target.algorithms:
        return False
    last = max(each for each in known() if algorithm in each.algorithms)
    release = next((after for _, after in work.route.hops if after > last), None)
    if place and release:
        summary, hint = f"{algorithm} is gone", way_without(algorithm)
        work.say(Kind.BLOCKER, place.file, place.node, summary, release, "removed", hint)
    return bool(release)


def _unseen(work: Work, file: SourceFile, node: ast.expr, is_whole: bool) -> None:
    route, flag = work.route, STACK_FLAGS[0]
    if route.hops:
        was_old = not (route.source.base.has(flag) and route.source.base.default(flag))
        flips = (
            is_whole and was_old and route.target.base.has(flag) and route.target.base.default(flag)
        )
        hint = "rlckpt diff A B lists the settings that changed between two releases"
        if flips:
            hint = f"set {' and '.join(STACK_FLAGS)} to False in it; {hint}"
        summary = "this config comes from where it cannot be followed, so it is not ported"
        why = "settings and their defaults have changed"
        kind = Kind.BLOCKER if flips else Kind.NOTE
        work.say(kind, file, node, summary, None, why, hint, breaks=False)


class _Settings:
    def __init__(self, work: Work, writer: SettingsWriter, config: Config, keys: Keys) -> None:
        self.work, self.route, self.writer = work, work.route, writer
        self.config, self.keys = config, keys
        self.fates = {
            site: keys.follow(site.key, literal_of(site.value), site.form == "argument")
            for site in config.sites
        }
        self._drop_outranked()
        self._homes: dict[ast.AST, dict[Site, str]] = defaultdict(dict)
        """By call, the builder method that each argument now belongs to."""
        origin = config.instance.origin
        if (
            origin
            and len({each.algorithm for each in only(Instance, work.flow.of(origin.node))}) > 1
        ):
            keys = Keys(work.route, None, keys.stack)  # Only what all of them need is pinned.
        self.pins = Pins(work, writer, config, keys, self.fates)

    def port(self) -> None:
        if _is_gone(self.work, self.config.instance.algorithm, self.config.instance.origin):
            self.work.claimed.update(call.func for _, call in self.config.calls)
            return
        self._construct_defaults()
        self.pins.pin()
        for site, fate in self.fates.items():
            if site.node not in self.work.claimed:
                self.work.claimed.add(site.node)
                self._site(site, fate)
        for file, call in self.config.calls:
            if call.func not in self.work.claimed:
                self.work.claimed.update([call.func, call])
                self._builder(file, call, self._homes[call])
        self.pins.complete_stack()

    def _drop_outranked(self) -> None:
        """Two settings become one, which must keep the value that was in force."""
        for release, rule in self.route.rules(MoveSetting):
            if not (rule.wins and self.keys.applies(rule)):
                continue
            dropped = Fate(rule.to, ABSENT, release, rule.why, dropped=True)
            winners = []
            for site in self.fates:
                if site.key == rule.key and site.value:
                    if literal_of(site.value) is None:
                        self.fates[site] = dropped
                    else:
                        winners.append(site)
            if not any(map(self.config.is_certain, winners)):
                dropped = replace(dropped, problem=f"set it only where {rule.key} was not set")
            for site in self.fates:
                if winners and site.key == rule.to and site.value:
                    self.fates[site] = dropped

    def _construct_defaults(self) -> None:
        """`DEFAULT_CONFIG` becomes `PPOConfig().to_dict()`."""
        origin, work = self.config.instance.origin, self.work
        if not origin or not (cause := work.objects.default_dicts.get(origin.node)):
            return None
        file, node = origin.file, origin.node
        work.claimed.add(node)
        if isinstance(getattr(file.parents[node], "ctx", None), ast.Store):
            summary, hint = "the default config can no longer be changed", "change a copy of it"
            return work.say(Kind.BLOCKER, file, node, summary, *cause, hint)
        module, _, name = self.keys.facts(self.route.target)[0].config_path.rpartition(".")
        new = work.imports(file).name_for(f"{module.rpartition('.')[0]}.{name}", node)
        work.editor(file).replace(node, f"{new}()")
        self.writer.end_chain(node, ".to_dict()")
        summary = f"{ast.unparse(node)} becomes {name}().to_dict()"
        return work.say(Kind.CHANGE, file, node, summary, *cause)

    def _site(self, site: Site, fate: Fate) -> None:
        editor, say = self.work.editor(site.file), self.work.say
        if site.key == MULTIAGENT:
            return self._multiagent(site)
        if site.is_shared and fate.release:
            hint = "give Ray a dict of its own, and port again"
            summary = f"{site.key} may be Ray's setting, or your own"
            return say(Kind.BLOCKER, site.file, site.node, summary, *_cause(fate), hint, False)
        if fate.dropped:
            return self._drop(site, fate)
        self._value(site, fate)
        if site.form == "argument":
            return self._argument(site, fate)
        parent, _, name = fate.key.rpartition(".")
        is_nested = self.keys.follow(site.prefix[:-1], ABSENT).key == parent if parent else False
        if not (is_nested or parent == site.prefix == ""):
            self._relocate(site, fate)
        elif fate.release and (new := self._name(site, name)) != site.name:
            if self._is_shadowed(site, fate):
                return self._drop(site, fate)
            if self._may_be_read_by_user(site):
                return self._copy(site, fate, new)
            if site.form != "attribute" and not isinstance(site.node, ast.Constant | ast.keyword):
                return self._by_hand(site, fate, f"{site.name} is now {new}", "rename it")
            editor.rename(site.node, new)
            say(Kind.CHANGE, site.file, site.node, f"{site.name} becomes {new}", *_cause(fate))
        return None

    def _name(self, site: Site, name: str) -> str:
        """A key that the target still reads stays as it is written."""
        target = self.route.target
        if site.on_object or isinstance(site.node, ast.keyword):
            is_same = self.keys.attribute(target, site.name) == name
            return site.name if is_same and not site.on_object else name
        return site.name if site.name == self.keys.spelling(name) else self.keys.spelling(name)

    def _is_shadowed(self, site: Site, fate: Fate) -> bool:
        """Two old names have become one, and a call takes no keyword twice."""
        twins = [s for s, f in self.fates.items() if f.key == fate.key and s.holder is site.holder]
        live = [each for each in twins if not self.fates[each].dropped]
        return site.form in ("argument", "entry") and site is not live[-1]

    def _may_be_read_by_user(self, site: Site) -> bool:
        """The user's own module may look up the old key of its model config."""
        has_module = any(fate.key == MODULE_SPEC for fate in self.fates.values())
        is_read = has_module or (site.prefix.startswith(_MODEL_CONFIG) and self.work.has_own_module)
        return is_read and bool(site.prefix) and site.form == "entry"

    def _copy(self, site: Site, fate: Fate, new: str) -> None:
        if site.value and not any(s.name == new and s.holder is site.holder for s in self.fates):
            self.writer.beside(site, new, [site.file.span(site.value)])
            summary = f"set {new} as well as {site.name}"
            self.work.say(Kind.CHANGE, site.file, site.node, summary, *_cause(fate))

    def _relocate(self, site: Site, fate: Fate) -> None:
        """Into a nested dict, or out of one."""
        anchors = (s for s in self.fates if s.value and s.key == site.prefix[:-1])
        anchor = next((s for s in anchors if s.value is site.holder), None) if site.prefix else site
        if site.form == "item" and not site.prefix and isinstance(site.holder, ast.Subscript):
            parent, _, name = fate.key.partition(".")
            editor = self.work.editor(site.file)
            path = "][".join(editor.literal(each, site.node) for each in (parent, name))
            if not self.config.is_dict:
                editor.replace(site.node, path)
                return self._moved(site, fate, fate.key)
        if site.value is None or anchor is None or site.file is not anchor.file:
            return self._by_hand(site, fate, f"{site.key} is now {fate.key}", "move it there")
        self.writer.remove(site)
        self.writer.put(self.config, self.keys, anchor, fate.key, [site.file.span(site.value)])
        return self._moved(site, fate, fate.key)

    def _argument(self, site: Site, fate: Fate) -> None:
        call = site.holder
        is_written_out = isinstance(call, ast.Call) and (site.file, call) in self.config.calls
        here = self._method(call) if isinstance(call, ast.Call) and is_written_out else ""
        if "." in fate.key:
            return self._relocate(site, fate)
        found = builder_for(self.route, self.config, self.keys, fate.key, here, site.name)
        if found is None:
            if is_written_out and self._took(site):
                self._unknown(site, fate, here)
            return None
        method, name = found
        if not is_written_out and self._spread_into(site) - {method}:
            self._by_hand(site, fate, f"{site.name} is now {method}({name}=)", "pass it there")
        elif self._is_shadowed(site, fate):
            return self._drop(site, fate)
        elif name != site.name and site.node is not site.value:
            self.work.editor(site.file).rename(site.node, name)
        if name != site.name or (is_written_out and method != here):
            self._moved(site, fate, name if method == here or not here else f"{method}({name}=)")
        self.writer.names[site], self._homes[call][site] = name, method
        return None

    def _spread_into(self, site: Site) -> set[str]:
        """The methods to which the dict that holds it is passed with `**`."""
        flow = self.work.flow
        return {
            self._method(call)
            for _, call in self.config.calls
            for keyword in call.keywords
            for value in flow.closure(flow.of(keyword.value))
            if not keyword.arg and any(a.key is site.node for a in flow.accesses.get(value, ()))
        }

    def _took(self, site: Site) -> bool:
        """Whether the source's Ray had such an argument. Otherwise it is a subclass's own."""
        source = self.route.source
        paths = [facts.config_path for facts in self.keys.facts(source)]
        taken = (names for path in paths for names in self.route.before.builders(path).values())
        return any(site.name in names for names in taken)

    def _unknown(self, site: Site, fate: Fate, method: str) -> None:
        paths = self.config.instance.cls.paths
        release = self.route.last_change(paths, lambda i, p: site.name in i.keywords(p, method))
        hint = self.route.removal_hint(self.config.instance.cls.names, f"{method}({site.name})")
        summary = f"{method}() no longer takes {site.name}"
        say = self.work.say
        say(Kind.BLOCKER, site.file, site.node, summary, release, "removed", hint or "take it out")

    def _method(self, call: ast.Call) -> str:
        name = getattr(call.func, "attr", "")
        return renamed_member(self.route, self.config.instance.cls, name)[0]

    def _builder(self, file: SourceFile, call: ast.Call, homes: dict[Site, str]) -> None:
        name = getattr(call.func, "attr", "")
        method, cause = renamed_member(self.route, self.config.instance.cls, name)
        if cause:
            self.work.say(Kind.CHANGE, file, call, f"{name}() becomes {method}()", *cause)
        self.writer.regroup(file, call, method, homes)

    def _drop(self, site: Site, fate: Fate) -> None:
        if site.value is None:
            is_optional = isinstance(site.holder, ast.Call | ast.Compare)
            if not is_optional:
                self._by_hand(site, fate, f"{site.key} is gone", fate.problem or "do without it")
        elif fate.problem:
            self._by_hand(site, fate, f"{site.key} can no longer be honoured", fate.problem)
        else:
            self.writer.remove(site)
            self.work.say(Kind.CHANGE, site.file, site.node, f"drop {site.key}", *_cause(fate))

    def _value(self, site: Site, fate: Fate) -> None:
        if site.value is None:
            return
        work, editor = self.work, self.work.editor(site.file)
        if idle := self.keys.awakened(fate.key):
            if same(idle.value, literal_of(site.value)):
                return
            if self._may_be_needed(site):
                summary = f"{site.name} may have had no effect, and would now count"
                hint = (
                    f"where this runs on the {self.keys.final_stack} API stack, pass {idle.value!r}"
                )
                self._by_hand(site, idle, summary, hint, breaks=False)
                return
            fate = idle
        if fate.value is not ABSENT and not same(fate.value, literal_of(site.value)):
            editor.replace(site.value, text := editor.literal(fate.value, site.value))
            summary = f"{site.name} becomes {text}"
            work.say(Kind.CHANGE, site.file, site.node, summary, *_cause(fate))
        for release, wrap in self.route.rules(WrapSetting):
            if wrap.key == fate.key and self.keys.applies(wrap) and fate.value is not None:
                self.writer.wrap(site, wrap, release)
        for release, called in self.route.rules(CallSetting):
            for function in only(Function, work.flow.of(site.value)) * (called.key == fate.key):
                fit_parameters(
                    work, function, Signature.parse(called.signature), release, called.why
                )
        rules = self.route.rules(ServeSetting)
        if any(rule.key == fate.key and self._serve(site, each, rule) for each, rule in rules):
            return
        for release, review in self.route.rules(Review):
            if review.subject == fate.key and self.keys.applies(review) and fate.value:
                summary = f"{site.key} needs a look"
                work.say(
                    Kind.BLOCKER, site.file, site.node, summary, release, review.why, review.hint
                )

    def _may_be_needed(self, site: Site) -> bool:
        """By the script itself, or by a run on another API stack than the one it is taken for."""
        key = self.fates[site].key
        is_read = any(fate.key == key and not each.value for each, fate in self.fates.items())
        is_sure = self.config.instance.origin and self.keys.stack == self.keys.final_stack
        return is_read or site.is_shared or not is_sure or may_choose_stack(self.config)

    def _serve(self, site: Site, release: Release, rule: ServeSetting) -> bool:
        """Whether the function in that setting is called on the target as it was before."""
        work, name = self.work, helper_name(rule.helper)
        if others := [s.value for s, f in self.fates.items() if f.key == rule.by and s.value]:
            return all(ast.unparse(each) == f"{name}()" for each in others)
        given = [literal_of(s.value) for s in self.fates if s.key == rule.off and s.value]
        was_on = given[-1] if given else self.keys.default(self.route.source, rule.off) is True
        functions = only(Function, work.flow.of(site.value))
        read = (n for each in functions for n in ast.walk(each.node))
        words = {getattr(each, "id", None) or getattr(each, "value", None) for each in read}
        if was_on or not functions or rule.lacks in words or self.keys.final_stack != "old":
            return False
        made = [work.helper(site.file, site.node, rule.helper), ")"]
        self.writer.put(self.config, self.keys, site, rule.by, made)
        summary = f"set {rule.by} to {name}(), which calls {site.name}"
        work.say(Kind.CHANGE, site.file, site.node, summary, release, rule.why)
        return True

    def _multiagent(self, site: Site) -> None:
        """A dict may still hold one, but what `to_dict` gives no longer does."""
        holder = site.holder
        owners = self.work.flow.of(getattr(holder, "value", None))
        is_rays = site.on_object or only(SettingsDict, owners)
        is_set = any(s.key == MULTIAGENT and s.value for s in self.fates)
        lacking = [a for _, a in self.route.hops if MULTIAGENT not in a.base.dict_keys]
        if is_rays and not is_set and lacking and isinstance(holder, ast.Subscript | ast.Attribute):
            self.work.editor(site.file).replace(holder, site.file.span(holder.value))
            summary, why = "leave out multiagent", "its settings now stand beside the others"
            self.work.say(Kind.CHANGE, site.file, site.node, summary, lacking[0], why)

    def _moved(self, site: Site, fate: Fate, new: str) -> None:
        release, why = _cause(fate)
        if release is None:
            method = getattr(getattr(site.holder, "func", None), "attr", "")
            paths = self.config.instance.cls.paths
            release = self.route.last_change(paths, lambda i, p: site.name in i.keywords(p, method))
        summary = f"{site.name} becomes {new}"
        self.work.say(Kind.CHANGE, site.file, site.node, summary, release, why or "moved")

    def _by_hand(
        self, site: Site, fate: Fate, summary: str, hint: str, breaks: bool = True
    ) -> None:
        self.work.say(Kind.BLOCKER, site.file, site.node, summary, *_cause(fate), hint, breaks)


def _cause(fate: Fate) -> tuple[Release | None, str]:
    return fate.release, fate.why
