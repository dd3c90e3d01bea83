"""Finds each config of a project, and every place that names one of its settings."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from rlckpt.code.file import SourceFile
from rlckpt.code.flow import INCLUDED
from rlckpt.code.values import (
    NOTHING,
    Access,
    Class,
    Container,
    Function,
    Imported,
    Value,
    Values,
    argument,
    only,
)
from rlckpt.upgrade.port.objects import (
    CONFIG,
    Instance,
    Member,
    Origin,
    SettingsDict,
)
from rlckpt.upgrade.port.work import Work

MULTIAGENT = "multiagent"
_NESTED = {"model", "replay_buffer_config", "model_config_dict", "model_config"}
_THE_USERS = {"env_config", "custom_model_config", "learner_config_dict"}
_PARTIAL = {"evaluation_config", "hyperparam_mutations"}
_BRANCHES = ast.If | ast.IfExp | ast.For | ast.While | ast.Try | ast.BoolOp
_SCOPES = ast.FunctionDef | ast.Lambda | ast.Module


@dataclass(frozen=True)
class Site:
    file: SourceFile
    node: ast.AST
    """The keyword, the key or the attribute."""
    holder: ast.AST
    """The call, dict, subscript or comparison that it is part of."""
    prefix: str
    name: str
    value: ast.expr | None
    form: Literal["argument", "entry", "item", "attribute"]
    on_object: bool = False
    is_shared: bool = False
    """Whether its dict may also be one of the user's own."""

    @property
    def key(self) -> str:
        return self.prefix + self.name


@dataclass
class Config:
    instance: Instance
    is_dict: bool = False
    is_wrapped: bool = False
    """Whether old defaults go in a new dict around it, since inside they could override."""
    sites: list[Site] = field(default_factory=list)
    calls: list[tuple[SourceFile, ast.Call]] = field(default_factory=list)
    """Of its builder methods."""
    preset: list[Site] = field(default_factory=list)
    """What the user's own config class has set by the time that it is made."""

    def is_conditional(self, site: Site) -> bool:
        origin = self.instance.origin
        around = {*origin.file.ancestors(origin.node)} if origin else set()
        apart = (each for each in site.file.ancestors(site.holder) if each not in around)
        return any(isinstance(each, _BRANCHES) for each in apart)

    def is_certain(self, site: Site) -> bool:
        """Whether every run that makes the config also sets this."""
        origin = self.instance.origin
        if site.value is None or origin is None:
            return False
        if site in self.preset:
            return True
        around = {origin.node, *origin.file.ancestors(origin.node)}
        apart = [each for each in site.file.ancestors(site.holder) if each not in around]
        if self.is_dict and isinstance(site.holder, ast.Dict | ast.Call) and site.form == "entry":
            return not any(isinstance(each, _BRANCHES) for each in apart)
        return not any(isinstance(each, _BRANCHES | _SCOPES) for each in apart)


class Configs:
    def __init__(self, work: Work) -> None:
        self.work, self.flow, self.objects = work, work.flow, work.objects
        self.found: dict[Instance, Config] = {}
        self.runs: list[tuple[SourceFile, ast.Call, str | None]] = []
        """The calls that start an algorithm, with its name."""
        self.unseen: list[tuple[SourceFile, ast.expr, bool]] = []
        """Settings that come from where they cannot be followed, and whether they are all."""
        self._absorbed: dict[tuple[Instance, str], set[Value]] = {}
        self._users_own = self._dicts_for_the_user()
        dicts = only(Container, {value for values in self.flow.seen.values() for value in values})
        self._operands = NOTHING.union(*(self.flow.get(each, INCLUDED) for each in dicts))
        for file, call in work.each(ast.Call):
            self._call(file, call)
        for file, node in work.each(ast.Attribute):
            self._attribute(file, node)
        for value in {value for values in self.flow.seen.values() for value in values}:
            if isinstance(value, SettingsDict):
                self._absorb(value.config, [value], value.prefix)
            elif isinstance(value, Instance) and CONFIG in value.cls.names:
                self._absorb(value, [value], "")
        self._mark_shared()
        for config in self.found.values():
            self._preset(config)

    def _preset(self, config: Config) -> None:
        origin = config.instance.origin
        classes = only(Class, self.flow.of(getattr(origin and origin.node, "func", None)))
        bodies = {each.node for cls in classes for each in self.flow.lineage(cls)}
        for other in [each for each in self.found.values() if bodies and not each.instance.origin]:
            config.preset += (s for s in other.sites if bodies & {*s.file.ancestors(s.node)})
        config.sites += config.preset

    def _config(self, instance: Instance) -> Config:
        return self.found.setdefault(instance, Config(instance))

    def _call(self, file: SourceFile, call: ast.Call) -> None:
        functions = self.flow.of(call.func)
        for each in only(Member, functions):
            if CONFIG in each.owner.cls.names:
                self._method(file, call, each.owner, each.name)
            elif each.name == "fit" and "Tuner" in each.owner.cls.names:
                self.runs.append((file, call, each.owner.algorithm))
            elif each.name in ("default_resource_request", "add_policy"):
                given = argument(call, 0 if each.name != "add_policy" else None, "config")
                self._partial(each.owner.algorithm, self.flow.of(given))
        names = {
            e.path.rpartition(".")[2] for e in only(Imported, functions) if e.path[:4] == "ray."
        }
        if names & {"run", "Tuner", "Experiment"}:
            trainable = argument(call, 0, "trainable", "run_or_experiment", "run")
            trainables = self.flow.of(trainable)
            algorithms = self.objects.algorithms(trainables)
            given = argument(call, None, "config", "param_space")
            if not algorithms and not self._is_users(trainables) and self._names_an_env(given):
                algorithms = [None]
            self._whole(file, call, algorithms, given)
        elif "run_experiments" in names:
            self._experiments(file, call)
        elif "PolicySpec" in names:
            self._partial(None, self.flow.of(argument(call, 3, "config")))
        elif not self.flow.texts(functions):
            self._whole(file, call, self.objects.algorithms(functions), argument(call, 0, "config"))
        self._partial(None, self.flow.of(argument(call, None, *_PARTIAL) if names else None))

    def _is_users(self, trainables: Values) -> bool:
        return bool(only(Function, trainables)) or any(self.flow.instances(trainables))

    def _names_an_env(self, given: ast.expr | None) -> bool:
        return any(self.flow.has(each, "env") for each in self.flow.closure(self.flow.of(given)))

    def _whole(
        self, file: SourceFile, call: ast.Call, algorithms: list[str | None], given: ast.expr | None
    ) -> None:
        """A config that an algorithm is built from."""
        if not algorithms:
            return
        algorithm = algorithms[0] if len(set(algorithms)) == 1 else None
        values = self.flow.of(given)
        self.runs.append((file, call, algorithm))
        if given is None and not any(each.arg is None for each in call.keywords):
            self._config(self.objects.config(algorithm, Origin(call, file))).is_dict = True
        elif not values:
            self.unseen.append((file, given or call, True))
        for value in values:
            made = [getattr(each, "config", each) for each in self.flow.closure([value])]
            if objects := [each for each in only(Instance, made) if CONFIG in each.cls.names]:
                self._absorb(objects[0], [value], "")
            elif isinstance(value, Container) and value.is_dict:
                origin = Origin(value.node, value.file)
                if is_operand := value in self._operands and given is not None:
                    origin = Origin(given or call, file)
                config = self._config(instance := self.objects.config(algorithm, origin))
                is_merged = isinstance(value.node, ast.BinOp | ast.DictComp) or bool(
                    getattr(value.node, "args", None)
                )
                config.is_dict, config.is_wrapped = True, is_operand or is_merged
                self.unseen += [(value.file, each, False) for each in self._unknown_parts(value)]
                self._absorb(instance, [value], "")

    def _unknown_parts(self, merged: Container) -> list[ast.expr]:
        parts = [*getattr(merged.node, "args", ())]
        if isinstance(node := merged.node, ast.Dict):
            parts += [value for key, value in zip(node.keys, node.values, strict=True) if not key]
        return [each for each in parts if not self.flow.of(each)]

    def _experiments(self, file: SourceFile, call: ast.Call) -> None:
        for each in only(Container, self.flow.item(self.flow.of(argument(call, 0)), None)):
            given = {min(access.names): access.value for access in self._accesses(each)}
            if config := given.get("config"):
                self._whole(
                    file, call, self.objects.algorithms(self.flow.of(given.get("run"))), config
                )

    def _mark_shared(self) -> None:
        """A function may look a key up both in a config and in a dict of the user's."""
        absorbed = set[Value]().union(*self._absorbed.values())
        others = [v for v in only(Container, self.flow.accesses) if v.is_dict and v not in absorbed]
        shared = {access.key for value in others for access in self._accesses(value)}
        for config in self.found.values():
            config.sites = [
                replace(site, is_shared=True)
                if site.form == "item" and site.node in shared
                else site
                for site in config.sites
            ]

    def _partial(self, algorithm: str | None, values: Values) -> None:
        if dicts := only(Container, values):
            self._absorb(self.objects.config(algorithm), dicts, "")

    def _method(self, file: SourceFile, call: ast.Call, config: Instance, name: str) -> None:
        if name == "from_dict":
            config = replace(config, origin=Origin(call, file))
        if name in ("from_dict", "update_from_dict"):
            given = argument(call, 0, "config_dict")
            self._absorb(config, self.flow.of(given), "")
            if given and not self.flow.of(given):
                self.unseen.append((file, given, False))
        elif name == "overrides":
            for each in call.keywords:
                site = Site(file, each, call, "", each.arg or "", each.value, "entry", True)
                self._add(replace(config, origin=None), site)
        elif self.objects.is_builder(config, name):
            self._config(config).calls.append((file, call))
            signature = self.work.route.before.signature(config.cls.before or "", name)
            for value, key in zip(
                call.args, signature.positional if signature else (), strict=False
            ):
                self._add(config, Site(file, value, call, "", key, value, "argument"))
            for each in call.keywords:
                if each.arg:
                    self._add(config, Site(file, each, call, "", each.arg, each.value, "argument"))
                else:
                    self._spread(config, each)

    def _spread(self, config: Instance, keyword: ast.keyword) -> None:
        """`**settings`: its keys are arguments of the method."""
        for value in self.flow.closure(self.flow.of(keyword.value)):
            for site in self._sites(value, self._accesses(value), ""):
                self._add(config, replace(site, form="argument") if site.value else site)

    def _attribute(self, file: SourceFile, node: ast.Attribute) -> None:
        parent = file.parents[node]
        owners = self.flow.of(node.value)
        if getattr(parent, "func", None) is node:
            return
        value = parent.value if isinstance(parent, ast.Assign) and node in parent.targets else None
        for config in only(Instance, owners):
            if CONFIG in config.cls.names:
                self._add(config, Site(file, node, node, "", node.attr, value, "attribute", True))

    def _absorb(self, config: Instance, values: Collection[Value], prefix: str) -> None:
        self._config(config)
        seen = self._absorbed.setdefault((config, prefix), set())
        for value in self.flow.closure(each for each in values if each not in seen):
            is_other = isinstance(value, Instance | SettingsDict) and value not in values
            if value not in seen and not is_other:
                seen.add(value)
                accesses = [each for each in self._accesses(value) if each not in seen]
                seen.update(accesses)
                for site in self._sites(value, accesses, prefix.removeprefix(f"{MULTIAGENT}.")):
                    self._add(config, site)

    def _accesses(self, value: Value) -> list[Access]:
        return [each for each in self.flow.accesses[value].values() if len(each.names) == 1]

    def _sites(self, value: Value, accesses: list[Access], prefix: str) -> Iterator[Site]:
        on_object, is_shared = isinstance(value, Instance), value in self._users_own
        for access in accesses:
            is_entry = isinstance(access.node, ast.Dict) or isinstance(access.key, ast.keyword)
            form: Literal["entry", "item"] = "entry" if is_entry else "item"
            place = access.file, access.key, access.node
            yield Site(*place, prefix, min(access.names), access.value, form, on_object, is_shared)

    def _dicts_for_the_user(self) -> set[Value]:
        """Those that Ray only hands on to the user's environment or model."""
        given = [node.value for _, node in self.work.each(ast.keyword) if node.arg in _THE_USERS]
        accesses = (each for held in self.flow.accesses.values() for each in held.values())
        given += [each.value for each in accesses if each.value and each.names & _THE_USERS]
        return set(only(Container, self.flow.closure(NOTHING.union(*map(self.flow.of, given)))))

    def _add(self, config: Instance, site: Site) -> None:
        self._config(config).sites.append(site)
        values = frozenset(only(Container, self.flow.of(site.value)))
        partial = replace(config, origin=None)
        if site.key in _NESTED:
            self._absorb(config, values, f"{site.key}.")
        elif site.key == MULTIAGENT:
            self._absorb(config, values, "")
        elif site.key in _PARTIAL:
            self._absorb(partial, values, "")
        elif site.key == "policies":
            self._absorb(partial, self.flow.item(self.flow.item(values, None), "<3>"), "")
