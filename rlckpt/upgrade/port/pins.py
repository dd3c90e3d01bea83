"""What keeps a script building the same agent: its API stack, and old defaults."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from rlckpt.code.items import Part
from rlckpt.findings import Kind
from rlckpt.formats.values import same
from rlckpt.releases import Release, minors
from rlckpt.rules import ABSENT, DEPRECATED, KeepDefault, RenameKey, SetKey
from rlckpt.rules.source import PinOptions, PinSetting, UnsetSetting, WrapSetting
from rlckpt.upgrade.port.configs import Config, Site
from rlckpt.upgrade.port.hybrids import FLATTENING
from rlckpt.upgrade.port.keys import Fate, Keys, is_literal, literal_of
from rlckpt.upgrade.port.objects import MODEL_OPTIONS, Origin
from rlckpt.upgrade.port.route import rules_of
from rlckpt.upgrade.port.work import Work
from rlckpt.upgrade.port.writer import SettingsWriter, builder_for

STACK_FLAGS = MODULES, RUNNERS = (
    "enable_rl_module_and_learner",
    "enable_env_runner_and_connector_v2",
)
MODULE_SPEC = "_rl_module_spec"

_SHAPE_THE_AGENT = {"api_stack", "framework", "environment", "env_runners", "rollouts", "training"}
"""The builders whose old defaults are kept. The others only decide how a run is served."""
_CONNECTOR = "_env_to_module_connector"
_ASYNCHRONOUS = ("APPO", "IMPALA")
_RUNNER_COUNTS = ("num_env_runners", "num_rollout_workers")


def stack_of(work: Work, config: Config) -> str:
    """`old`, `hybrid` or `new`. Where the script may choose either, the default counts."""
    source, keys = work.route.source, Keys(work.route, config.instance.algorithm, "")
    spelt = {flag: _former_names(flag) for flag in STACK_FLAGS}
    flags = {
        flag: any(keys.default(source, name) is True for name in names)
        for flag, names in spelt.items()
    }
    for site in config.sites:
        value = literal_of(site.value)
        for flag, names in spelt.items():
            if site.key in names and isinstance(value, bool) and not config.is_conditional(site):
                flags[flag] = value
        if site.key == "env_runner_cls" and site.value and "EnvRunner" in ast.unparse(site.value):
            flags[RUNNERS] = True
    if config.instance.origin and config.instance.origin.file in work.on_new_stack:
        return "new"
    if not config.instance.origin and len(stacks := set().union(*work.stacks.values())) == 1:
        return str(stacks.pop())
    return ("new" if flags[RUNNERS] else "hybrid") if flags[MODULES] else "old"


def may_choose_stack(config: Config) -> bool:
    """Whether the script decides on its API stack only when it runs."""
    names = {name for flag in STACK_FLAGS for name in _former_names(flag)}
    flags = (site for site in config.sites if site.key in names and site.value)
    return any(literal_of(site.value) is ABSENT or config.is_conditional(site) for site in flags)


@cache
def _former_names(key: str) -> set[str]:
    names = {key}
    for release in reversed(minors()[1:]):
        names |= {r.name for r in rules_of(release) if isinstance(r, RenameKey) and r.to in names}
    return names


class Pins:
    def __init__(
        self,
        work: Work,
        writer: SettingsWriter,
        config: Config,
        keys: Keys,
        fates: dict[Site, Fate],
    ) -> None:
        self.work, self.route, self.writer = work, work.route, writer
        self.config, self.keys, self.fates = config, keys, fates

    def pin(self) -> None:
        if not (origin := self.config.instance.origin):
            return
        if origin.node in self.writer.pinned or not self.keys.algorithm:
            self._doubt_algorithm(origin)
        if origin.node in self.writer.pinned:
            return
        self.writer.pinned.add(origin.node)
        pins: dict[str, Fate] = {}
        for fate in self._old_defaults():
            pins.setdefault(fate.key, self.keys.awakened(fate.key) or fate)
        sure = [(s, f) for s, f in self.fates.items() if self.config.is_certain(s)]
        certain = {fate.key for _, fate in sure}
        certain |= {
            f"{fate.key.partition('.')[0]}.{site.name}" for site, fate in sure if site.prefix
        }
        if MODULES in certain and self._mirrors():
            certain.add(RUNNERS)
        if self._explores_first():
            certain -= set(STACK_FLAGS)
        order = sorted(pins, key=lambda key: (key not in STACK_FLAGS, key == RUNNERS))
        wanted = [pins[key] for key in order if key not in certain and self._matters(pins[key])]
        if wanted and self._is_from_dict(origin.node):
            self._make_first(origin.node)
        for fate in wanted:
            self.writer.put_first(self.config, self.keys, fate.key, self._parts(fate))
            summary = f"keep {fate.key} at {fate.value!r}"
            say, node = self.work.say, origin.node
            say(Kind.CHANGE, origin.file, node, summary, fate.release, fate.why, breaks=False)
        if self.keys.stack == "hybrid" and self.keys.ending:
            release, rule = self.keys.ending
            self._flatten(origin, release)
            summary = "this config moves to the new API stack"
            self.work.say(
                Kind.NOTE, origin.file, origin.node, summary, release, rule.why, rule.hint
            )

    def _flatten(self, origin: Origin, release: Release) -> None:
        keys = {fate.key for site, fate in self.fates.items() if site.value}
        if not keys & {_CONNECTOR, MODULE_SPEC, "_disable_preprocessor_api"}:
            call = self.work.helper(origin.file, origin.node, FLATTENING)
            value = f"{call}multi_agent={'policies' in keys})"
            self.writer.put_first(self.config, self.keys, _CONNECTOR, [value])
            summary, why = "flatten all but a Box", "the new API stack has no preprocessors"
            self.work.say(Kind.CHANGE, origin.file, origin.node, summary, release, why, None, False)

    def _doubt_algorithm(self, origin: Origin) -> None:
        """What only some algorithms need cannot be set where it may be any of several."""
        for release, rule in self.route.rules(PinSetting):
            if self.keys.stack in rule.stacks and self.keys.algorithm in (None, *rule.algorithms):
                summary = f"if this is {' or '.join(rule.algorithms)}, it needs its old {rule.key}"
                hint = "rlckpt inspect --code prints it from a checkpoint"
                kind = Kind.BLOCKER if self.keys.algorithm else Kind.NOTE
                self.work.say(
                    kind, origin.file, origin.node, summary, release, rule.why, hint, False
                )

    def _explores_first(self) -> bool:
        """Leaving the new stack brings back the default exploration only if none is set yet."""
        if self.config.is_dict:
            return False
        keys = (
            fate.key for site, fate in self.fates.items() if site.value and site.form != "entry"
        )
        first = next((key for key in keys if key in (MODULES, "exploration_config")), None)
        return first == "exploration_config" and self.keys.stack == "old"

    def complete_stack(self) -> None:
        """One flag has become two."""
        for site, fate in self.fates.items():
            is_flag = fate.key == MODULES and site.value and not fate.dropped
            if is_flag and site.value and self._mirrors() and site not in self.writer.mirrored:
                self.writer.mirrored.add(site)
                self.writer.put(self.config, self.keys, site, RUNNERS, [site.file.span(site.value)])
                summary, why = f"set {RUNNERS} to match", "the API stack now takes two flags"
                release = next(a for _, a in self.route.hops[::-1] if a.base.has(RUNNERS))
                self.work.say(
                    Kind.CHANGE, site.file, site.node, summary, fate.release or release, why
                )

    def _mirrors(self) -> bool:
        is_set = any(fate.key == RUNNERS and site.value for site, fate in self.fates.items())
        stays_hybrid = self.keys.final_stack == "hybrid"
        has_flag = self.route.target.base.has(RUNNERS) and bool(self.route.hops)
        return has_flag and not is_set and not stays_hybrid

    def _old_defaults(self) -> Iterator[Fate]:
        """Earliest first, each under its name on the target."""
        for before, release in self.route.hops:
            for rule in filter(self.keys.applies, rules_of(release)):
                for key, value in self._kept(rule, before, release):
                    fate = self.keys.onwards(Fate(key, value), release)
                    if fate.key in STACK_FLAGS and self._is_moved_on():
                        continue
                    yield replace(fate, release=release, why=rule.why)

    def _is_moved_on(self) -> bool:
        """Whether it is on the new stack by something other than its own flags."""
        origin = self.config.instance.origin
        is_asked = origin is not None and origin.file in self.work.on_new_stack
        return is_asked or self.keys.stack != self.keys.final_stack

    def _kept(self, rule: Any, before: Release, release: Release) -> Iterator[tuple[str, Any]]:
        default = self.keys.default
        match rule:
            case KeepDefault():
                for key in rule.covers:
                    old = default(before, key)
                    if not same(old, default(release, key)) and self._relied_on(key):
                        yield key, old
            case SetKey() if not callable(rule.value) and rule.key not in STACK_FLAGS:
                yield from [(rule.key, rule.value)] * ("." not in rule.key)
            case UnsetSetting() if any(fate.key == rule.over for fate in self.fates.values()):
                yield rule.key, None
            case PinOptions() if any(fate.key == MODULE_SPEC for fate in self.fates.values()):
                accesses = self.work.flow.accesses[MODEL_OPTIONS].values()
                for name in sorted({name for access in accesses for name in access.names}):
                    yield f"{rule.key}.{name}", default(before, f"model.{name}")
            case PinSetting() if isinstance(old := default(before, rule.key), dict):
                live = {key: value for key, value in old.items() if not same(value, DEPRECATED)}
                yield from ((f"{rule.key}.{key}", value) for key, value in live.items())

    def _relied_on(self, key: str) -> bool:
        """Settings that came later than a script on the old stack are those of the new one."""
        if self.keys.stack != "old" or any(key in _former_names(flag) for flag in STACK_FLAGS):
            return True
        source = self.route.source
        spelt = (
            each.dict_spellings.get(key, key)
            for _, hop in self.route.hops
            for each in self.keys.facts(hop)[:1]
        )
        names = {*_former_names(key), *spelt}
        return any(self.keys.is_live(source, name) for name in names)

    def _matters(self, fate: Fate) -> bool:
        head = fate.key.partition(".")[0]
        found = builder_for(self.route, self.config, self.keys, head)
        if fate.dropped or fate.value is ABSENT or not is_literal(fate.value) or not found:
            return False
        if any(rule.key == head for _, rule in self.route.rules(PinOptions)):
            return True
        is_replaced = any(r.key == head for _, r in self.route.rules(PinSetting))
        if is_replaced and self._has_own_type(head):
            return False
        if not is_replaced and same(fate.value, self.keys.default(self.route.target, fate.key)):
            return False
        if fate.key == "eager_tracing":
            return any(each.value == "tf2" for each in self.fates.values())
        if fate.key == "max_requests_in_flight_per_env_runner":
            return self.keys.algorithm in _ASYNCHRONOUS
        if fate.key == "sample_timeout_s":
            counts = [f.value for s, f in self.fates.items() if f.key in _RUNNER_COUNTS and s.value]
            return not counts or any(counts)
        if fate.key == "exploration_config":
            # Leaving the new stack brings back an algorithm's own, but the base class has none.
            return self.config.instance.cls.after == self.route.target.base.config_path and (
                self._is_constructed()
            )
        is_flag = fate.key.startswith("_enable")
        return found[0] in _SHAPE_THE_AGENT or is_flag

    def _has_own_type(self, key: str) -> bool:
        """Ray merges a dict into its default only while their `type` is the same."""
        default = self.keys.default(self.route.source, f"{key}.type")
        sites = (site for site, fate in self.fates.items() if fate.key == f"{key}.type")
        given = (site.value for site in sites if not self.config.is_conditional(site))
        texts = [ast.unparse(value) for value in given if value]
        return bool(texts) and not any(str(default) in text for text in texts)

    def _is_constructed(self) -> bool:
        origin = self.config.instance.origin
        return bool(origin and ast.unparse(origin.node).endswith("Config()"))

    def _parts(self, fate: Fate) -> list[Part]:
        origin = self.config.instance.origin
        assert origin
        text = self.work.editor(origin.file).literal(fate.value)
        for _, rule in self.route.rules(WrapSetting):
            if rule.key == fate.key and self.keys.applies(rule):
                text = f"{self.work.helper(origin.file, origin.node, rule.helper)}{text})"
        return [text]

    def _is_from_dict(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "from_dict"

    def _make_first(self, node: Any) -> None:
        """`from_dict` starts from the new defaults, so it becomes an update of the old ones."""
        origin = self.config.instance.origin
        assert origin
        editor, owner = self.work.editor(origin.file), node.func.value
        editor.rename(node.func, "update_from_dict")
        if not isinstance(owner, ast.Call):
            editor.wrap(owner, "", "()")
        self.config.instance = replace(self.config.instance, origin=replace(origin, node=owner))
