"""What Ray's calls give back, so that a Flow can tell Ray's objects from the user's."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from rlckpt.code.file import SourceFile
from rlckpt.code.flow import INCLUDED, Flow
from rlckpt.code.values import Call, Container, Imported, Value, Values, only
from rlckpt.releases import Release, algorithm_name, known
from rlckpt.rules.source import DefaultsAsDict
from rlckpt.upgrade.port.route import RayClass, Route
from rlckpt.upgrade.result_keys import EVALUATED

ALGORITHM, CONFIG = "Algorithm", "AlgorithmConfig"


@dataclass(frozen=True)
class Origin:
    """The expression that makes a config."""

    node: ast.expr
    file: SourceFile


@dataclass(frozen=True)
class Instance:
    cls: RayClass
    algorithm: str | None = None
    origin: Origin | None = None


@dataclass(frozen=True)
class Member:
    owner: Instance
    name: str


@dataclass(frozen=True)
class SettingsDict:
    """A config as a dict, or a dict within it."""

    config: Instance
    prefix: str = ""


@dataclass(frozen=True)
class Result:
    path: tuple[str, ...] = ()
    is_tunes: bool = False
    """Whether it is a trial's, which may hold what the user's own function reported."""


@dataclass(frozen=True)
class Several:
    """A list, or a dict, of these."""

    element: Value


@dataclass(frozen=True)
class AgentBatch:
    """The tuple that ends in an agent's policy and its batch."""

    parameter: str


TABLE, PATH = "a table of results", "a path that Ray gave"
MODEL_OPTIONS = "the model config of an RLModule, as its config object held it"
GYM_ENVIRONMENT = "an environment or wrapper of gym's or gymnasium's"

_TRIALS = Result(is_tunes=True)
_TRIAL_CONFIG = "the config of a trial"
_OF_A_RUN = {"ResultGrid", "Result", "Trial"}
"""These know which algorithm Tune ran. If none, a trial's config is the user's own."""
_RUNNER, _GROUP = "EnvRunner", "EnvRunnerGroup"
_OR_ELSE = {_RUNNER: ["RolloutWorker"], "EpisodeV2": ["SingleAgentEpisode", "MultiAgentEpisode"]}
"""Which of these it is depends on the API stack."""
_FIRST_EPISODE = "ray.rllib.evaluation.episode.Episode"
# By class: the attributes and methods that give another of Ray's objects. `[]` marks several.
_GIVES: dict[str, dict[str, Value]] = {
    ALGORITHM: {
        "workers evaluation_workers env_runner_group eval_env_runner_group": _GROUP,
        "env_runner eval_env_runner": _RUNNER,
        "get_policy add_policy": "Policy",
        "get_module": "RLModule",
        "learner_group": "LearnerGroup",
        "metrics": "MetricsLogger",
        "train step": Result(),
        "evaluate": Result((EVALUATED,)),
        "save save_to_path": PATH,
    },
    _GROUP: {"local_worker local_env_runner": _RUNNER},
    _RUNNER: {"get_policy": "Policy", "module": "RLModule", "metrics": "MetricsLogger"},
    "Learner": {"metrics": "MetricsLogger", "module": "MultiRLModule"},
    CONFIG: {"get_default_rl_module_spec rl_module_spec": "RLModuleSpec"},
    "ConnectorV2": {"single_agent_episode_iterator": "SingleAgentEpisode[]"},
    "Tuner": {"fit get_results": "ResultGrid", "restore": "Tuner"},
    "ResultGrid": {"get_best_result": "Result", "get_dataframe": TABLE},
    "Result": {
        "metrics": _TRIALS,
        "metrics_dataframe": TABLE,
        "checkpoint": "Checkpoint",
        "config": _TRIAL_CONFIG,
    },
    "Checkpoint": {"path to_directory": PATH, "from_directory": "Checkpoint"},
    "ExperimentAnalysis": {
        "best_result": _TRIALS,
        "best_config get_best_config": _TRIAL_CONFIG,
        "results": Several(_TRIALS),
        "dataframe results_df best_dataframe best_result_df": TABLE,
        "trial_dataframes": Several(TABLE),
        "best_trial get_best_trial": "Trial",
        "trials": "Trial[]",
        "best_checkpoint get_best_checkpoint get_last_checkpoint": "Checkpoint",
    },
    "Trial": {"last_result": _TRIALS, "config": _TRIAL_CONFIG},
}
# What Ray passes to an override, by the parameter's name.
_PASSES: dict[str, Value] = {
    "algorithm": ALGORITHM,
    "trainer": ALGORITHM,
    "worker": _RUNNER,
    "env_runner": _RUNNER,
    "worker_set": _GROUP,
    "env_runner_group": _GROUP,
    "metrics_logger": "MetricsLogger",
    "policy": "Policy",
    "rl_module": "RLModule",
    "evaluation_metrics": Result((EVALUATED,)),
    "trial": "Trial",
    "original_batches": Several(AgentBatch("original_batches")),
    "other_agent_batches": Several(AgentBatch("other_agent_batches")),
    "episodes": "SingleAgentEpisode[]",
}
_TAKE_A_RESULT = {"on_train_result", "on_trial_result", "log_trial_result", "on_result", "__call__"}
_HOLD_A_CONFIG = {ALGORITHM, _RUNNER, "Policy", "Learner"}
_TRAINABLES = {"ray.tune.with_resources", "ray.tune.with_parameters"}
_MERGERS = {"merge_dicts", "deep_update", "merge_trainer_configs", "merge_algorithm_configs"}
BY_NAME = {"get_trainable_cls", "get_algorithm_class", "get_trainer_class", "get_agent_class"}
_DEEPEST_KEY = 6
_GYM_CLASS = re.compile(r"gym(nasium)?\.(.*Env|.*Wrapper|(wrappers|envs)\.([a-z_\d]+\.)*[A-Z]\w+)")


@dataclass(frozen=True)
class _AlgorithmClass:
    name: str | None


class RayObjects:
    packages = frozenset({"ray", "gym", "gymnasium"})

    def __init__(self, route: Route, flow: Flow) -> None:
        self.route, self.flow = route, flow
        self.default_dicts: dict[ast.expr, tuple[Release, str]] = {}
        """The names that stand for a default config, with the release that took each away."""
        self._defaults_rules = route.rules(DefaultsAsDict)
        self._algorithms = {name for release in known() for name in release.algorithms}

    def named(self, name: str, algorithm: str | None = None) -> Instance:
        return Instance(self.route.class_named(name), algorithm)

    def config(self, algorithm: str | None, origin: Origin | None = None) -> Instance:
        paths = (_config_path(each, algorithm) for each in (self.route.source, self.route.target))
        cls = next(filter(None, map(self.route.class_at, paths)), self.route.class_named(CONFIG))
        return Instance(cls, algorithm, origin)

    def algorithms(self, trainables: Values) -> list[str | None]:
        """Those that Tune would run, given as classes or by name. None is one that is unknown."""
        names = map(algorithm_name, self.flow.texts(trainables))
        found: list[str | None] = [name for name in names if name in self._algorithms]
        found += [each.name for each in only(_AlgorithmClass, trainables)]
        instances = only(Instance, self.flow.instances(trainables))
        return found + [each.algorithm for each in instances if ALGORITHM in each.cls.names]

    def meaning(self, name: Imported, node: ast.expr, file: SourceFile) -> Value:
        """`ppo.DEFAULT_CONFIG` makes a config."""
        for release, rule in self._defaults_rules:
            if fnmatchcase(name.path, rule.pattern) and (home := self.route.before.home(name.path)):
                module = home.rpartition(".")[0]
                for algorithm, facts in self.route.source.algorithms.items():
                    if facts.path.startswith(f"{module}."):
                        self.default_dicts[node] = release, rule.why
                        return SettingsDict(self.config(algorithm, Origin(node, file)))
        return name

    def text(self, value: Value) -> str | None:
        if not isinstance(value, Imported):
            return None
        return self.route.before.constant(value.path) or self.route.after.constant(value.path)

    def instance(self, cls: Imported) -> Iterator[Value]:
        if _GYM_CLASS.fullmatch(cls.path):
            yield GYM_ENVIRONMENT
        if not cls.path.startswith("ray."):
            return
        if cls.path.endswith(".ResultDict"):
            yield Result()
        elif found := self.route.class_at(cls.path):
            names = (algorithm_name(name.removesuffix("Config")) for name in sorted(found.names))
            own = algorithm_name((found.before or cls.path).split(".")[-1].removesuffix("Config"))
            algorithm = next((name for name in (own, *names) if name in self._algorithms), None)
            yield Instance(found, algorithm if found.names & {ALGORITHM, CONFIG} else None)

    def parameter(self, base: Imported, method: str, name: str) -> Iterator[Value]:
        cls = self.route.class_at(base.path) if base.path.startswith("ray.") else None
        if not (cls and cls.before and self.route.before.has_member(cls.before, method)):
            return
        if name == "result" and method in _TAKE_A_RESULT:
            yield Result() if method == "on_train_result" else _TRIALS
        elif name == "episode" and "RLlibCallback" in cls.names:
            yield from (*self._made("EpisodeV2"), *self.instance(Imported(_FIRST_EPISODE)))
        elif name in _PASSES:
            yield from self._made(_PASSES[name])

    def attribute(self, owner: Value, name: str) -> Iterator[Value]:
        match owner:
            case Imported():
                yield from (Member(each, name) for each in only(Instance, self.instance(owner)))
            case _AlgorithmClass(algorithm):
                yield Member(self.named(ALGORITHM, algorithm), name)
            case Instance(cls, algorithm):
                yield Member(owner, name)
                if CONFIG in cls.names:
                    yield from self.item(owner, name)
                    yield from [_AlgorithmClass(algorithm)] * (name == "algo_class")
                elif name in ("config", "policy_config") and cls.names & _HOLD_A_CONFIG:
                    yield self.config(algorithm)
                yield from self._given(owner, name)
            case Member(module, "config") if "RLModule" in module.cls.names:
                yield from [MODEL_OPTIONS] * (name == "model_config_dict")
            case _ if (
                owner == PATH
                or (owner == GYM_ENVIRONMENT and name in ("env", "unwrapped"))
                or (owner == TABLE and name in ("loc", "iloc"))
            ):
                yield owner

    def item(self, owner: Value, key: str | None) -> Iterator[Value]:
        match owner:
            case Result(path) if len(path) < _DEEPEST_KEY:
                yield replace(owner, path=(*path, key or "*"))
            case Several(element):
                yield element
            case _AlgorithmClass():
                yield owner
            case _ if owner == TABLE and key is None:
                yield TABLE  # Some of its rows, or one.
            case Instance(cls) if "ResultGrid" in cls.names:
                yield self.named("Result", owner.algorithm)
            case Instance(cls) if CONFIG in cls.names:
                yield from self.item(SettingsDict(owner), key)
            case SettingsDict(config, "") if key in ("model", "multiagent", "replay_buffer_config"):
                yield SettingsDict(config, f"{key}.")
            case SettingsDict(config, "") if key == "evaluation_config":
                yield SettingsDict(replace(config, origin=None))

    def call(self, function: Value, call: Call) -> Iterable[Value]:
        origin = Origin(call.node, call.file)
        match function:
            case Member(owner, name) if CONFIG in owner.cls.names:
                evaluation = [frozenset([self.named(each)]) for each in (ALGORITHM, _GROUP)]
                self.flow.invoke(call.keywords.get("custom_evaluation_function", ()), evaluation)
                return self._configure(owner, name, origin)
            case Member(owner, name):
                return self._method(owner, name, call)
            case _AlgorithmClass(algorithm):
                return [self.named(ALGORITHM, algorithm)]
            case Imported(path) if path.startswith("ray."):
                made = only(Instance, self.instance(function))
                made = [replace(m, origin=origin) if CONFIG in m.cls.names else m for m in made]
                if path.endswith(".Tuner"):
                    run = self.algorithms(call.argument(0, "trainable"))
                    made = [replace(m, algorithm=each) for m in made for each in run or [None]]
                return [*made, *self._function(path, call)]
            case Imported("gym.make" | "gymnasium.make"):
                return [GYM_ENVIRONMENT]
            case Imported():
                return self.instance(function)
        return ()

    def _function(self, path: str, call: Call) -> Iterator[Value]:
        name = path.rpartition(".")[2]
        self.flow.invoke(call.keywords.get("stop", ()), [frozenset(), frozenset([_TRIALS])])
        for explore in call.keywords.get("custom_explore_fn", ()):
            self.flow.invoke([explore], [self.flow.get(call.file, _TRIAL_CONFIG)])
        if name in BY_NAME:
            yield from map(_AlgorithmClass, self.algorithms(call.argument(0)) or [None])
        elif name == "flatten_dict" and Result() in call.argument(0):
            yield TABLE
        elif path in _TRAINABLES:
            yield from call.argument(0, "trainable")
        elif name in _MERGERS:
            yield self._merged(call)
        elif path.startswith("ray.tune.") and name in ("run", "Tuner"):
            space = call.argument(len(call.arguments), "config", "param_space")
            self.flow.invoke(call.argument(0, "trainable", "run_or_experiment"), [space])
            run = self.algorithms(call.argument(0, "trainable", "run_or_experiment"))
            configs = frozenset(SettingsDict(self.config(each)) for each in run)
            self.flow.put(call.file, _TRIAL_CONFIG, configs)
            if name == "run":
                yield from (self.named("ExperimentAnalysis", each) for each in run or [None])
        elif name == "run_rllib_example_script_experiment":
            yield self.named("ResultGrid")
        elif name == "add_rllib_example_script_args":
            yield self.named("ExampleParser")

    def _merged(self, call: Call) -> Container:
        merged = Container(call.node, call.file)
        self.flow.put(merged, INCLUDED, call.argument(0) | call.argument(1))
        return merged

    def _configure(self, config: Instance, name: str, origin: Origin) -> Iterator[Value]:
        if name in ("build", "build_algo"):
            yield self.named(ALGORITHM, config.algorithm)
        elif name == "to_dict":
            yield SettingsDict(config)
        elif name == "from_dict":
            yield replace(config, origin=origin)
        elif name == "overrides":
            yield SettingsDict(replace(config, origin=None))
        elif name in ("copy", "update_from_dict") or self.is_builder(config, name):
            yield config
        else:
            yield from self._given(config, name)

    def is_builder(self, config: Instance, name: str) -> bool:
        ends = (self.route.before, config.cls.before), (self.route.after, config.cls.after)
        # A deprecated one only hands its arguments on.
        return name in ("rollouts", "exploration") or any(
            name in interface.builders(path) for interface, path in ends if path
        )

    def _method(self, owner: Instance, name: str, call: Call) -> Iterator[Value]:
        if name == "from_checkpoint":
            yield owner
        elif name == "get_default_config":
            yield self.config(owner.algorithm, Origin(call.node, call.file))
        elif name == "parse_args" and "ExampleParser" in owner.cls.names:
            yield self.named("ExampleArguments")
        elif name in _MERGERS:
            yield self._merged(call)
        elif name.startswith(("foreach_worker", "foreach_env_runner")):
            self.flow.invoke(call.argument(0, "func"), [frozenset(self._made(_RUNNER))])
        yield from self._given(owner, name)

    def _given(self, owner: Instance, name: str) -> Iterator[Value]:
        for cls in owner.cls.names & _GIVES.keys():
            for names, given in _GIVES[cls].items():
                if name not in names.split():
                    continue
                if given in _OF_A_RUN:
                    yield self.named(str(given), owner.algorithm)
                elif given != _TRIAL_CONFIG:
                    yield from self._made(given)
                elif owner.algorithm:
                    yield SettingsDict(self.config(owner.algorithm))

    def _made(self, given: Value) -> list[Value]:
        if not isinstance(given, str) or given in (TABLE, PATH):
            return [given]
        if given.endswith("[]"):
            return [Several(self.named(given.removesuffix("[]")))]
        return [self.named(name) for name in (given, *_OR_ELSE.get(given, ()))]


def _config_path(release: Release, algorithm: str | None) -> str:
    facts = release.algorithms.get(algorithm or "")
    return facts.config_path if facts else ""
